-- server: mariadb
-- target: same
-- same: SELECT * FROM shop.events
-- same: SELECT * FROM shop.staging
-- right: exit 0 within seconds, and the same rows on both servers.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE events (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN (20));
CREATE TABLE staging (id INT PRIMARY KEY);
INSERT INTO events VALUES (1), (11); INSERT INTO staging VALUES (2);
ALTER TABLE events EXCHANGE PARTITION low WITH TABLE staging;
-- @run
