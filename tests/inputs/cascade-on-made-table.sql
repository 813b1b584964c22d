-- server: mysql 8.0
-- target: same
-- options: --snapshot
-- same: SELECT * FROM shop.items
-- same: SELECT COUNT(*) FROM shop.returns
-- same: SELECT index_name, column_name FROM information_schema.statistics WHERE table_schema='shop'
-- right: the target has the source's tables, the empty one too, with their indexes; the cascade removes item 1.
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY, placed DATE, KEY by_day (placed));
CREATE TABLE items (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
CREATE TABLE returns (id INT PRIMARY KEY);
INSERT INTO orders (id) VALUES (1), (2); INSERT INTO items VALUES (1, 1), (2, 2);
-- @run
DELETE FROM shop.orders WHERE id = 1;
-- @run
