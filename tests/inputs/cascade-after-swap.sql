-- server: any
-- target: same
-- options: --snapshot --exclude shop._*
-- same: SELECT * FROM shop.orders
-- same: SELECT * FROM shop.items
-- right: the foreign keys follow the swap, as pt-online-schema-change rebuilds them.
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY);
CREATE TABLE items (id INT PRIMARY KEY, o INT, CONSTRAINT up FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE);
INSERT INTO orders VALUES (1), (2); INSERT INTO items VALUES (1, 1), (2, 2);
-- @run
USE shop; CREATE TABLE _orders_new LIKE orders; ALTER TABLE _orders_new ADD n INT; INSERT INTO _orders_new (id) SELECT id FROM orders;
RENAME TABLE orders TO _orders_old, _orders_new TO orders;
ALTER TABLE items DROP FOREIGN KEY up, ADD CONSTRAINT _up FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE; DROP TABLE _orders_old;
DELETE FROM orders WHERE id = 1;
-- @run
DELETE FROM shop.orders; INSERT INTO shop.orders VALUES (3, 3); INSERT INTO shop.items VALUES (1, 3);
-- @run
