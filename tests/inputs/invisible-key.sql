-- server: mysql 8.0
-- target: same
-- same: SELECT my_row_id, n FROM shop.t
-- right: the key that the source has invented reaches the target.
-- @run
CREATE DATABASE shop; USE shop;
SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (1); UPDATE t SET n = 2 LIMIT 1;
-- @run
