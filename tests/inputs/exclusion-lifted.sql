-- server: mysql 8.0
-- target: same
-- options: --snapshot
-- same: SELECT * FROM shop.orders
-- right: a table that a sink has missed changes of is filled again.
CREATE DATABASE shop; CREATE TABLE shop.orders (id INT PRIMARY KEY); INSERT INTO shop.orders VALUES (1);
-- @run
-- @sink exclude=shop.orders
INSERT INTO shop.orders VALUES (2);
-- @run
-- @sink
INSERT INTO shop.orders VALUES (3);
-- @run
