-- Replaces the `mysql-cdc` source of a Flink job. binspool runs with:
--   --name shop --snapshot --sink 'kafka://kafka:9092?ssl-mode=disabled'
SET 'execution.checkpointing.interval' = '1s';

-- The options change. docs/recipes.md has the few column types that change too.
CREATE TABLE orders (
  id BIGINT,
  customer STRING,
  total DECIMAL(12, 2),
  placed TIMESTAMP(3),
  PRIMARY KEY (id) NOT ENFORCED
) WITH (
  'connector' = 'kafka',
  'topic' = 'shop.shop.orders',
  'properties.bootstrap.servers' = 'kafka:9092',
  'properties.isolation.level' = 'read_committed',
  'scan.startup.mode' = 'earliest-offset',
  'format' = 'debezium-json', 'debezium-json.timestamp-format.standard' = 'ISO-8601'
);

-- The rest of the job stays too. This one feeds Kudu.
CREATE TABLE kudu_orders (
  id BIGINT,
  customer STRING,
  total DECIMAL(12, 2),
  placed TIMESTAMP(3),
  PRIMARY KEY (id) NOT ENFORCED
) WITH (
  'connector' = 'kudu',
  'masters' = 'kudu:7051',
  'table-name' = 'orders',
  'sink.ignore-not-found' = 'true'
);

INSERT INTO kudu_orders SELECT * FROM orders;
