-- server: mysql 8.0
-- target: same
-- same: SELECT * FROM shop.orders
-- same: SELECT * FROM shop.items
-- right: exit 0 each time, and the same rows on both servers.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY);
CREATE TABLE items (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
INSERT INTO orders VALUES (1), (2); INSERT INTO items VALUES (1, 1), (2, 1), (3, 2);
DELETE o, i FROM orders o LEFT JOIN items i ON i.order_id = o.id WHERE o.id = 1;
-- @run
