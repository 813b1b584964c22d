-- server: any
-- options: --exclude-column shop.users.password
-- shows: {"id":1,"twice":2}
-- absent: UNTER-2
-- right: a generated column is excluded with the columns that it is computed from, at any remove.
CREATE DATABASE shop;
CREATE TABLE shop.users (id INT PRIMARY KEY, password VARCHAR(20), loud VARCHAR(20) AS (UPPER(password)) STORED,
  tail VARCHAR(20) AS (SUBSTRING(loud, 2)) VIRTUAL, twice INT AS (id * 2) STORED);
-- @run
INSERT INTO shop.users (id, password) VALUES (1, 'hunter-2');
-- @run
