-- server: mysql 8.0
-- target: same
-- options: --snapshot --include shop.orders
-- same: SELECT * FROM shop.orders
-- right: exit 0 each time, and the same rows on both servers.
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY, total INT);
INSERT INTO orders VALUES (1, 10), (2, 20);
-- @run
USE shop;
CREATE TABLE _orders_gho LIKE orders; ALTER TABLE _orders_gho ADD a INT;
INSERT INTO _orders_gho (id, total) SELECT id, total FROM orders;
RENAME TABLE orders TO _orders_del, _orders_gho TO orders; DROP TABLE _orders_del;
-- @run
USE shop;
CREATE TABLE _orders_gho LIKE orders; ALTER TABLE _orders_gho ADD b INT;
INSERT INTO _orders_gho (id, total) SELECT id, total FROM orders;
RENAME TABLE orders TO _orders_del, _orders_gho TO orders; DROP TABLE _orders_del;
-- @run
