-- server: mysql 8.0
-- target: same
-- options: --snapshot
-- same: SELECT * FROM shop.audit
-- right: all four rows, the two equal ones too.
CREATE DATABASE shop; CREATE TABLE shop.audit (what VARCHAR(9), n INT); INSERT INTO shop.audit VALUES ('a', 1), ('a', 1), ('b', NULL);
-- @run
INSERT INTO shop.audit VALUES ('c', 3);
-- @run
