-- A site's tables as released with database format 1. Never edit this file.
CREATE TABLE notes (name TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE journal (
    position BIGINT PRIMARY KEY, site TEXT NOT NULL, kind TEXT NOT NULL, time BIGINT NOT NULL,
    body BYTEA NOT NULL);
CREATE TABLE incidents (
    id TEXT PRIMARY KEY, site TEXT NOT NULL, open INTEGER NOT NULL, time BIGINT NOT NULL,
    released INTEGER NOT NULL, latest TEXT NOT NULL);
CREATE INDEX incidents_by_time ON incidents (open, time);
CREATE TABLE alerts (id TEXT NOT NULL, seq INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (id, seq));
CREATE TABLE evidence (id TEXT PRIMARY KEY, score DOUBLE PRECISION NOT NULL, body BYTEA NOT NULL);
CREATE TABLE outbox (
    position BIGINT PRIMARY KEY, site TEXT NOT NULL, id TEXT NOT NULL, seq INTEGER NOT NULL, body TEXT NOT NULL,
    UNIQUE (id, seq));
CREATE TABLE sinks (name TEXT PRIMARY KEY, position BIGINT NOT NULL, memo TEXT NOT NULL);
CREATE TABLE mutes (id TEXT PRIMARY KEY, ends BIGINT NOT NULL, body TEXT NOT NULL);
CREATE TABLE scores (
    site TEXT NOT NULL, step BIGINT NOT NULL, time BIGINT NOT NULL, names BYTEA NOT NULL,
    peaks BYTEA NOT NULL, PRIMARY KEY (site, step, time));
CREATE TABLE owner (site TEXT NOT NULL, format INTEGER NOT NULL, epoch BIGINT NOT NULL);
CREATE TABLE snapshots (
    position BIGINT, part TEXT, start BIGINT, body BYTEA NOT NULL, crc BIGINT NOT NULL,
    PRIMARY KEY (position, part, start));
ALTER TABLE snapshots ALTER body SET STORAGE EXTERNAL;
