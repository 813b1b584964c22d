-- server: any
-- target: same
-- same: SELECT * FROM shop.t
-- right: updates with partial images take the keys of rows that the target has yet to lose.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE t (id INT PRIMARY KEY, code INT, n INT); INSERT INTO t VALUES (1, 1, 1), (2, 1, 2), (3, 3, 3), (4, 4, 4);
DELETE FROM t WHERE id = 2; ALTER TABLE t ADD UNIQUE (code);
SET sql_log_bin = 0; DELETE FROM t WHERE id IN (1, 3); SET sql_log_bin = 1; ALTER TABLE t ADD serial INT NOT NULL AUTO_INCREMENT UNIQUE;
SET binlog_row_image = MINIMAL; UPDATE t SET id = 1, code = 3;
-- @run
