-- server: mariadb
-- replay: shop.t id
-- right: exit 0 with the row. A dump whose session has skip_replication set would not be sent it.
CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY);
SET GLOBAL init_connect = 'SET skip_replication = 1';
-- @run
SET skip_replication = 1; INSERT INTO shop.t VALUES (1);
-- @run
