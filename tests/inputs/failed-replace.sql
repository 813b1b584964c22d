-- server: mariadb
-- target: same
-- same: SHOW TABLES FROM shop
-- same: SELECT * FROM shop.orders
-- right: exit 0 each time, and the same rows on both servers. The failed statement dropped `draft`, and is logged with its error code.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY); CREATE TABLE draft (id INT PRIMARY KEY);
DELIMITER //
BEGIN NOT ATOMIC
  DECLARE CONTINUE HANDLER FOR SQLEXCEPTION DO 0;
  CREATE OR REPLACE TABLE draft (id INT, KEY (misspelt));
END//
DELIMITER ;
INSERT INTO orders VALUES (1);
-- @run
