BEGIN TRANSACTION;
CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO "_sqlx_migrations" VALUES(1,'initial','2027-01-08 11:42:00',1,X'744C4C6088C409429E1E20ED9610050A1ECCFF8A597902FBA93A2F727334FA7D9CEF21E01F0D41A5AE890EDB0E527DFC',2440416);
INSERT INTO "_sqlx_migrations" VALUES(2,'warm and observed','2027-01-08 11:42:00',1,X'A632B4F8DC0661F03E56B11FE3E7D8B93C5ACC3CD03D405C5631DF24336DFB842E673D54FE4BB96D8CF63DB8C83252AE',1499432);
INSERT INTO "_sqlx_migrations" VALUES(3,'overshoot and absence','2027-01-08 11:42:00',1,X'31834DB9832F0DA90088411D6381CD4AE78759DB71B99E2CC643EADB7E9FCE85CC64ECC9E9AB307E048297ADC6D111AA',1795086);
CREATE TABLE applications (
    id BIGINT PRIMARY KEY,
    spark_id TEXT NOT NULL,
    name TEXT NOT NULL,
    tenant TEXT NOT NULL,
    user_name TEXT NOT NULL,
    -- JSON: who it is, and the settings that bear on allocation.
    registration TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    end_reason TEXT,
    -- When nothing of it was left on the cluster.
    closed_at BIGINT
, driver_overshoot BIGINT NOT NULL DEFAULT 0, absent_millis BIGINT NOT NULL DEFAULT 0);
INSERT INTO "applications" VALUES(1,'app-managed','managed','etl','admin','{"spark_id":"app-managed","attempt":"","name":"managed","user":"admin","tenant":"etl","mode":"managed","conf":{"spark.executor.instances":"2"},"remote_shuffle":false,"spark_version":"","agent_version":"0.1.0","token":"d2bd5eddac5f","namespace":null,"runtime":{"run_as":null,"image":null,"service_account":null},"resume_key":"7636985732612b5475f611a00a808a6c8e7c2b2b6d5a162570cb32be65df697f"}',1799408520378,NULL,NULL,NULL,0,0);
INSERT INTO "applications" VALUES(2,'app-attached','attached','etl','admin','{"spark_id":"app-attached","attempt":"","name":"attached","user":"admin","tenant":"etl","mode":"attached","conf":{"spark.executor.instances":"3"},"remote_shuffle":false,"spark_version":"","agent_version":"0.1.0","token":"d2bd5eddac5f","namespace":null,"runtime":null,"resume_key":"7b84a55a5bb9000f6e930d708b627f8152e3f695e9582d5f42744a2c069e34c5"}',1799408520400,NULL,NULL,NULL,0,0);
INSERT INTO "applications" VALUES(3,'app-ended','ended','etl','admin','{"spark_id":"app-ended","attempt":"","name":"ended","user":"admin","tenant":"etl","mode":"attached","conf":{"spark.executor.instances":"1"},"remote_shuffle":false,"spark_version":"","agent_version":"0.1.0","token":"d2bd5eddac5f","namespace":null,"runtime":null,"resume_key":"1b0ef7a9c4e16968aa922c12f8d86566c3ba09919372219db365f29e8c17ee4b"}',1799408520417,1799408520430,'an administrator ended it',1799408530431,0,0);
CREATE TABLE cluster (
    singleton BIGINT PRIMARY KEY CHECK (singleton = 1),
    -- Part of every container's name, so that a coordinator touches only its own.
    id TEXT NOT NULL,
    -- Rises when a coordinator takes over. Writes under an older one fail.
    epoch BIGINT NOT NULL DEFAULT 0,
    -- Rises for as long as the leader lives, and is 0 when there is none.
    heartbeat BIGINT NOT NULL DEFAULT 0,
    -- The number of the epoch's last commit, so that repeating one changes nothing.
    last_commit BIGINT NOT NULL DEFAULT 0,
    -- Where the leader's adapter runs containers.
    site TEXT NOT NULL DEFAULT '',
    last_application BIGINT NOT NULL DEFAULT 0
, tenants TEXT NOT NULL DEFAULT '[]');
INSERT INTO "cluster" VALUES(1,'bbb9fbcf',1,0,11,'here',3,'[{"name":"","max":{"memory":24101},"guaranteed":{},"lending_limit":{},"weight":null,"max_applications":null,"user_max":null,"user_max_applications":null,"mode":null,"order":null,"policy":null,"preemptible":null,"migrate":null,"grace_period":null,"queue_timeout":null,"ceilings":{"min_executors":null,"max_executors":null,"idle_timeout":null,"cached_timeout":null,"shuffle_timeout":null,"priority":null}},{"name":"etl","max":{},"guaranteed":{},"lending_limit":{},"weight":null,"max_applications":null,"user_max":null,"user_max_applications":null,"mode":null,"order":null,"policy":null,"preemptible":null,"migrate":null,"grace_period":null,"queue_timeout":null,"ceilings":{"min_executors":null,"max_executors":null,"idle_timeout":null,"cached_timeout":null,"shuffle_timeout":null,"priority":null}}]');
CREATE TABLE containers (
    application BIGINT NOT NULL,
    executor BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    -- JSON: cores, memory and other resources.
    shape TEXT NOT NULL,
    requested_at BIGINT NOT NULL,
    launched_at BIGINT,
    gone_at BIGINT,
    exit_reason TEXT, warm BIGINT,
    PRIMARY KEY (application, executor)
);
INSERT INTO "containers" VALUES(1,1,0,'{"cores":1.0,"memory_mib":1408,"other":{}}',1799408520378,1799408520390,NULL,NULL,NULL);
INSERT INTO "containers" VALUES(1,2,0,'{"cores":1.0,"memory_mib":1408,"other":{}}',1799408520378,1799408520396,NULL,NULL,NULL);
CREATE TABLE experiences (
    -- The tenant, the application's name without its digits, and the user.
    name TEXT PRIMARY KEY,
    -- JSON: how long its executors took to start, and its tasks to run.
    experience TEXT NOT NULL,
    ended_at BIGINT NOT NULL
);
CREATE TABLE paused_tenants (
    tenant TEXT PRIMARY KEY
);
INSERT INTO "paused_tenants" VALUES('etl');
CREATE TABLE pools (
    application BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    shape TEXT NOT NULL,
    -- The executors that an attached application is charged for.
    charged BIGINT NOT NULL DEFAULT 0,
    -- JSON: up to when `usage` is complete, and what the executors were doing then.
    meter TEXT, overshoot BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (application, profile)
);
INSERT INTO "pools" VALUES(2,0,'{"cores":1.0,"memory_mib":1408,"other":{}}',3,'{"at":1799408521593,"executors":[3,0,0,0,0,0],"borrowed":1.0,"avoidable":0}',0);
INSERT INTO "pools" VALUES(1,0,'{"cores":1.0,"memory_mib":1408,"other":{}}',0,'{"at":1799408521378,"executors":[2,0,0,0,0,0],"borrowed":1.0,"avoidable":0}',0);
CREATE TABLE stories (
    application BIGINT PRIMARY KEY REFERENCES applications ON DELETE CASCADE,
    -- JSON: its latest decisions, and its counts and executors over time.
    story TEXT NOT NULL
);
INSERT INTO "stories" VALUES(3,'{"decisions":[[1799408520417,"wants 1 executor for 0 tasks"],[1799408520417,"is granted 1 executor in all"]],"samples":[[1799408520417,{"pending_tasks":0,"wanted":1,"granted":0,"running":0}],[1799408521593,{"pending_tasks":0,"wanted":0,"granted":0,"running":0}]],"bars":{},"peak_executors":0}');
CREATE TABLE tokens (
    -- SHA-256 of the token, in hex.
    hash TEXT PRIMARY KEY,
    -- JSON: its role, tenants and user.
    rights TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);
