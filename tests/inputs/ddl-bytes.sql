-- server: mysql 8.0
-- target: same
-- same: SELECT id, HEX(mark) FROM shop.orders
-- right: exit 0 each time, and the same rows on both servers. The default is C3A9.
-- @run
CREATE DATABASE shop; USE shop; SET NAMES latin1;
CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (1);
ALTER TABLE orders ADD mark VARBINARY(9) NOT NULL DEFAULT 'é';
-- @run
