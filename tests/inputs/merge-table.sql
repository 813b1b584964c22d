-- server: mysql
-- options: --snapshot --include logs.jan
-- replay: logs.jan id
-- right: the log leaves id 2.
CREATE DATABASE logs; USE logs;
CREATE TABLE jan (id INT PRIMARY KEY) ENGINE=MyISAM; INSERT INTO jan VALUES (1);
CREATE TABLE whole (id INT PRIMARY KEY) ENGINE=MERGE UNION=(jan) INSERT_METHOD=LAST;
-- @run
INSERT INTO logs.whole VALUES (2); DELETE FROM logs.whole WHERE id = 1;
-- @run
