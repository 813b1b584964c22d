-- server: mysql 8.0
-- flags: --innodb-file-per-table
-- target: same
-- same: SELECT * FROM shop.orders
-- right: exit 0 each time, and the same rows on both servers. The tablespace is made after capture begins, but never reaches the target.
-- @run
CREATE TABLESPACE cold ADD DATAFILE 'cold.ibd'; CREATE DATABASE shop;
CREATE TABLE shop.orders (id INT PRIMARY KEY) TABLESPACE `cold`; INSERT INTO shop.orders VALUES (1);
-- @run
