//! The sinks, against real targets.

mod avro;
mod connect;
mod diff;
mod diff_load;
mod differential;
mod eager;
mod endpoint;
#[expect(dead_code, reason = "the tests of faults use the rest")]
#[path = "../faults/support.rs"]
mod faults_support;
mod file;
mod fills;
mod flink;
mod gateway;
mod histories;
mod http;
mod iceberg;
mod kafka;
mod kafka_settings;
mod kafka_topics;
mod lost;
mod mysql;
mod mysql_bulk;
mod mysql_cost;
mod mysql_ddl;
mod mysql_dialects;
mod nifi;
mod postgres;
#[expect(dead_code, reason = "the tests of faults use the rest")]
#[path = "../faults/proxy.rs"]
mod proxy;
mod released;
mod rules;
mod search;
mod search_indexes;
mod skip;
mod soak;
mod standby;
mod support;
