-- server: any 8.0
-- shows: {"e":"a\\b"}
-- right: the label has one backslash. The server escapes it in the CREATE that it prints, whatever the session's mode.
/*!50706 SET GLOBAL gtid_mode = ON_PERMISSIVE, GLOBAL gtid_mode = OFF_PERMISSIVE */;
/*!50706 SET GLOBAL enforce_gtid_consistency = OFF */;
-- @run
CREATE DATABASE shop; USE shop; CREATE TABLE model (e ENUM('a\\b'));
SET sql_mode = 'NO_BACKSLASH_ESCAPES';
CREATE TABLE t AS SELECT * FROM model; INSERT INTO t VALUES (1); DROP TABLE t;
-- @run
