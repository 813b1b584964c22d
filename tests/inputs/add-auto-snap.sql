-- server: mysql 8.0
-- target: same
-- options: --snapshot
-- same: SELECT * FROM shop.tags
-- right: exit 0 and the same rows.
CREATE DATABASE shop; USE shop;
CREATE TABLE tags (name VARCHAR(9) PRIMARY KEY); INSERT INTO tags VALUES ('apple'), ('Zoo');
-- @run
USE shop; ALTER TABLE tags ADD id INT AUTO_INCREMENT UNIQUE;
-- @run
