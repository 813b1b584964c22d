-- server: mariadb
-- target: same
-- same: SELECT id, total FROM shop.orders
-- right: exit 0, and the same current rows on both servers.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY, total INT) WITH SYSTEM VERSIONING;
INSERT INTO orders VALUES (1, 10), (2, 20); UPDATE orders SET total = 11 WHERE id = 1; DELETE FROM orders WHERE id = 2;
-- @run
