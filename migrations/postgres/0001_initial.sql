-- Times are milliseconds since the Unix epoch.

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
);

CREATE TABLE tokens (
    -- SHA-256 of the token, in hex.
    hash TEXT PRIMARY KEY,
    -- JSON: its role, tenants and user.
    rights TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);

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
);

CREATE INDEX applications_by_closing ON applications (closed_at);
CREATE INDEX applications_by_spark_id ON applications (spark_id);
CREATE INDEX applications_by_name ON applications (name);

CREATE TABLE stories (
    application BIGINT PRIMARY KEY REFERENCES applications ON DELETE CASCADE,
    -- JSON: its latest decisions, and its counts and executors over time.
    story TEXT NOT NULL
);

CREATE TABLE paused_tenants (
    tenant TEXT PRIMARY KEY
);

-- A row is the intent to launch, written before the cluster manager hears of it. An application's row with the
-- highest executor lasts as long as the application's own, so that no id is used twice.
CREATE TABLE containers (
    application BIGINT NOT NULL,
    executor BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    -- JSON: cores, memory and other resources.
    shape TEXT NOT NULL,
    requested_at BIGINT NOT NULL,
    launched_at BIGINT,
    gone_at BIGINT,
    exit_reason TEXT,
    PRIMARY KEY (application, executor)
);

CREATE INDEX containers_by_end ON containers (gone_at);

-- One row for each resource profile of each application that has not been closed.
CREATE TABLE pools (
    application BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    shape TEXT NOT NULL,
    -- The executors that an attached application is charged for.
    charged BIGINT NOT NULL DEFAULT 0,
    -- JSON: up to when `usage` is complete, and what the executors were doing then.
    meter TEXT,
    PRIMARY KEY (application, profile)
);

-- Executor-milliseconds, by the hour that starts at `period`. Past the retention, rows are added up by the day, under
-- application 0.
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
    borrowed BIGINT NOT NULL,
    PRIMARY KEY (period, application, tenant, user_name, cores, memory_mib)
);

CREATE INDEX detailed_usage ON usage (period) WHERE application > 0;
