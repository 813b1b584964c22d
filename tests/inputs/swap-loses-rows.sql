-- server: mysql 8.0
-- target: same
-- options: --include shop.orders
-- same: SELECT * FROM shop.orders
-- right: the target ends with all three rows.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY, total INT);
INSERT INTO orders VALUES (1, 10), (2, 20);
-- @run
USE shop;
CREATE TABLE _orders_gho LIKE orders;
ALTER TABLE _orders_gho ADD note VARCHAR(20);
INSERT INTO _orders_gho (id, total) SELECT id, total FROM orders;
RENAME TABLE orders TO _orders_del, _orders_gho TO orders;
DROP TABLE _orders_del;
INSERT INTO orders VALUES (3, 30, 'new');
-- @run
