-- server: mysql 8.0
-- target: same
-- same: SELECT * FROM shop.orders
-- right: exit 0 each time, and the same rows on both servers. The query event carries the zone.
-- @run
CREATE DATABASE shop; USE shop; SET time_zone = '+08:00';
CREATE TABLE orders (id INT PRIMARY KEY, paid TIMESTAMP NULL); INSERT INTO orders VALUES (1, '2024-01-01 10:00:00');
ALTER TABLE orders MODIFY paid DATETIME, ADD seen DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6);
-- @run
