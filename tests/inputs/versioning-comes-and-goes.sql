-- server: mariadb
-- target: same
-- options: --snapshot
-- same: SELECT id, n FROM shop.t
-- right: the target has the current rows throughout.
CREATE DATABASE shop; USE shop;
CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH SYSTEM VERSIONING; INSERT INTO t VALUES (1, 1), (2, 2), (3, 3); UPDATE t SET n = 9 WHERE id = 1; DELETE FROM t WHERE id = 2;
-- @run
USE shop; UPDATE t SET n = n + 1; DELETE HISTORY FROM t; ALTER TABLE t DROP SYSTEM VERSIONING; INSERT INTO t VALUES (2, 0); ALTER TABLE t ADD SYSTEM VERSIONING; UPDATE t SET id = 4 WHERE id = 3;
-- @run
