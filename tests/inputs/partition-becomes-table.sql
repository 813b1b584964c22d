-- server: mariadb 10.7
-- target: same
-- same: SELECT * FROM shop.t
-- same: SELECT * FROM shop.old
-- right: the rows move between the two tables.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE t (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (5), PARTITION b VALUES LESS THAN (9));
CREATE TABLE new (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (6); INSERT INTO new VALUES (10);
ALTER TABLE t CONVERT PARTITION a TO TABLE old; ALTER TABLE t CONVERT TABLE new TO PARTITION c VALUES LESS THAN (20); DELETE FROM t WHERE id = 6;
-- @run
