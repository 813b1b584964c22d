-- server: mariadb
-- flags: --lower-case-table-names=1
-- target: same
-- same: SHOW TABLES FROM shop
-- same: SELECT * FROM shop.orders
-- right: exit 0, and one table, `orders`, with the same rows on both servers.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE Orders (id INT PRIMARY KEY); INSERT INTO Orders VALUES (1);
ALTER TABLE Orders ADD total INT; INSERT INTO Orders VALUES (2, 20);
-- @run
