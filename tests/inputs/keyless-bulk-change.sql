-- server: mariadb
-- target: same
-- same: SELECT COUNT(*), SUM(seen) FROM web.hits
-- right: exit 0 within seconds, and the same rows on both servers.
-- @run
CREATE DATABASE web; USE web;
CREATE TABLE hits (page INT, seen INT); INSERT INTO hits SELECT seq, 0 FROM seq_1_to_50000; UPDATE hits SET seen = 1;
-- @run
