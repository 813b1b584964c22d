-- server: mysql 8.0
-- target: same
-- options: --exclude-column app.users.email
-- stops: app.users.email
-- right: after the data directory is lost, binspool stops and says that the pattern matches nothing.
-- @run
CREATE DATABASE app; CREATE TABLE app.users (id INT PRIMARY KEY, email VARCHAR(60));
ALTER TABLE app.users RENAME COLUMN email TO address; INSERT INTO app.users VALUES (1, 'one@private.example');
-- @run
-- @lose
INSERT INTO app.users VALUES (2, 'two@private.example');
-- @run
