-- server: mariadb
-- target: same
-- same: SELECT * FROM mon.readings
-- right: exit 0 each time, and the same rows on both servers.
-- @run
CREATE DATABASE mon; USE mon;
CREATE TABLE readings (id INT PRIMARY KEY, value INT) ENGINE=MEMORY; INSERT INTO readings VALUES (1, 10);
-- @run
