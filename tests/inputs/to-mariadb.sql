-- server: mysql 8.0
-- target: mariadb-11.8
-- same: SELECT * FROM shop.orders
-- right: exit 0 and the same rows.
-- @run
CREATE DATABASE shop; USE shop;
CREATE TABLE orders (id INT PRIMARY KEY, note VARCHAR(9)) DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci; INSERT INTO orders VALUES (1, 'x');
-- @run
