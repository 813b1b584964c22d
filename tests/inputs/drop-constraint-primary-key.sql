-- server: mariadb 10.5
-- replay: shop.t id
-- right: exit 0, and the log has the rows under their names. The later DDL keeps SHOW CREATE TABLE from hiding the fault.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE t (id INT PRIMARY KEY); ALTER TABLE t DROP CONSTRAINT PRIMARY KEY; INSERT INTO t VALUES (1);
ALTER TABLE t ADD n INT;
-- @run
