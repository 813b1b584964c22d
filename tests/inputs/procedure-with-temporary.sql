-- server: any
-- replay: shop.orders total
-- right: exit 0, and the log has the rows under their names. The later DDL keeps SHOW CREATE TABLE from hiding the fault.
CREATE DATABASE shop; USE shop; CREATE TABLE orders (id INT PRIMARY KEY);
-- @run
USE shop;
DELIMITER //
CREATE PROCEDURE migrate() BEGIN
  CREATE TEMPORARY TABLE work (id INT, total INT); INSERT INTO work VALUES (1, 10);
  ALTER TABLE orders ADD total INT;
  INSERT INTO orders SELECT * FROM work;
  ALTER TABLE orders MODIFY total BIGINT NOT NULL;
END//
DELIMITER ;
CALL migrate();
-- @run
