-- server: mariadb
-- replay: shop.t id
-- right: exit 0 each time, with all four rows. Nothing uncaptured is purged; without DELETE_DOMAIN_ID the same steps pass.
-- @run
CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY);
SET gtid_domain_id = 7; INSERT INTO shop.t VALUES (1);
SET gtid_domain_id = 0; FLUSH BINARY LOGS; INSERT INTO shop.t VALUES (2);
-- @run
-- @purge
FLUSH BINARY LOGS DELETE_DOMAIN_ID = (7); INSERT INTO shop.t VALUES (3);
-- @run
FLUSH BINARY LOGS;
-- @purge
INSERT INTO shop.t VALUES (4);
-- @run
