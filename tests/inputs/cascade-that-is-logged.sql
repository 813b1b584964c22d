-- server: mysql 9.6
-- target: same
-- same: SELECT * FROM shop.orders
-- same: SELECT * FROM shop.items
-- right: the server logs the rows of its cascades, and each is applied once.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY); CREATE TABLE items (id INT PRIMARY KEY, o INT, FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO orders VALUES (1), (2); INSERT INTO items VALUES (1, 1), (2, 2); DELETE FROM orders WHERE id = 1; UPDATE orders SET id = 3;
-- @run
