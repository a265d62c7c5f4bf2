-- Times are milliseconds since the Unix epoch.

CREATE TABLE cluster (
    singleton BIGINT PRIMARY KEY CHECK (singleton = 1),
    -- Part of every container's name, so that a coordinator touches only its own.
    id TEXT NOT NULL,
    -- Rises when a coordinator takes over. Writes under an older one fail.
    epoch BIGINT NOT NULL,
    last_application BIGINT NOT NULL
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
    -- JSON: who it is, and the settings that bear on allocation.
    registration TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    end_reason TEXT
);

CREATE INDEX open_applications ON applications (id) WHERE ended_at IS NULL;

-- A row is the intent to launch, written before the cluster manager hears of it.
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

CREATE INDEX open_containers ON containers (application) WHERE gone_at IS NULL;

-- What attached applications are charged.
CREATE TABLE charges (
    application BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    shape TEXT NOT NULL,
    executors BIGINT NOT NULL,
    PRIMARY KEY (application, profile)
);
