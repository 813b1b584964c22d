-- server: mysql-5.7
-- target: mysql-8.4
-- same: SELECT HEX(word) FROM dict.words
-- right: exit 0 each time, and the same rows on both servers. On 5.7 utf8mb4 means utf8mb4_general_ci.
-- @run
CREATE DATABASE dict; USE dict;
CREATE TABLE words (word VARCHAR(20) PRIMARY KEY) DEFAULT CHARSET=utf8mb4;
INSERT INTO words VALUES ('maße'), ('masse');
-- @run
