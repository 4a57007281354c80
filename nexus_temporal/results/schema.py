"""The tables of results.db, and the registry of their versions. Times are Unix seconds."""

from typing import NamedTuple

APPLICATION_ID = 0x4E585452  # "NXTR", in the file's header


class Version(NamedTuple):
    summary: str
    migration: str  # from the version before it


_FIRST = """
CREATE TABLE metadata (key TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE runs (
    position INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL UNIQUE,
    sample_id TEXT,
    variant TEXT,
    epoch INTEGER,
    status TEXT NOT NULL DEFAULT 'pending',
    failure_kind TEXT,
    attempt INTEGER NOT NULL DEFAULT 0,
    reward REAL,
    -- Paid for, over all attempts.
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    cost REAL,
    model_calls INTEGER NOT NULL DEFAULT 0,
    tool_calls INTEGER NOT NULL DEFAULT 0,
    -- Answered by the journal or the cache instead.
    saved_calls INTEGER NOT NULL DEFAULT 0,
    saved_tokens INTEGER NOT NULL DEFAULT 0,
    saved_cost REAL,
    created_at REAL NOT NULL,
    started_at REAL,
    finished_at REAL,
    finish_order INTEGER,                     -- rises each time a run ends
    executions INTEGER NOT NULL DEFAULT 0,    -- workflows started for it, over all attempts
    first_attempt INTEGER NOT NULL DEFAULT 0, -- the journal before this attempt is ignored
    fresh_at REAL NOT NULL DEFAULT 0,         -- and so are decisions before this time
    clock_origin REAL,                        -- what the task's clock reads before its first step
    submitted INTEGER NOT NULL DEFAULT 0,     -- a batch workflow has it and has not finished it
    suspect INTEGER NOT NULL DEFAULT 0,       -- it may have had side effects that are not on record
    config_digest TEXT NOT NULL,
    waiting TEXT,                             -- JSON list of what it needs from outside
    forked_from TEXT,                         -- JSON: run_id, attempt, step, root
    depends_on TEXT NOT NULL DEFAULT '[]',
    error TEXT,
    metadata TEXT NOT NULL DEFAULT '{}',
    environment TEXT,                         -- JSON list, one object an attempt
    config TEXT NOT NULL,
    output TEXT
);
-- Covers summaries, which would otherwise read every config and output.
CREATE INDEX runs_summary ON runs (
    status, variant, sample_id, epoch, failure_kind, attempt, reward, input_tokens, output_tokens, cost,
    model_calls, tool_calls, saved_calls, saved_tokens, saved_cost, started_at, finished_at, run_id,
    forked_from
);
CREATE INDEX runs_finished ON runs (finish_order) WHERE finish_order IS NOT NULL;
CREATE INDEX runs_submitted ON runs (position) WHERE submitted;
CREATE INDEX runs_dependent ON runs (position) WHERE depends_on != '[]';
CREATE INDEX runs_waiting ON runs (position) WHERE waiting IS NOT NULL;
-- An order is never given twice, since clients hold it as a cursor.
CREATE TRIGGER runs_reopened AFTER UPDATE OF finish_order ON runs
WHEN new.finish_order IS NULL AND old.finish_order IS NOT NULL BEGIN
    INSERT INTO metadata VALUES ('spent_order', old.finish_order) ON CONFLICT (key)
    DO UPDATE SET value = max(CAST(value AS INTEGER), old.finish_order);
END;

CREATE TABLE attempts (
    run_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    status TEXT NOT NULL,
    failure_kind TEXT,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    cost REAL,
    started_at REAL NOT NULL,
    finished_at REAL,
    notes INTEGER NOT NULL DEFAULT 0,         -- how many trace, log and journal notes it has made
    error TEXT,
    failure TEXT,                             -- JSON: what a retry needs to know of the failure
    environment TEXT,
    PRIMARY KEY (run_id, attempt)
);

-- Each call that was performed, once, under the run and attempt that paid for it.
CREATE TABLE steps (
    id TEXT NOT NULL UNIQUE,
    run_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    status TEXT NOT NULL,
    effects TEXT NOT NULL,
    cached INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost REAL,
    started_at REAL NOT NULL,
    duration REAL NOT NULL,
    body TEXT NOT NULL                        -- JSON: the whole step
);

-- The steps that each attempt used. Attempt 0 holds what a fork inherits.
CREATE TABLE journal (
    run_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    step_id TEXT NOT NULL,
    seq INTEGER,                              -- NULL until the task has seen the result
    span_id TEXT NOT NULL,
    replayed INTEGER NOT NULL,
    PRIMARY KEY (run_id, attempt, step_id)
) WITHOUT ROWID;

-- What models were sent, each message once: follow `parent` from a model step's digests.
CREATE TABLE messages (digest TEXT NOT NULL UNIQUE, parent TEXT NOT NULL, body TEXT NOT NULL);

CREATE TABLE trace_events (
    run_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    span_id TEXT NOT NULL,
    parent_id TEXT,
    name TEXT NOT NULL,
    data TEXT NOT NULL,
    timestamp REAL NOT NULL,
    PRIMARY KEY (run_id, attempt, seq)
) WITHOUT ROWID;

CREATE TABLE log_chunks (
    run_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    content TEXT NOT NULL,
    timestamp REAL NOT NULL,
    PRIMARY KEY (run_id, attempt, seq)
);

CREATE TABLE decisions (
    id TEXT NOT NULL UNIQUE,
    run_id TEXT NOT NULL,
    verdict TEXT NOT NULL,
    target TEXT NOT NULL,
    decided_by TEXT NOT NULL,
    decided_at REAL NOT NULL,
    settled INTEGER NOT NULL,                 -- 0 for a cancel that has yet to take effect
    body TEXT NOT NULL
);
CREATE INDEX decisions_by_run ON decisions (run_id);

CREATE TABLE blobs (digest TEXT NOT NULL UNIQUE, data BLOB NOT NULL);

-- The exporter's place in each workflow that it has not read to its end.
CREATE TABLE cursors (
    workflow_id TEXT PRIMARY KEY,
    run_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    temporal_run_id TEXT NOT NULL,
    event_id INTEGER NOT NULL
);
"""

VERSIONS = {1: Version("Runs, attempts, the journal of steps, traces, logs, decisions and blobs.", _FIRST)}
CURRENT_VERSION = max(VERSIONS)
