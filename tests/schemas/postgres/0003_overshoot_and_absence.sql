CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
CREATE TABLE public.applications (
    id bigint NOT NULL,
    spark_id text NOT NULL,
    name text NOT NULL,
    tenant text NOT NULL,
    user_name text NOT NULL,
    registration text NOT NULL,
    started_at bigint NOT NULL,
    ended_at bigint,
    end_reason text,
    closed_at bigint,
    driver_overshoot bigint DEFAULT 0 NOT NULL,
    absent_millis bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.cluster (
    singleton bigint NOT NULL,
    id text NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    heartbeat bigint DEFAULT 0 NOT NULL,
    last_commit bigint DEFAULT 0 NOT NULL,
    site text DEFAULT ''::text NOT NULL,
    last_application bigint DEFAULT 0 NOT NULL,
    tenants text DEFAULT '[]'::text NOT NULL,
    CONSTRAINT cluster_singleton_check CHECK ((singleton = 1))
);
CREATE TABLE public.containers (
    application bigint NOT NULL,
    executor bigint NOT NULL,
    profile bigint NOT NULL,
    shape text NOT NULL,
    requested_at bigint NOT NULL,
    launched_at bigint,
    gone_at bigint,
    exit_reason text,
    warm bigint
);
CREATE TABLE public.experiences (
    name text NOT NULL,
    experience text NOT NULL,
    ended_at bigint NOT NULL
);
CREATE TABLE public.paused_tenants (
    tenant text NOT NULL
);
CREATE TABLE public.pools (
    application bigint NOT NULL,
    profile bigint NOT NULL,
    shape text NOT NULL,
    charged bigint DEFAULT 0 NOT NULL,
    meter text,
    overshoot bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.stories (
    application bigint NOT NULL,
    story text NOT NULL
);
CREATE TABLE public.tokens (
    hash text NOT NULL,
    rights text NOT NULL,
    created_at bigint NOT NULL,
    revoked_at bigint
);
CREATE TABLE public.usage (
    period bigint NOT NULL,
    application bigint NOT NULL,
    tenant text NOT NULL,
    user_name text NOT NULL,
    cores bigint NOT NULL,
    memory_mib bigint NOT NULL,
    starting bigint NOT NULL,
    busy bigint NOT NULL,
    idle bigint NOT NULL,
    holds_shuffle bigint NOT NULL,
    holds_cache bigint NOT NULL,
    leaving bigint NOT NULL,
    borrowed bigint NOT NULL,
    avoidable bigint DEFAULT 0 NOT NULL
);
INSERT INTO public._sqlx_migrations VALUES (1, 'initial', '2027-01-08 11:42:12.695241+00', true, '\x744c4c6088c409429e1e20ed9610050a1eccff8a597902fba93a2f727334fa7d9cef21e01f0d41a5ae890edb0e527dfc', 16765968);
INSERT INTO public._sqlx_migrations VALUES (2, 'warm and observed', '2027-01-08 11:42:12.712737+00', true, '\xa632b4f8dc0661f03e56b11fe3e7d8b93c5acc3cd03d405c5631df24336dfb842e673d54fe4bb96d8cf63db8c83252ae', 2485761);
INSERT INTO public._sqlx_migrations VALUES (3, 'overshoot and absence', '2027-01-08 11:42:12.715562+00', true, '\x31834db9832f0da90088411d6381cd4ae78759db71b99e2cc643eadb7e9fce85cc64ecc9e9ab307e048297adc6d111aa', 1134407);
INSERT INTO public.applications VALUES (1, 'app-managed', 'managed', 'etl', 'admin', '{"spark_id":"app-managed","attempt":"","name":"managed","user":"admin","tenant":"etl","mode":"managed","conf":{"spark.executor.instances":"2"},"remote_shuffle":false,"spark_version":"","agent_version":"0.1.0","token":"d2bd5eddac5f","namespace":null,"runtime":{"run_as":null,"image":null,"service_account":null},"resume_key":"7636985732612b5475f611a00a808a6c8e7c2b2b6d5a162570cb32be65df697f"}', 1799408532800, NULL, NULL, NULL, 0, 0);
INSERT INTO public.applications VALUES (2, 'app-attached', 'attached', 'etl', 'admin', '{"spark_id":"app-attached","attempt":"","name":"attached","user":"admin","tenant":"etl","mode":"attached","conf":{"spark.executor.instances":"3"},"remote_shuffle":false,"spark_version":"","agent_version":"0.1.0","token":"d2bd5eddac5f","namespace":null,"runtime":null,"resume_key":"7b84a55a5bb9000f6e930d708b627f8152e3f695e9582d5f42744a2c069e34c5"}', 1799408532821, NULL, NULL, NULL, 0, 0);
INSERT INTO public.applications VALUES (3, 'app-ended', 'ended', 'etl', 'admin', '{"spark_id":"app-ended","attempt":"","name":"ended","user":"admin","tenant":"etl","mode":"attached","conf":{"spark.executor.instances":"1"},"remote_shuffle":false,"spark_version":"","agent_version":"0.1.0","token":"d2bd5eddac5f","namespace":null,"runtime":null,"resume_key":"1b0ef7a9c4e16968aa922c12f8d86566c3ba09919372219db365f29e8c17ee4b"}', 1799408532839, 1799408532852, 'an administrator ended it', 1799408542853, 0, 0);
INSERT INTO public.cluster VALUES (1, 'ca15ac88', 1, 0, 11, 'here', 3, '[{"name":"","max":{"memory":24101},"guaranteed":{},"lending_limit":{},"weight":null,"max_applications":null,"user_max":null,"user_max_applications":null,"mode":null,"order":null,"policy":null,"preemptible":null,"migrate":null,"grace_period":null,"queue_timeout":null,"ceilings":{"min_executors":null,"max_executors":null,"idle_timeout":null,"cached_timeout":null,"shuffle_timeout":null,"priority":null}},{"name":"etl","max":{},"guaranteed":{},"lending_limit":{},"weight":null,"max_applications":null,"user_max":null,"user_max_applications":null,"mode":null,"order":null,"policy":null,"preemptible":null,"migrate":null,"grace_period":null,"queue_timeout":null,"ceilings":{"min_executors":null,"max_executors":null,"idle_timeout":null,"cached_timeout":null,"shuffle_timeout":null,"priority":null}}]');
INSERT INTO public.containers VALUES (1, 2, 0, '{"cores":1.0,"memory_mib":1408,"other":{}}', 1799408532801, 1799408532809, NULL, NULL, NULL);
INSERT INTO public.containers VALUES (1, 1, 0, '{"cores":1.0,"memory_mib":1408,"other":{}}', 1799408532801, 1799408532812, NULL, NULL, NULL);
INSERT INTO public.paused_tenants VALUES ('etl');
INSERT INTO public.pools VALUES (1, 0, '{"cores":1.0,"memory_mib":1408,"other":{}}', 0, '{"at":1799408533801,"executors":[2,0,0,0,0,0],"borrowed":1.0,"avoidable":0}', 0);
INSERT INTO public.pools VALUES (2, 0, '{"cores":1.0,"memory_mib":1408,"other":{}}', 3, '{"at":1799408533822,"executors":[3,0,0,0,0,0],"borrowed":1.0,"avoidable":0}', 0);
INSERT INTO public.stories VALUES (3, '{"decisions":[[1799408532840,"wants 1 executor for 0 tasks"],[1799408532840,"is granted 1 executor in all"]],"samples":[[1799408532839,{"pending_tasks":0,"wanted":1,"granted":0,"running":0}],[1799408533839,{"pending_tasks":0,"wanted":0,"granted":0,"running":0}]],"bars":{},"peak_executors":0}');
INSERT INTO public.tokens VALUES ('d2bd5eddac5f77b7214f1ed6f351e20cfb34808e2a8a64b751176d3bce3113ee', '{"role":"admin","tenants":[],"user":"admin","gateway":true}', 1799408532745, NULL);
INSERT INTO public.tokens VALUES ('58a054b28e4bc78cfd756b842d267b667556d6d2916956143ddbcf0ce53ffac7', '{"role":"driver","tenants":["etl"],"user":"u1","gateway":false}', 1799408532790, NULL);
INSERT INTO public.usage VALUES (1799406000000, 3, 'etl', 'admin', 1, 1408, 12, 0, 0, 0, 0, 0, 12, 0);
INSERT INTO public.usage VALUES (1799406000000, 1, 'etl', 'admin', 1, 1408, 2000, 0, 0, 0, 0, 0, 2000, 0);
INSERT INTO public.usage VALUES (1799406000000, 2, 'etl', 'admin', 1, 1408, 3000, 0, 0, 0, 0, 0, 3000, 0);
ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.applications
    ADD CONSTRAINT applications_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.cluster
    ADD CONSTRAINT cluster_pkey PRIMARY KEY (singleton);
ALTER TABLE ONLY public.containers
    ADD CONSTRAINT containers_pkey PRIMARY KEY (application, executor);
ALTER TABLE ONLY public.experiences
    ADD CONSTRAINT experiences_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.paused_tenants
    ADD CONSTRAINT paused_tenants_pkey PRIMARY KEY (tenant);
ALTER TABLE ONLY public.pools
    ADD CONSTRAINT pools_pkey PRIMARY KEY (application, profile);
ALTER TABLE ONLY public.stories
    ADD CONSTRAINT stories_pkey PRIMARY KEY (application);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY public.usage
    ADD CONSTRAINT usage_pkey PRIMARY KEY (period, application, tenant, user_name, cores, memory_mib);
CREATE INDEX applications_by_closing ON public.applications USING btree (closed_at);
CREATE INDEX applications_by_name ON public.applications USING btree (name);
CREATE INDEX applications_by_spark_id ON public.applications USING btree (spark_id);
CREATE INDEX containers_by_end ON public.containers USING btree (gone_at);
CREATE INDEX detailed_usage ON public.usage USING btree (period) WHERE (application > 0);
ALTER TABLE ONLY public.stories
    ADD CONSTRAINT stories_application_fkey FOREIGN KEY (application) REFERENCES public.applications(id) ON DELETE CASCADE;
