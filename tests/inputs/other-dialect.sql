-- server: mariadb
-- target: mysql-8.4
-- same: SELECT * FROM shop.orders
-- right: exit 0 each time, and the same rows on both servers. The ALTER has words that only MariaDB knows.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (1);
ALTER TABLE orders ADD COLUMN IF NOT EXISTS note VARCHAR(9); INSERT INTO orders VALUES (2, 'x');
-- @run
