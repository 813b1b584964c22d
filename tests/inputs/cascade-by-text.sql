-- server: any
-- target: same
-- same: SELECT * FROM shop.lands
-- same: SELECT * FROM shop.towns
-- same: SELECT * FROM shop.streets
-- right: children that differ from their parent in case follow it, also through REPLACE.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE lands (code VARCHAR(9), n INT, PRIMARY KEY (code, n));
CREATE TABLE towns (code VARCHAR(9), n INT, id INT, seen TIMESTAMP NOT NULL DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP, PRIMARY KEY (code, n, id),
  FOREIGN KEY (code, n) REFERENCES lands (code, n) ON UPDATE CASCADE ON DELETE CASCADE);
CREATE TABLE streets (id INT PRIMARY KEY, code VARCHAR(9), n INT, town INT, FOREIGN KEY (code, n, town) REFERENCES towns (code, n, id) ON UPDATE CASCADE ON DELETE SET NULL);
INSERT INTO lands VALUES ('de', 1), ('fr', 1), ('it', 1); INSERT INTO towns (code, n, id) VALUES ('DE', 1, 1), ('fr', 1, 2), ('it', 1, 3);
INSERT INTO streets VALUES (1, 'De', 1, 1), (2, 'FR', 1, 2), (3, 'it', 1, 3);
UPDATE lands SET n = 2 WHERE code = 'de'; UPDATE lands SET code = 'IT' WHERE code = 'it'; REPLACE INTO lands VALUES ('fr', 1);
SET foreign_key_checks = 0; DELETE FROM lands WHERE code = 'it';
-- @run
