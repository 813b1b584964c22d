-- server: any
-- replay: shop.t id
-- right: the table's rows. To most servers the two names are one, so the second savepoint replaces the first.
CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE plain (id INT) ENGINE=MyISAM;
-- @run
USE shop; BEGIN; INSERT INTO t VALUES (1);
SAVEPOINT `e`; INSERT INTO t VALUES (2); SAVEPOINT `é`; INSERT INTO t VALUES (3); INSERT INTO plain VALUES (1);
ROLLBACK TO `e`; COMMIT;
-- @run
