-- server: mysql 8.0
-- stops: binlog_row_image
-- right: a stop. The binlog has only the edit, so the column's new value is unknown.
CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY, doc JSON);
INSERT INTO shop.t VALUES (1, JSON_OBJECT('a', 1, 'pad', REPEAT('x', 200)));
-- @run
SET binlog_row_image = MINIMAL, binlog_row_value_options = PARTIAL_JSON;
UPDATE shop.t SET doc = JSON_SET(doc, '$.a', 2);
-- @run
