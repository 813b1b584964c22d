-- server: mysql 8.0
-- target: same
-- options: --snapshot --exclude-column app.users.email
-- stops: unique key on email
-- right: the sink stops. Each row would replace the one before it through the target's unique key.
-- @target
CREATE DATABASE app; CREATE TABLE app.users (id INT PRIMARY KEY, email VARCHAR(60) NOT NULL DEFAULT '' UNIQUE, points INT);
-- @source
CREATE DATABASE app; CREATE TABLE app.users (id INT PRIMARY KEY, email VARCHAR(60) NOT NULL DEFAULT '' UNIQUE, points INT);
INSERT INTO app.users VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3);
-- @run
