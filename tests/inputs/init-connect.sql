-- server: any
-- shows: {"id":1,"answer":"是"}
-- right: the label, whatever character set the server gives new sessions.
CREATE DATABASE app; CREATE TABLE app.polls (id INT PRIMARY KEY, answer ENUM('是', '否'));
SET GLOBAL init_connect = 'SET NAMES latin1';
-- @run
INSERT INTO app.polls VALUES (1, '是');
-- @run
