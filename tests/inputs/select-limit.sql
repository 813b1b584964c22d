-- server: any
-- replay: shop.t id
-- right: exit 0 with the row.
CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY);
SET GLOBAL sql_select_limit = 2;
-- @run
INSERT INTO shop.t VALUES (1);
-- @run
