-- server: mariadb 10.6
-- replay: chat.lines body
-- right: exit 0, and the log has the rows under their names. The later DDL keeps SHOW CREATE TABLE from hiding the fault. With old_mode='' the name utf8 means utf8mb4.
-- @run
CREATE DATABASE chat; USE chat; SET old_mode = '';
CREATE TABLE `lines` (id INT PRIMARY KEY, body VARCHAR(9)) CHARSET utf8; INSERT INTO `lines` VALUES (1, '🙂');
ALTER TABLE `lines` ADD n INT;
-- @run
