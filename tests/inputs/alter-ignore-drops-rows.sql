-- server: mariadb
-- options: --snapshot
-- replay: shop.users id
-- right: the log leaves ids 1 and 3.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE users (id INT PRIMARY KEY, mail VARCHAR(9)); INSERT INTO users VALUES (1, 'a'), (2, 'a'), (3, 'b');
ALTER IGNORE TABLE users ADD UNIQUE (mail);
-- @run
