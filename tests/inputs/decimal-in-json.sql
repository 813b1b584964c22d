-- server: mysql 8.0
-- target: same
-- options: --snapshot
-- same: SELECT id, doc, JSON_TYPE(doc->'$.big') FROM shop.payments
-- right: every digit arrives, by snapshot and by stream.
CREATE DATABASE shop; CREATE TABLE shop.payments (id INT PRIMARY KEY, doc JSON);
INSERT INTO shop.payments VALUES (1, JSON_OBJECT('fee', 0.30, 'big', 12345678901234567.89));
-- @run
INSERT INTO shop.payments SELECT 2, doc FROM shop.payments;
-- @run
