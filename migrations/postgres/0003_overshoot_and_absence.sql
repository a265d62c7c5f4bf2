-- The part of `charged` that no cap has admitted.
ALTER TABLE pools ADD COLUMN overshoot BIGINT NOT NULL DEFAULT 0;

-- 1 if its driver runs on the cluster, and no cap has admitted that driver.
ALTER TABLE applications ADD COLUMN driver_overshoot BIGINT NOT NULL DEFAULT 0;

-- How long its driver has been out of reach while some coordinator led.
ALTER TABLE applications ADD COLUMN absent_millis BIGINT NOT NULL DEFAULT 0;

-- JSON: the tenants' limits, so that one which is removed from the configuration keeps them while it has applications.
ALTER TABLE cluster ADD COLUMN tenants TEXT NOT NULL DEFAULT '[]';
