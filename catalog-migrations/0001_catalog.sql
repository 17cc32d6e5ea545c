-- The catalog of format 1. format-spec/catalog.md says what each column means.
-- A `record` is the JSON that storage publishes; the columns beside it repeat what queries search by.

CREATE TABLE depot_lake (
    one              BIGINT PRIMARY KEY CHECK (one = 1),
    requirements     TEXT   NOT NULL,
    id               BIGINT NOT NULL,
    storage          TEXT,
    settings         TEXT   NOT NULL,
    epoch            BIGINT NOT NULL,
    head             BIGINT NOT NULL,
    head_time        BIGINT NOT NULL,
    next_id          BIGINT NOT NULL,
    next_row_id      BIGINT NOT NULL,
    reference_commit BIGINT NOT NULL,
    sealed           BIGINT NOT NULL,
    published        BIGINT NOT NULL,
    log_sequence     BIGINT NOT NULL,
    log_token        BIGINT NOT NULL,
    log_checkpoint   BIGINT NOT NULL
);

CREATE TABLE depot_commits (
    id          BIGINT PRIMARY KEY,
    commit_time BIGINT NOT NULL,
    token       BIGINT NOT NULL,
    next_id     BIGINT NOT NULL,
    next_row_id BIGINT NOT NULL,
    changes     TEXT   NOT NULL
);

CREATE TABLE depot_owners (
    name   TEXT NOT NULL PRIMARY KEY,
    record TEXT NOT NULL
) /* sqlite: WITHOUT ROWID */;

CREATE TABLE depot_namespaces (
    name   TEXT NOT NULL PRIMARY KEY,
    record TEXT NOT NULL
) /* sqlite: WITHOUT ROWID */;

CREATE TABLE depot_bindings (
    branch      BIGINT NOT NULL,
    name        TEXT   NOT NULL,
    from_commit BIGINT NOT NULL,
    to_commit   BIGINT NOT NULL,
    dataset     BIGINT NOT NULL,
    record      TEXT   NOT NULL,
    PRIMARY KEY (branch, name, from_commit)
) /* sqlite: WITHOUT ROWID */;
CREATE INDEX depot_bindings_by_dataset ON depot_bindings (dataset);

CREATE TABLE depot_producers (
    name    TEXT NOT NULL PRIMARY KEY,
    expires BIGINT,
    record  TEXT NOT NULL
) /* sqlite: WITHOUT ROWID */;
CREATE INDEX depot_producers_by_expiry ON depot_producers (expires);

CREATE TABLE depot_branches (
    id     BIGINT PRIMARY KEY,
    name   TEXT,
    record TEXT NOT NULL
);
CREATE UNIQUE INDEX depot_branches_by_name ON depot_branches (name) WHERE name IS NOT NULL;

CREATE TABLE depot_members (
    branch         BIGINT NOT NULL,
    dataset        BIGINT NOT NULL,
    transformation BIGINT,
    record         TEXT   NOT NULL,
    PRIMARY KEY (branch, dataset)
) /* sqlite: WITHOUT ROWID */;
CREATE INDEX depot_members_by_dataset ON depot_members (dataset);

