-- server: any
-- target: same
-- same: SELECT * FROM shop.t
-- same: SELECT * FROM shop.u
-- right: a table without a key loses the rows of its partitions.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE t (n INT, s TEXT) PARTITION BY LIST (n) (PARTITION a VALUES IN (1), PARTITION b VALUES IN (2, 3), PARTITION c VALUES IN (4));
CREATE TABLE u (n INT, s TEXT); INSERT INTO t VALUES (1, 'x'), (2, 'x'), (2, 'x'), (3, NULL), (4, 'y'); INSERT INTO u VALUES (4, 'z'), (4, 'z');
-- @run
USE shop; ALTER TABLE t DROP PARTITION a; ALTER TABLE t EXCHANGE PARTITION c WITH TABLE u; DELETE FROM t WHERE s = 'z' LIMIT 1;
ALTER TABLE t REORGANIZE PARTITION b INTO (PARTITION d VALUES IN (2)); UPDATE u SET n = 0;
-- @run
ALTER TABLE shop.t TRUNCATE PARTITION ALL;
-- @run
