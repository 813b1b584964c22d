-- server: mysql
-- flags: --gtid-mode=OFF --enforce-gtid-consistency=OFF
-- options: --include shop.t
-- stops: shop.t has to be copied
-- right: without GTIDs and without --snapshot-locks no copy is safe, so the swap stops capture.
-- @run
CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE new LIKE t; INSERT INTO new VALUES (1); RENAME TABLE t TO old, new TO t;
-- @run