CREATE TABLE depot_erasures (
    id     BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE depot_datasets (
    id             BIGINT PRIMARY KEY,
    transformation BIGINT,
    layout         BIGINT NOT NULL,
    record         TEXT   NOT NULL
);

CREATE TABLE depot_schemas (
    id      BIGINT PRIMARY KEY,
    dataset BIGINT NOT NULL,
    record  TEXT   NOT NULL
);
CREATE INDEX depot_schemas_by_dataset ON depot_schemas (dataset);

CREATE TABLE depot_transformations (
    id      BIGINT PRIMARY KEY,
    dataset BIGINT NOT NULL,
    record  TEXT   NOT NULL
);
CREATE INDEX depot_transformations_by_dataset ON depot_transformations (dataset);

CREATE TABLE depot_inputs (
    transformation BIGINT NOT NULL,
    input          BIGINT NOT NULL,
    dataset        BIGINT NOT NULL,
    PRIMARY KEY (transformation, input)
) /* sqlite: WITHOUT ROWID */;
CREATE INDEX depot_inputs_by_input ON depot_inputs (input);

CREATE TABLE depot_versions (
    dataset        BIGINT NOT NULL,
    number         BIGINT NOT NULL,
    branch         BIGINT NOT NULL,
    created_commit BIGINT NOT NULL,
    created_time   BIGINT NOT NULL,
    record         TEXT   NOT NULL,
    PRIMARY KEY (dataset, number)
) /* sqlite: WITHOUT ROWID */;
CREATE INDEX depot_versions_by_commit ON depot_versions (dataset, branch, created_commit);
CREATE INDEX depot_versions_by_time ON depot_versions (dataset, branch, created_time);

CREATE TABLE depot_entries (
    file         BIGINT NOT NULL,
    dataset      BIGINT NOT NULL,
    branch       BIGINT NOT NULL,
    from_version BIGINT NOT NULL,
    to_version   BIGINT NOT NULL,
    row_limit    BIGINT NOT NULL,
    PRIMARY KEY (file, dataset, branch, from_version)
) /* sqlite: WITHOUT ROWID */;
CREATE INDEX depot_entries_by_version ON depot_entries (dataset, branch, to_version, from_version, row_limit);

CREATE TABLE depot_pins (
    dataset BIGINT NOT NULL,
    holder  TEXT   NOT NULL,
    label   TEXT   NOT NULL,
    record  TEXT   NOT NULL,
    PRIMARY KEY (dataset, holder, label)
) /* sqlite: WITHOUT ROWID */;

CREATE TABLE depot_files (
    id              BIGINT PRIMARY KEY,
    object_key      TEXT,
    created_commit  BIGINT NOT NULL,
    inline_bytes    BIGINT NOT NULL,
    released_commit BIGINT,
    released_time   BIGINT,
    deleting        BIGINT NOT NULL,
    record          TEXT   NOT NULL
);
CREATE UNIQUE INDEX depot_files_by_key ON depot_files (object_key) WHERE object_key IS NOT NULL;
CREATE INDEX depot_files_released ON depot_files (id) WHERE released_commit IS NOT NULL;
CREATE INDEX depot_files_by_release ON depot_files (released_commit) WHERE released_commit IS NOT NULL;

CREATE TABLE depot_chunks (
    file      BIGINT NOT NULL,
    first_row BIGINT NOT NULL,
    content   BYTEA  NOT NULL,
    PRIMARY KEY (file, first_row)
);

CREATE TABLE depot_segments (
    object_key    TEXT   NOT NULL PRIMARY KEY,
    scope         BIGINT NOT NULL,
    place         BIGINT NOT NULL,
    puts          BIGINT NOT NULL,
    removals      BIGINT NOT NULL,
    released_time BIGINT
) /* sqlite: WITHOUT ROWID */;
CREATE INDEX depot_segments_live ON depot_segments (scope, place) WHERE released_time IS NULL;

-- The next four are not published.

CREATE TABLE depot_tokens (
    id      TEXT   NOT NULL PRIMARY KEY,
    holder  TEXT   NOT NULL,
    expires BIGINT NOT NULL,
    record  TEXT   NOT NULL
) /* sqlite: WITHOUT ROWID */;
CREATE INDEX depot_tokens_by_holder ON depot_tokens (holder);

CREATE TABLE depot_meters (
    owner           TEXT   NOT NULL PRIMARY KEY,
    added           BIGINT NOT NULL,
    base            BIGINT NOT NULL,
    measured_commit BIGINT NOT NULL
) /* sqlite: WITHOUT ROWID */;

CREATE TABLE depot_compute (
    owner  TEXT   NOT NULL,
    day    BIGINT NOT NULL,
    micros BIGINT NOT NULL,
    PRIMARY KEY (owner, day)
) /* sqlite: WITHOUT ROWID */;

CREATE TABLE depot_audit (
    event_time BIGINT NOT NULL,
    place      BIGINT NOT NULL,
    actor      TEXT   NOT NULL,
    dataset    BIGINT NOT NULL,
    record     TEXT   NOT NULL,
    PRIMARY KEY (event_time, place)
) /* sqlite: WITHOUT ROWID */;

-- The planner's samples of these would outlive an erasure.
/* postgres: ALTER TABLE depot_chunks ALTER content SET STATISTICS 0; */
/* postgres: ALTER TABLE depot_commits ALTER changes SET STATISTICS 0; */
/* postgres: ALTER TABLE depot_files ALTER record SET STATISTICS 0; */
/* postgres: ALTER TABLE depot_versions ALTER record SET STATISTICS 0; */

-- What discovery has found out about versions. It is not published, and any row can be worked out again.
CREATE TABLE depot_findings (
    kind     TEXT   NOT NULL,
    dataset  BIGINT NOT NULL,
    version  BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    record   BYTEA  NOT NULL,
    PRIMARY KEY (kind, dataset, version)
);
/* postgres: ALTER TABLE depot_findings ALTER record SET STATISTICS 0; */
