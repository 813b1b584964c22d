-- server: mariadb
-- replay: shop.t id
-- right: the real table keeps its row, since a rollback does not drop the temporary one.
-- @run
CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1);
SET binlog_format = MIXED;
BEGIN; CREATE TEMPORARY TABLE t (other INT); INSERT INTO t VALUES (7); ROLLBACK;
TRUNCATE t; DROP TEMPORARY TABLE t;
SET binlog_format = ROW; INSERT INTO t VALUES (2);
-- @run
