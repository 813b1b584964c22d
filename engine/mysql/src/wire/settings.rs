//! What every connection sets first, since a server's defaults and its `init_connect` may be anything.

/// `init_connect` may have begun a transaction. MariaDB refuses some settings inside one, and its read view would go stale.
pub const END_TRANSACTION: &str = "COMMIT AND NO CHAIN NO RELEASE";

/// One statement for every flavor and version: each server takes the comments that are meant for it.
/// `sql_mode` is a number because one mode turns the empty string into NULL.
pub const SESSION_SETTINGS: &str = "SET NAMES utf8mb4, sql_mode = 0, time_zone = '+00:00', lc_messages = 'en_US', \
    autocommit = 1, completion_type = 'NO_CHAIN', sql_select_limit = 18446744073709551615, sql_big_selects = 1, \
    sql_auto_is_null = 0, sql_safe_updates = 0, sql_quote_show_create = 1, max_sort_length = 1024, lock_wait_timeout = 30 \
    /*!50708 , max_execution_time = 0 */ /*!80030 , show_gipk_in_create_table_and_information_schema = 1 */ \
    /*M!100200 , max_statement_time = 0, skip_replication = 0 */";

/// Values come in their stored charset, and `ORDER BY` compares whole keys, whatever the server's defaults.
const CHUNK_SETTINGS: &str = "SET SESSION sql_mode = 'ALLOW_INVALID_DATES', character_set_results = NULL, \
    max_sort_length = 65536, sort_buffer_size = CAST(GREATEST(@@sort_buffer_size, 4194304) AS UNSIGNED), \
    lock_wait_timeout = 5, innodb_lock_wait_timeout = 1, net_write_timeout = 600";

/// The server's default isolation level may read uncommitted rows, or lock gaps.
const CHUNK_ISOLATION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// What a session runs before it reads chunks.
pub const CHUNK_SET_UP: [&str; 4] = [
    END_TRANSACTION,
    SESSION_SETTINGS,
    CHUNK_SETTINGS,
    CHUNK_ISOLATION,
];
