CREATE DATABASE _binspool;
USE _binspool;
CREATE TABLE `checkpoints` (
  `name` varbinary(255) NOT NULL,
  `checkpoint` longblob NOT NULL,
  `ddl` varbinary(32) NOT NULL DEFAULT '',
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_uca1400_ai_ci;
INSERT INTO checkpoints VALUES ('released', '{"version":1,"writer":"e09af61b-4f21-aea2-a5ea-aa3482e2692a","log":"9c7fa81c-85ec-2608-c1d9-2e380acba229","epoch":0,"txn":6,"index":0,"open":null,"digest":18061294537624826048,"filters":4081825557,"source":{"server":"1","file":"binlog.000001","offset":1658,"gtids":"0-1-6"},"restart":{"server":"1","file":"binlog.000001","offset":1322,"gtids":"0-1-5"},"copied":1,"copying":[],"snapshot_done":4081825557}', '');
