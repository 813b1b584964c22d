-- server: any
-- replay: shop.carts id
-- right: exit 0; the server's own DELETE FROM is a `t`, as its TRUNCATE is on 8.4 and MariaDB, so the log leaves only id 2.
-- @run
CREATE DATABASE shop; CREATE TABLE shop.carts (id INT PRIMARY KEY) ENGINE=MEMORY; INSERT INTO shop.carts VALUES (1);
-- @run
-- @restart
INSERT INTO shop.carts VALUES (2);
-- @run
