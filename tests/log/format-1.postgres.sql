-- An empty store of format 1, as pg_dump wrote it.
CREATE SCHEMA format_one;
CREATE TYPE format_one.stored_event_text AS (
	originator_id text,
	originator_version bigint,
	topic text,
	state bytea
);
CREATE FUNCTION format_one.es_insert_events_text(events format_one.stored_event_text[]) RETURNS SETOF bigint
    LANGUAGE plpgsql
    AS $$BEGIN    SET LOCAL lock_timeout = '0s';    NOTIFY "events";    RETURN QUERY    INSERT INTO "format_one"."events" AS t (    originator_id, originator_version, topic, state)    SELECT originator_id, originator_version, topic, state    FROM unnest(events)    RETURNING notification_id;END;$$;
CREATE TABLE format_one.events (
    originator_id text NOT NULL,
    originator_version bigint NOT NULL,
    topic text,
    state bytea,
    notification_id bigint NOT NULL
)
WITH (autovacuum_enabled='true', autovacuum_vacuum_threshold='100000000', autovacuum_vacuum_scale_factor='0.5', autovacuum_analyze_threshold='1000', autovacuum_analyze_scale_factor='0.01');
CREATE SEQUENCE format_one.events_notification_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE format_one.events_notification_id_seq OWNED BY format_one.events.notification_id;
CREATE TABLE format_one.format (
    version integer
);
CREATE TABLE format_one.message_keys (
    stream text NOT NULL,
    key text NOT NULL,
    seq bigint NOT NULL
);
CREATE TABLE format_one.names (
    name text NOT NULL,
    generation bigint NOT NULL,
    stream text NOT NULL
);
CREATE TABLE format_one.snapshots (
    originator_id text NOT NULL,
    originator_version bigint NOT NULL,
    topic text,
    state bytea
)
WITH (autovacuum_enabled='true', autovacuum_vacuum_threshold='100000000', autovacuum_vacuum_scale_factor='0.5', autovacuum_analyze_threshold='1000', autovacuum_analyze_scale_factor='0.01');
CREATE TABLE format_one.tracking (
    application_name text NOT NULL,
    notification_id bigint
)
WITH (autovacuum_enabled='true', autovacuum_vacuum_threshold='100000000', autovacuum_vacuum_scale_factor='0.5', autovacuum_analyze_threshold='1000', autovacuum_analyze_scale_factor='0.01');
CREATE TABLE format_one.views (
    name text NOT NULL,
    version bigint NOT NULL,
    tables text NOT NULL
);
ALTER TABLE ONLY format_one.events ALTER COLUMN notification_id SET DEFAULT nextval('format_one.events_notification_id_seq'::regclass);
INSERT INTO format_one.format VALUES (1);
INSERT INTO format_one.tracking VALUES ('__migration__', 1);
ALTER TABLE ONLY format_one.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (originator_id, originator_version);
ALTER TABLE ONLY format_one.message_keys
    ADD CONSTRAINT message_keys_pkey PRIMARY KEY (stream, key);
ALTER TABLE ONLY format_one.names
    ADD CONSTRAINT names_pkey PRIMARY KEY (name, generation);
ALTER TABLE ONLY format_one.names
    ADD CONSTRAINT names_stream_key UNIQUE (stream);
ALTER TABLE ONLY format_one.snapshots
    ADD CONSTRAINT snapshots_pkey PRIMARY KEY (originator_id, originator_version);
ALTER TABLE ONLY format_one.tracking
    ADD CONSTRAINT tracking_pkey PRIMARY KEY (application_name);
ALTER TABLE ONLY format_one.views
    ADD CONSTRAINT views_pkey PRIMARY KEY (name);
CREATE UNIQUE INDEX events_notification_id_idx ON format_one.events USING btree (notification_id);
CREATE INDEX events_withdrawn ON format_one.events USING btree (originator_id, originator_version) WHERE (topic = 'messages.withdrawn'::text);
