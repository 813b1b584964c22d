-- server: any
-- stops: rota.shifts
-- right: a stop. The row uses the label that the server has spoilt, and later DDL hides what became of it.
CREATE DATABASE rota; CREATE TABLE rota.shifts (id INT PRIMARY KEY, day ENUM('lundi', 'férié')) CHARSET latin1;
-- @run
ALTER TABLE rota.shifts CONVERT TO CHARACTER SET utf8mb4; INSERT INTO rota.shifts VALUES (1, 2);
DROP TABLE rota.shifts;
-- @run
