-- server: mysql 8.0
-- target: same
-- same: SELECT * FROM shop.parts
-- right: exit 0 each time, and the same rows on both servers.
-- @run
CREATE DATABASE shop; USE shop; SET sql_mode = '';
CREATE TABLE parts (id INT PRIMARY KEY, size VARCHAR(9), mm INT AS (CAST(size AS SIGNED)) STORED);
INSERT INTO parts (id, size) VALUES (1, '12mm');
-- @run
