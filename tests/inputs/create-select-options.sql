-- server: mysql 8.0
-- target: same
-- same: SELECT * FROM shop.orders_copy
-- right: exit 0 each time, and the same rows on both servers.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (1), (2);
CREATE TABLE orders_copy ENGINE=InnoDB AS SELECT * FROM orders;
-- @run