INSERT INTO "tokens" VALUES('d2bd5eddac5f77b7214f1ed6f351e20cfb34808e2a8a64b751176d3bce3113ee','{"role":"admin","tenants":[],"user":"admin","gateway":true}',1799408520291,NULL);
INSERT INTO "tokens" VALUES('9f2a1b981d203e275e5440561d232e41b3cf9fbbed6909f651b30adbe6733921','{"role":"driver","tenants":["etl"],"user":"u1","gateway":false}',1799408520364,NULL);
CREATE TABLE usage (
    period BIGINT NOT NULL,
    application BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    user_name TEXT NOT NULL,
    -- Of each executor.
    cores BIGINT NOT NULL,
    memory_mib BIGINT NOT NULL,
    starting BIGINT NOT NULL,
    busy BIGINT NOT NULL,
    idle BIGINT NOT NULL,
    holds_shuffle BIGINT NOT NULL,
    holds_cache BIGINT NOT NULL,
    leaving BIGINT NOT NULL,
    -- The part of those six that the tenant held beyond its guarantee.
    borrowed BIGINT NOT NULL, avoidable BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (period, application, tenant, user_name, cores, memory_mib)
);
INSERT INTO "usage" VALUES(1799406000000,3,'etl','admin',1,1408,13,0,0,0,0,0,13,0);
INSERT INTO "usage" VALUES(1799406000000,1,'etl','admin',1,1408,2000,0,0,0,0,0,2000,0);
INSERT INTO "usage" VALUES(1799406000000,2,'etl','admin',1,1408,3576,0,0,0,0,0,3576,0);
CREATE INDEX applications_by_closing ON applications (closed_at);
CREATE INDEX applications_by_spark_id ON applications (spark_id);
CREATE INDEX applications_by_name ON applications (name);
CREATE INDEX containers_by_end ON containers (gone_at);
CREATE INDEX detailed_usage ON usage (period) WHERE application > 0;
COMMIT;
