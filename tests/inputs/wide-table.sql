-- server: mariadb
-- target: same
-- options: --snapshot
-- same: SELECT * FROM crm.contacts
-- right: exit 0, and the same rows on both servers. The table was made with innodb_strict_mode off, and its rows fit.
CREATE DATABASE crm; USE crm; SET innodb_strict_mode = OFF;
SET @columns = (SELECT GROUP_CONCAT('c', seq, ' VARCHAR(50)') FROM seq_1_to_50);
EXECUTE IMMEDIATE CONCAT('CREATE TABLE contacts (id INT PRIMARY KEY, ', @columns, ') CHARSET utf8mb4');
INSERT INTO contacts (id, c1) VALUES (1, 'x');
-- @run
