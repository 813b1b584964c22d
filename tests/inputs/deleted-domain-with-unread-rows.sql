-- server: mariadb
-- stops: domain 7
-- right: a stop. The domain's last row is purged, and the deletion hides that it ever was.
-- @run
CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY);
SET gtid_domain_id = 7; INSERT INTO shop.t VALUES (1);
-- @run
SET gtid_domain_id = 7; INSERT INTO shop.t VALUES (2);
FLUSH BINARY LOGS;
-- @purge
FLUSH BINARY LOGS DELETE_DOMAIN_ID = (7);
-- @purge
-- @run
