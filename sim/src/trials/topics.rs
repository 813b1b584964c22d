//! Two tables go to Kafka with schemas, in one topic or in two, through lost requests and restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{DriverStep, SinkDriver};
use binspool_formats::{EncoderOptions, Format, split_avro_preamble};
use binspool_log::storage::{Effects, RecordKind};
use binspool_sinks::kafka::KafkaSink;
use binspool_types::change::{SchemaChange, StatementKind, TableChange};
use binspool_types::definition::{Column, ColumnKind, DefaultValue, Literal, PackedTable, Table};
use binspool_types::error::{Error, Severity};
use binspool_types::row::TableName;

use super::ledger;
use super::small_log::SmallLog;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::count;
use crate::targets::kafka::{CHECKPOINT_TOPIC, Cluster};
use crate::targets::registry::Registry;
use crate::targets::{Route, Shared};
use crate::verdict::{Invariant, Verdict};

/// What a table's records should show.
#[derive(Debug, Default, PartialEq, Eq)]
struct Expected {
    /// The default in each row's schema.
    defaults: Vec<Option<u64>>,
    live_keys: usize,
}

pub fn check(rng: &mut Rng) -> Verdict {
    let (mut log, mut expected) = (SmallLog::new(rng), BTreeMap::<String, Expected>::new());
    let mut defaults = BTreeMap::new();
    for step in 0..rng.range(4..=24) {
        let db = if step == 0 {
            "a"
        } else {
            rng.pick(&["a", "b"])
        };
        log.begin();
        match rng.below(4).min(step) {
            1 => {
                log.state(StatementKind::Truncate, db);
                expected.entry(db.into()).and_modify(|it| it.live_keys = 0);
            }
            2 => {
                defaults.insert(db, step);
                let sql = format!("ALTER TABLE {db}.t ALTER id SET DEFAULT {step}");
                log.state_with(StatementKind::AlterTable, db, &sql, new_default(db, step));
            }
            _ => {
                let record = log.head(db);
                log.put_rows(RecordKind::Rows, &record, &[0, step as u8, 0, 0, 0]);
                let table = expected.entry(db.into()).or_default();
                table.defaults.push(defaults.get(db).copied());
                table.live_keys += 1;
            }
        }
        log.commit(Effects::default());
    }
    log.flush();

    let mut format = EncoderOptions {
        format: rng.pick(&[Format::Debezium, Format::Avro]),
        keyed: true,
        schemas: true,
        topic: rng
            .pick(&["all", "{db}-{table}"])
            .parse()
            .expect("it is a template"),
        ..EncoderOptions::default()
    };
    let (cluster, registry) = (Shared::default(), Shared::default());
    let stop = deliver(&mut log, &format, &cluster, &registry, rng);
    let found = found(&cluster.borrow(), &registry.borrow());
    if stop.is_err() || found != expected {
        return Err(Invariant::Delivery.broken(format!(
            "with schemas, a sink ends with {stop:?} and {found:?}, not {expected:?}"
        )));
    }

    // The same rows would now get other keys.
    log.begin();
    log.insert("a");
    log.commit(Effects::default());
    log.flush();
    (format.format, format.schemas) = (Format::Debezium, false);
    count(Path::KeyFormKept);
    match deliver(&mut log, &format, &cluster, &registry, rng) {
        Err(error) if error.cause.contains("another schema") => Ok(()),
        other => Err(Invariant::Refusal.broken(format!(
            "at keys of another form, a sink ends with {other:?}"
        ))),
    }
}

fn new_default(db: &str, default: u64) -> SchemaChange {
    let id = Column {
        not_null: true,
        default: Some(DefaultValue::Literal(Literal::Number(default.to_string()))),
        ..Column::new("id", ColumnKind::Int)
    };
    let change = TableChange {
        old_name: Some(TableName::new(db, "t")),
        new_name: Some(TableName::new(db, "t")),
        after: Some(PackedTable::new(Table {
            columns: vec![id],
            ..Table::default()
        })),
        ..TableChange::default()
    };
    SchemaChange {
        tables: vec![change],
        ..SchemaChange::default()
    }
}

/// Starts one process after another, until one catches up or stops.
pub(super) fn deliver(
    log: &mut SmallLog,
    format: &EncoderOptions,
    cluster: &Shared<Cluster>,
    registry: &Shared<Registry>,
    rng: &mut Rng,
) -> Result<(), Error> {
    for process in 0..=u8::MAX {
        let route = Route::new(rng.fork(), 20 + 4 * u64::from(process), false);
        let registry = (format.format == Format::Avro).then(|| Rc::new(route.to(registry)) as _);
        let mut sink =
            KafkaSink::new(Box::new(route.to(cluster)), format.clone()).with_registry(registry);
        let mut driver = SinkDriver::new(ledger::config(Some("topics")));
        driver.finish();
        let mut turns =
            (0..1000).map(|_| driver.turn(Duration::ZERO, &mut log.directory, &mut sink));
        match turns.find(|step| *step != Ok(DriverStep::Worked)) {
            Some(Ok(DriverStep::Idle(_))) => return Ok(()),
            Some(Err(error)) if error.severity != Severity::Transient => return Err(error),
            _ => {}
        }
    }
    Err(Error::transient(
        "no process catches up",
        "Look at the trial",
    ))
}

fn found(cluster: &Cluster, registry: &Registry) -> BTreeMap<String, Expected> {
    let (mut tables, mut live) = (BTreeMap::<String, Expected>::new(), BTreeSet::new());
    for message in cluster
        .committed
        .iter()
        .filter(|it| it.topic != CHECKPOINT_TOPIC)
    {
        let Some(db) = message.table.as_deref().and_then(|it| it.split('.').nth(1)) else {
            continue;
        };
        let (table, key) = (
            tables.entry(db.into()).or_default(),
            (&message.topic, &message.key),
        );
        let Some(value) = &message.value else {
            table.live_keys -= usize::from(live.remove(&key) && table.live_keys > 0);
            continue;
        };
        table.live_keys += usize::from(live.insert(key));
        let schema = match split_avro_preamble(value) {
            Some((id, _)) => registry.0[id as usize].replace('\\', ""),
            None => String::from_utf8_lossy(value).into_owned(),
        };
        let mut defaults = schema.split("\"default\":").skip(1);
        table
            .defaults
            .push(defaults.find_map(|it| it.split([',', '}']).next()?.parse().ok()));
    }
    tables
}
