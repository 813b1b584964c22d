-- server: any
-- target: same
-- same: SELECT n, HEX(s), f, HEX(b), doc, e, ST_AsText(p), at, bits + 0 FROM shop.t
-- right: many changes of a table without a key tell all types of value apart.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE t (n INT, s VARCHAR(9), f FLOAT, b BLOB, doc JSON, e ENUM('', 'a'), p POINT, at TIMESTAMP(6) NULL, bits BIT(64));
INSERT INTO t VALUES (1, 'a', 1.0000001, '', '{"a": 1.5}', '', POINT(1, 2), '2024-01-01 00:00:00.000001', ~0), (1, 'A', 1.0000002, NULL, 'null', 'a', NULL, NULL, 0), (1, 'a ', NULL, 0x00, NULL, NULL, NULL, NULL, NULL);
INSERT INTO t SELECT * FROM t; INSERT INTO t SELECT * FROM t; INSERT INTO t SELECT * FROM t; 
INSERT INTO t SELECT * FROM t; INSERT INTO t SELECT * FROM t; INSERT INTO t SELECT * FROM t; INSERT INTO t SELECT * FROM t; 
UPDATE t SET n = 2 LIMIT 200; UPDATE t SET n = n + 1 LIMIT 301; DELETE FROM t WHERE n = 3 LIMIT 100;
-- @run
