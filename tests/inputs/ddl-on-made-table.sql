-- server: mysql 8.0
-- target: same
-- options: --snapshot
-- same: SELECT * FROM shop.orders
-- right: exit 0 each time, and the same rows on both servers.
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY, total INT, KEY by_total (total)); INSERT INTO orders VALUES (1, 10);
-- @run
USE shop;
ALTER TABLE orders DROP INDEX by_total, ADD note VARCHAR(9); INSERT INTO orders VALUES (2, 20, 'x');
-- @run
