//! The schema, and every statement on the zone's bytes.

pub const VERSION: i32 = 1;

/// The most that a row of `chunks` holds. It fills a page, so nothing is compressed or stored
/// out of line.
pub const CHUNK_BYTES: i32 = 8000;

/// One transaction. The zone's row comes with its first lease.
pub const SCHEMA: &str = r#"
    DO $$ BEGIN
        -- An administrator may have made it, for a role that may not make schemas.
        IF to_regnamespace('bsfg') IS NULL THEN CREATE SCHEMA bsfg; END IF;
    END $$;
    CREATE TABLE bsfg.zone (
        is_only boolean PRIMARY KEY DEFAULT true CHECK (is_only),
        version integer NOT NULL,
        name text NOT NULL,
        lease bigint NOT NULL,
        holder text NOT NULL,
        held_since timestamptz NOT NULL
    );
    CREATE TABLE bsfg.segments (
        medium text COLLATE "C",
        number bigint,
        id bigint NOT NULL UNIQUE,
        PRIMARY KEY (medium, number)
    );
    CREATE TABLE bsfg.chunks (
        segment bigint,
        at integer,
        bytes bytea NOT NULL,
        PRIMARY KEY (segment, at)
    );
    ALTER TABLE bsfg.chunks ALTER bytes SET STORAGE PLAIN"#;

pub const MEDIA: &str = "
    SELECT medium, max(number) FROM bsfg.segments WHERE starts_with(medium, $1)
    GROUP BY medium ORDER BY medium";

/// Each segment's number, id and extent.
pub const SEGMENTS: &str = "
    SELECT number, id, coalesce(
        (SELECT at + length(bytes) FROM bsfg.chunks WHERE segment = id ORDER BY at DESC LIMIT 1), 0)
    FROM bsfg.segments WHERE medium = $1";

pub const READ: &str =
    "SELECT at, bytes FROM bsfg.chunks WHERE segment = $1 AND at > $2 AND at < $3";

/// It leaves shortening the file to autovacuum, since that takes a lock that writers would wait for.
pub const VACUUM: &str = "VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) bsfg.chunks, bsfg.segments";

pub const TABLE_BYTES: &str = "SELECT pg_relation_size('bsfg.chunks')";

/// A statement that changes nothing and returns no row unless `$1` is the zone's lease.
///
/// The share lock lasts until the commit, so a new lease waits for the writes under the old one
/// that have begun, and rules out the rest. Taking it is itself a write, so even a statement that
/// changes nothing waits for the synchronous replicas.
macro_rules! fenced {
    ($changes:literal) => {
        concat!(
            "WITH held AS (
                SELECT FROM bsfg.zone WHERE lease = $1 AND current_setting('fsync')::boolean
                    AND current_setting('full_page_writes')::boolean FOR SHARE
            )",
            $changes,
            " SELECT true FROM held"
        )
    };
}

pub const CONFIRM: &str = fenced!("");

pub const CREATE: &str = fenced!(
    ", emptied AS (
        DELETE FROM bsfg.chunks USING held
        WHERE segment = (SELECT id FROM bsfg.segments WHERE medium = $2 AND number = $3)
    ), created AS (
        INSERT INTO bsfg.segments SELECT $2, $3, $4 FROM held
        ON CONFLICT (medium, number) DO UPDATE SET id = excluded.id
    )"
);

pub const WRITE: &str = fenced!(
    ", written AS (
        INSERT INTO bsfg.chunks
        SELECT $2, $3::integer + start, substr($4::bytea, start + 1, $5)
        FROM held, generate_series(0, length($4::bytea) - 1, $5) AS start
    )"
);

pub const ERASE: &str = fenced!(
    ", emptied AS (DELETE FROM bsfg.chunks USING held WHERE segment = $2),
    erased AS (DELETE FROM bsfg.segments USING held WHERE id = $2)"
);
