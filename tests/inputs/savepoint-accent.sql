-- server: any
-- replay: shop.t id
-- right: the table's rows. To most servers the two names are one, so the second savepoint replaces the first.
CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE plain (id INT) ENGINE=MyISAM;
/*!50706 SET GLOBAL gtid_mode = ON_PERMISSIVE, GLOBAL gtid_mode = OFF_PERMISSIVE */;
/*!50706 SET GLOBAL enforce_gtid_consistency = OFF */;
-- @run
USE shop; BEGIN; INSERT INTO t VALUES (1);
SAVEPOINT `e`; INSERT INTO t VALUES (2); SAVEPOINT `é`; INSERT INTO t VALUES (3); INSERT INTO plain VALUES (1);
ROLLBACK TO `e`; COMMIT;
-- @run
