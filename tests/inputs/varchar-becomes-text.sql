-- server: mariadb
-- replay: shop.notes body
-- right: exit 0, and the log has the rows under their names. The later DDL keeps SHOW CREATE TABLE from hiding the fault. Outside strict mode MariaDB makes the column a TEXT.
-- @run
CREATE DATABASE shop CHARACTER SET latin1; USE shop; SET sql_mode = '';
CREATE TABLE notes (id INT PRIMARY KEY, body VARCHAR(65535)); INSERT INTO notes VALUES (1, 'café');
ALTER TABLE notes ADD n INT;
-- @run
