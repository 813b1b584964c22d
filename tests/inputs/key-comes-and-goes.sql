-- server: any
-- target: same
-- options: --snapshot
-- same: SELECT * FROM shop.t
-- right: the rows stay right with a key, with another, and with none.
CREATE DATABASE shop; USE shop;
CREATE TABLE t (a INT NOT NULL, b INT NOT NULL) ENGINE=MyISAM; INSERT INTO t VALUES (1, 1), (2, 1), (2, 1);
-- @run
USE shop; DELETE FROM t WHERE a = 2 LIMIT 1; ALTER TABLE t ENGINE=InnoDB, ADD UNIQUE u (a); UPDATE t SET b = a;
ALTER TABLE t ADD PRIMARY KEY (b), DROP INDEX u; INSERT INTO t VALUES (1, 3); ALTER TABLE t DROP PRIMARY KEY; INSERT INTO t VALUES (1, 3); UPDATE t SET a = 7 WHERE b = 3 LIMIT 1;
-- @run
USE shop; ALTER TABLE t ADD id INT AUTO_INCREMENT PRIMARY KEY; DELETE FROM t WHERE id = 1;
-- @run
