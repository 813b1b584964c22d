-- server: mysql 8.0
-- target: same
-- options: --snapshot
-- same: SELECT * FROM web.pages
-- right: exit 0 each time, and the same rows on both servers.
CREATE DATABASE web; USE web;
CREATE TABLE pages (url TEXT NOT NULL, hits INT, PRIMARY KEY (url(100))); INSERT INTO pages VALUES ('/a', 1), ('/b', 2);
-- @run
UPDATE web.pages SET hits = 5 WHERE url = '/a';
-- @run
