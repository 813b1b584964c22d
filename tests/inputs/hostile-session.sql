-- server: any
-- options: --snapshot
-- replay: shop.t body
-- right: exit 0 with both rows, whatever new sessions start with.
CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY, body VARCHAR(9), `order` ENUM('a', 'é'));
INSERT INTO shop.t VALUES (1, 'café', 'é');
SET GLOBAL init_connect = 'SET NAMES latin1, sql_mode = ''ANSI,NO_BACKSLASH_ESCAPES'', sql_quote_show_create = 0, max_join_size = 1, autocommit = 0, sql_select_limit = 0; START TRANSACTION WITH CONSISTENT SNAPSHOT';
-- @run
INSERT INTO shop.t VALUES (2, 'thé', 'a');
-- @run
