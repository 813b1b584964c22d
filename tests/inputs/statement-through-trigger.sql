-- server: any
-- options: --include shop.t
-- stops: as a statement
-- right: a stop. The statement names no captured table, but its trigger changes one.
-- @run
CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE inbox (id INT);
CREATE TRIGGER pass_on AFTER INSERT ON inbox FOR EACH ROW INSERT INTO t VALUES (NEW.id);
SET binlog_format = STATEMENT; INSERT INTO inbox VALUES (1);
-- @run
