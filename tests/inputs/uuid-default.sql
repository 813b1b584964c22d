-- server: mariadb 10.7
-- target: same
-- same: SELECT * FROM shop.t
-- right: exit 0 and the same rows.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1); ALTER TABLE t ADD u UUID NOT NULL DEFAULT UUID();
-- @run
