-- server: any
-- shows: {"id":1,"day":"lundi"}
-- right: exit 0 with the row, whose label is ASCII and has not changed. The server itself spoils the other label, which no row uses.
CREATE DATABASE rota; CREATE TABLE rota.shifts (id INT PRIMARY KEY, day ENUM('lundi', 'férié')) CHARSET latin1;
-- @run
ALTER TABLE rota.shifts CONVERT TO CHARACTER SET utf8mb4; INSERT INTO rota.shifts VALUES (1, 'lundi');
-- @run
