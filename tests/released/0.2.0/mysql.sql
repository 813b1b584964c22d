CREATE DATABASE _binspool;
USE _binspool;
CREATE TABLE `checkpoints` (
  `name` varbinary(255) NOT NULL,
  `checkpoint` longblob NOT NULL,
  `ddl` varbinary(32) NOT NULL DEFAULT '',
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_uca1400_ai_ci;
INSERT INTO checkpoints VALUES ('released', '{"version":1,"writer":"a4e182f4-8133-ed60-e624-759977aa7c29","log":"ca2af26d-bf7c-93a6-73a7-f7296928dda0","epoch":0,"txn":4,"index":0,"open":null,"digest":6391845974793679960,"filters":4081825557,"source":{"server":"1","file":"binlog.000001","offset":1658,"gtids":"0-1-6"},"restart":{"server":"1","file":"binlog.000001","offset":1322,"gtids":"0-1-5"},"copied":1,"copying":[]}', '');
