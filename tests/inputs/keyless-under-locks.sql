-- server: mysql
-- flags: --gtid-mode=OFF --enforce-gtid-consistency=OFF
-- target: same
-- options: --snapshot --snapshot-locks
-- same: SELECT * FROM shop.t
-- right: without GTIDs, a table without a key is read under locks.
CREATE DATABASE shop; USE shop;
CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (1);
-- @run
DELETE FROM shop.t LIMIT 1;
-- @run
