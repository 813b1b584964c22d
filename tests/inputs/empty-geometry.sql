-- server: mariadb
-- target: same
-- options: --snapshot
-- same: SELECT id, HEX(place) FROM shop.stores
-- right: exit 0, and the same rows on both servers. The ALTER left a geometry of no bytes, which a server stores when an insert omits the column.
CREATE DATABASE shop; USE shop;
CREATE TABLE stores (id INT PRIMARY KEY); INSERT INTO stores VALUES (1);
ALTER TABLE stores ADD place POINT NOT NULL; INSERT INTO stores VALUES (2, POINT(1, 2));
-- @run
