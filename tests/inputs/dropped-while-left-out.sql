-- server: any
-- target: same
-- options: --snapshot
-- same: SHOW TABLES FROM shop
-- same: SELECT * FROM shop.old_a
-- same: SELECT * FROM shop.old_b
-- right: tables that were dropped while the sink left them out go from the target, and are in no rename's way.
CREATE DATABASE shop; USE shop; CREATE TABLE a (id INT PRIMARY KEY); INSERT INTO a VALUES (1); CREATE TABLE b LIKE a; INSERT INTO b VALUES (2);
CREATE TABLE old_a LIKE a; CREATE TABLE old_b LIKE a; CREATE TABLE old_c LIKE a; INSERT INTO old_a VALUES (9);
-- @run
-- @sink exclude=shop.old_*
DROP TABLE shop.old_a, shop.old_b, shop.old_c;
-- @run
-- @sink
USE shop; RENAME TABLE a TO old_a; ALTER TABLE b RENAME TO old_b;
-- @run
