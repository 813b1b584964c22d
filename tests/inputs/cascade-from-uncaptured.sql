-- server: any
-- target: same
-- options: --snapshot --include shop.items
-- same: SELECT * FROM shop.items
-- right: cascades reach the captured table from a parent and a grandparent that are not captured.
CREATE DATABASE shop; USE shop;
CREATE TABLE people (id INT PRIMARY KEY);
CREATE TABLE orders (id INT PRIMARY KEY, buyer INT, FOREIGN KEY (buyer) REFERENCES people (id) ON DELETE CASCADE);
CREATE TABLE items (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO people VALUES (1), (2); INSERT INTO orders VALUES (1, 1), (2, 2), (3, 2); INSERT INTO items VALUES (1, 1), (2, 2), (3, 3), (4, 3);
-- @run
USE shop; DELETE FROM orders WHERE id = 2; UPDATE orders SET id = 9 WHERE id = 3; DELETE FROM people WHERE id = 1;
-- @run
