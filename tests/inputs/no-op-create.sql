-- server: mysql 8.0
-- target: same
-- same: SELECT * FROM shop.jobs
-- right: exit 0 each time, and the same rows on both servers. The second CREATE did nothing on the source.
CREATE DATABASE shop; USE shop;
CREATE TABLE jobs (id INT PRIMARY KEY); ALTER TABLE jobs ADD tries INT;
-- @run
USE shop;
CREATE TABLE IF NOT EXISTS jobs (id INT PRIMARY KEY); INSERT INTO jobs VALUES (1, 0);
-- @run
