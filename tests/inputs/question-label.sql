-- server: any
-- shows: {"id":1,"answer":"yes"}
-- right: exit 0 with the row, whose label is in no doubt.
CREATE DATABASE app; CREATE TABLE app.polls (id INT PRIMARY KEY, answer ENUM('yes', 'no', 'why?')) CHARSET utf8mb4;
-- @run
INSERT INTO app.polls VALUES (1, 'yes');
-- @run
