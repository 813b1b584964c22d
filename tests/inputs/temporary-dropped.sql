-- server: any
-- replay: shop.t id
-- right: once the temporary table is dropped, a TRUNCATE in the same session is the real table's.
-- @run
CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1);
SET binlog_format = STATEMENT; CREATE TEMPORARY TABLE t (other INT); DROP TABLE t; TRUNCATE t;
SET binlog_format = ROW; INSERT INTO t VALUES (2); ALTER TABLE t ADD n INT;
-- @run
