-- server: any
-- target: same
-- options: --snapshot
-- same: SELECT * FROM shop.nodes
-- same: SELECT * FROM shop.notes
-- right: a delete reaches every level of a table that refers to itself, also after its snapshot.
CREATE DATABASE shop; USE shop;
CREATE TABLE nodes (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES nodes (id) ON DELETE CASCADE);
CREATE TABLE notes (node INT, text TEXT, FOREIGN KEY (node) REFERENCES nodes (id) ON DELETE SET NULL);
INSERT INTO nodes VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, 4), (6, NULL), (7, 6), (8, 7); INSERT INTO notes VALUES (5, 'a'), (5, 'a'), (8, 'b');
-- @run
USE shop; DELETE FROM nodes WHERE id = 2; UPDATE notes SET text = 'c' WHERE node IS NULL LIMIT 1; INSERT INTO nodes VALUES (4, 8); DELETE FROM nodes WHERE id IN (7, 8);
-- @run
