-- The warm pools' containers are those of application 0. One that is given to an application ends there, and goes on
-- in a row of that application's, which has its number here.
ALTER TABLE containers ADD COLUMN warm BIGINT;

CREATE TABLE experiences (
    -- The tenant, the application's name without its digits, and the user.
    name TEXT PRIMARY KEY,
    -- JSON: how long its executors took to start, and its tasks to run.
    experience TEXT NOT NULL,
    ended_at BIGINT NOT NULL
);

-- The part of an observed application's time that the coordinator would not have let it have.
ALTER TABLE usage ADD COLUMN avoidable BIGINT NOT NULL DEFAULT 0;
