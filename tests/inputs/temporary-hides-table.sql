-- server: any
-- replay: shop.t id
-- right: the real table keeps its row and its columns.
-- @run
CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1);
SET binlog_format = STATEMENT;
CREATE TEMPORARY TABLE t (other INT); TRUNCATE t; ALTER TABLE t ADD more INT; DROP TEMPORARY TABLE t;
SET binlog_format = ROW; INSERT INTO t VALUES (2); ALTER TABLE t ADD n INT;
-- @run
