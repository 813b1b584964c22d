-- server: mysql 8.0
-- target: same
-- options: --exclude-column *.users.secret
-- same: SELECT id, login FROM app.users
-- right: exit 0, and the other columns are the same on both servers.
-- @run
CREATE DATABASE app; USE app;
CREATE TABLE users (id INT PRIMARY KEY, login VARCHAR(9), secret VARCHAR(60) NOT NULL); INSERT INTO users VALUES (1, 'ann', 'x');
-- @run
