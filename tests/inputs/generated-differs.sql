-- server: mysql 8.0
-- target: same
-- same: SELECT * FROM shop.orders
-- right: the same day on both servers. The log has the source's value.
-- @run
CREATE DATABASE shop; USE shop; SET time_zone = '+08:00';
CREATE TABLE orders (id INT PRIMARY KEY, paid TIMESTAMP NULL, day DATE AS (DATE(paid)) STORED);
INSERT INTO orders (id, paid) VALUES (1, '2024-01-02 03:00:00');
-- @run
