-- server: any
-- target: same
-- same: SELECT * FROM shop.users
-- same: SELECT * FROM shop.posts
-- right: the binlog lacks the old value that the children refer to.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE users (id INT PRIMARY KEY, login VARCHAR(9) UNIQUE);
CREATE TABLE posts (id INT PRIMARY KEY, login VARCHAR(9), FOREIGN KEY (login) REFERENCES users (login) ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO users VALUES (1, 'ann'), (2, 'bo'); INSERT INTO posts VALUES (1, 'ann'), (2, 'bo');
SET binlog_row_image = MINIMAL; UPDATE users SET login = 'anna' WHERE id = 1; DELETE FROM users WHERE id = 2;
-- @run
