-- server: any
-- target: same
-- same: SELECT * FROM shop.t
-- right: each converted value is as the source has it.
-- @run
CREATE DATABASE shop; USE shop;
SET sql_mode = '', time_zone = '+05:30';
CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, e ENUM('a', 'b', 'c'), f FLOAT, s VARCHAR(20) CHARSET latin1, n INT, at DATETIME(3), b BLOB);
INSERT INTO t VALUES ('01', 'a', 0.1, 'née', NULL, '2024-01-01 23:59:59.700', 'é'), ('2x', 'c', 1e20, 'too long for it', 300, 0, NULL);
-- @run
USE shop; SET sql_mode = '', time_zone = '+05:30';
ALTER TABLE t MODIFY e ENUM('c', 'a');
ALTER TABLE t MODIFY f DOUBLE, MODIFY s VARCHAR(4) CHARSET utf8mb4;
UPDATE t SET n = 200 WHERE id = '2x';
ALTER TABLE t MODIFY n TINYINT NOT NULL, MODIFY at TIMESTAMP NULL, MODIFY b TEXT CHARSET latin1;
ALTER TABLE t MODIFY id INT; UPDATE t SET n = n - 1; ALTER TABLE t ADD r DOUBLE; ALTER TABLE t ADD g INT AS (n + 1) STORED; ALTER TABLE t MODIFY g INT AS (n + 2) STORED;
-- @run
