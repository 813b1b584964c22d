-- server: mariadb
-- target: same
-- same: SELECT * FROM shop.orders
-- right: exit 0 each time, and the same rows on both servers.
-- @run
CREATE DATABASE shop; USE shop;
CREATE SEQUENCE order_no; CREATE TABLE orders (id INT PRIMARY KEY DEFAULT NEXTVAL(order_no), total INT);
INSERT INTO orders (total) VALUES (10), (20);
-- @run
