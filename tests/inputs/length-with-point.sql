-- server: any
-- replay: shop.prices amount
-- right: exit 0, and the log has the rows under their names. The later DDL keeps SHOW CREATE TABLE from hiding the fault. The server reads DECIMAL(10.2) as DECIMAL(10,0).
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE prices (amount DECIMAL(10.2) PRIMARY KEY); INSERT INTO prices VALUES (12);
ALTER TABLE prices ADD note INT;
-- @run
