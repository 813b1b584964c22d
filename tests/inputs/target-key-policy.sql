-- server: mysql 8.0
-- target: same
-- target-flags: --sql-generate-invisible-primary-key
-- same: SELECT * FROM shop.orders
-- right: exit 0 each time, and the same rows on both servers. The target invents keys, as some managed servers do; the source's session did not.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT NOT NULL, total INT); INSERT INTO orders VALUES (1, 10);
ALTER TABLE orders ADD PRIMARY KEY (id); INSERT INTO orders VALUES (2, 20);
-- @run
