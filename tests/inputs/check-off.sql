-- server: mariadb
-- target: same
-- same: SELECT * FROM shop.t
-- right: exit 0 and the same rows.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE t (id INT PRIMARY KEY, doc JSON); SET check_constraint_checks = 0; INSERT INTO t VALUES (1, '');
-- @run
