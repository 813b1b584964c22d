-- server: mysql 8.0
-- target: same
-- options: --include shop.*
-- same: SELECT * FROM shop.orders
-- same: SELECT * FROM shop.items
-- right: exit 0 each time, and the same rows on both servers. The update cascades to items; its own parent is not captured, and must not be checked.
CREATE DATABASE crm; CREATE TABLE crm.people (id INT PRIMARY KEY); INSERT INTO crm.people VALUES (1), (2);
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY, buyer INT, FOREIGN KEY (buyer) REFERENCES crm.people (id));
CREATE TABLE items (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id) ON UPDATE CASCADE);
INSERT INTO orders VALUES (1, 1); INSERT INTO items VALUES (1, 1); UPDATE orders SET id = 2 WHERE id = 1;
-- @run
