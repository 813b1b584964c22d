-- server: mariadb
-- replay: shop.t id
-- right: all four rows. The log goes on by GTIDs, in a file that is older than the deletion.
-- @run
CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY);
SET gtid_domain_id = 7; INSERT INTO shop.t VALUES (1);
SET gtid_domain_id = 0; INSERT INTO shop.t VALUES (2);
-- @run
FLUSH BINARY LOGS;
-- @purge
INSERT INTO shop.t VALUES (3);
FLUSH BINARY LOGS DELETE_DOMAIN_ID = (7); INSERT INTO shop.t VALUES (4);
-- @run
FLUSH BINARY LOGS;
-- @purge
-- @run
