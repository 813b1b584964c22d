-- server: any
-- target: same
-- options: --snapshot --include shop.*
-- same: SHOW TABLES FROM shop
-- same: SELECT * FROM shop.a
-- same: SELECT * FROM shop.c
-- right: tables keep their rows as they enter and leave the capture.
CREATE DATABASE shop; USE shop;
CREATE DATABASE attic; CREATE TABLE attic.a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY, s TEXT);
CREATE VIEW attic.v AS SELECT 1; INSERT INTO attic.a VALUES (1); INSERT INTO b VALUES (2, 'x');
-- @run
USE shop; RENAME TABLE attic.a TO a, b TO attic.b; INSERT INTO attic.b VALUES (3, 'y'); ALTER TABLE attic.b ADD n INT, RENAME TO shop.b; RENAME TABLE b TO c;
UPDATE c SET n = id; DELETE FROM a; INSERT INTO a VALUES (4);
-- @run
