//! Statements on the session, on the server's catalog and on binspool's own tables.

use binspool_types::row::TableName;

use super::{quote_table, quote_text};
use crate::postgres::names::digest;

/// Undoes what the server or the account may have set. A table that the open transaction has filled has no statistics, so
/// the planner is kept to its indexes.
pub const SET_UP: &str = "SET search_path = pg_catalog; SET enable_seqscan = off; SET jit = off; SET row_security = off;
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = error;
    SET extra_float_digits = 3; SET DateStyle = ISO; SET TimeZone = UTC; SET IntervalStyle = postgres;
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('statement_timeout', 'lock_timeout',
        'transaction_timeout', 'idle_session_timeout', 'idle_in_transaction_session_timeout');
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";
/// These two enclose a statement that reads whole tables.
pub const BEGIN_SCANS: &str = "SET enable_seqscan = on; SET enable_nestloop = off";
pub const END_SCANS: &str = "SET enable_seqscan = off; SET enable_nestloop = on";

pub const ENCODING: &str = "SELECT current_setting('server_encoding')";
/// Whether the server is read-only, whether the account has what it needs, and the statement that grants that.
pub const ACCESS: &str = "SELECT current_setting('transaction_read_only'),
    (has_database_privilege(current_database(), 'TEMP') AND COALESCE(
        (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = '_binspool'),
        has_database_privilege(current_database(), 'CREATE')))::text,
    format('GRANT CREATE, TEMP ON DATABASE %I TO %I', current_database(), current_user)";

pub const CREATE_OWN_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS _binspool.owners (schema_name text, table_name text, origin text, name text NOT NULL,
        source_db text NOT NULL, source_table text NOT NULL, rule bigint NOT NULL, is_lacking boolean NOT NULL, shape text NOT NULL,
        PRIMARY KEY (schema_name, table_name, origin));
    CREATE TABLE IF NOT EXISTS _binspool.leases (name text PRIMARY KEY, renewal text NOT NULL);
    CREATE TABLE IF NOT EXISTS _binspool.checkpoints (name text PRIMARY KEY, checkpoint text NOT NULL, changed_values bigint NOT NULL)";

pub const PROGRESS: &str =
    "SELECT checkpoint, changed_values::text FROM _binspool.checkpoints WHERE name = $1";
pub const PUT_PROGRESS: &str = "INSERT INTO _binspool.checkpoints VALUES ($1, $2, $3::text::bigint)
    ON CONFLICT (name) DO UPDATE SET checkpoint = excluded.checkpoint, changed_values = excluded.changed_values";
pub const RENEWAL: &str = "SELECT renewal FROM _binspool.leases WHERE name = $1";
pub const RENEW: &str = "INSERT INTO _binspool.leases VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET renewal = excluded.renewal";

pub const HOLDINGS: &str = "SELECT schema_name, table_name, origin, name, source_db, source_table, rule::text, is_lacking::text, shape
    FROM _binspool.owners WHERE";
pub const PUT_HOLDING: &str = "INSERT INTO _binspool.owners VALUES ($1, $2, $3, $4, $5, $6, $7::text::bigint, $8::text::boolean, $9)
    ON CONFLICT (schema_name, table_name, origin) DO UPDATE SET (name, source_db, source_table, rule, is_lacking, shape) =
    (excluded.name, excluded.source_db, excluded.source_table, excluded.rule, excluded.is_lacking, excluded.shape)";
pub const REMOVE_HOLDING: &str =
    "DELETE FROM _binspool.owners WHERE schema_name = $1 AND table_name = $2 AND origin = $3";

pub const HAS_SCHEMA: &str = "SELECT '' FROM pg_namespace WHERE nspname = $1::text::name";
/// Takes an array of schemas and one of tables.
pub const ABSENT: &str = "SELECT s, t FROM unnest($1::text[], $2::text[]) u (s, t) WHERE (SELECT c.oid FROM pg_class c
    WHERE relname = t::name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = s::name)) IS NULL";
/// A row for the table, and one for each of its columns, indexes and obstacles.
pub const DESCRIBE: &str = "SELECT part.* FROM pg_class c, LATERAL (
        SELECT 'table', '', '' UNION ALL
        SELECT 'column', attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped UNION ALL
        SELECT 'index', (SELECT relname::text FROM pg_class WHERE oid = indexrelid), '' FROM pg_index WHERE indrelid = c.oid UNION ALL
        SELECT 'obstacle', 'has a trigger or a foreign key', '' FROM pg_trigger WHERE tgrelid = c.oid AND tgenabled IN ('O', 'A') UNION ALL
        SELECT 'obstacle', 'has a rule', '' FROM pg_rewrite WHERE ev_class = c.oid UNION ALL
        SELECT 'obstacle', 'has tables that inherit from it', '' FROM pg_inherits WHERE inhparent = c.oid UNION ALL
        SELECT 'obstacle', 'is not a plain, logged table', '' WHERE c.relkind <> 'r' OR c.relpersistence <> 'p'
    ) part WHERE relname = $2::text::name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1::text::name)";

/// The two keys of an advisory lock. `pg_locks` shows them unsigned, so neither is negative.
fn lock_keys(name: &str) -> [u64; 2] {
    let digest = digest(name);
    [digest >> 33, digest & 0x7fff_ffff]
}

pub fn lock_catalog() -> String {
    let [first, second] = lock_keys("binspool catalog");
    format!("SELECT pg_advisory_xact_lock({first}, {second})")
}

/// The statement that ends the session of this name's writer, and the one that waits for its lock.
pub fn displace(source_name: &str) -> [String; 2] {
    let [first, second] = lock_keys(&format!("binspool writer {source_name}"));
    [
        format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND classid = {first} AND objid = {second}
             AND objsubid = 2 AND pid <> pg_backend_pid() AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        ),
        format!("SET lock_timeout = '10s'; SELECT pg_advisory_lock({first}, {second}); SET lock_timeout = 0"),
    ]
}

pub fn lock_table(table: &TableName) -> String {
    let block = format!(
        "BEGIN LOCK TABLE ONLY {} IN ROW EXCLUSIVE MODE;
         EXCEPTION WHEN undefined_table OR invalid_schema_name OR wrong_object_type THEN NULL; END",
        quote_table(table)
    );
    format!("DO {}", quote_text(&block))
}
