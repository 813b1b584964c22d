//! Compares a target with what the rules make of the model's tables.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::policy::{Place, Policy, Row, SOURCE_NAME};
use crate::model::contents::Database;
use crate::model::filler::SECRET;
use crate::reach::Path;
use crate::story::count;
use crate::targets::{Target, kafka, mysql, postgres, search};
use crate::verdict::{Invariant, Verdict};

type Places = BTreeMap<String, Place>;

/// `has_moved` says that some `to` has changed, so that a topic keeps its old records.
pub fn check(target: &Target, policy: &Policy, database: &Database, has_moved: bool) -> Verdict {
    let (prefix, path) = match target {
        Target::MySql(_) => (String::new(), Path::RuledMySqlEqual),
        Target::Postgres(_) => (String::new(), Path::RuledPostgresEqual),
        Target::Search(_) => (format!("{SOURCE_NAME}."), Path::RuledSearchEqual),
        _ => (format!("{SOURCE_NAME}."), Path::RuledKafkaEqual),
    };
    let mut wanted = policy.apply(database, &prefix);
    let (mut found, has_secret) = match target {
        Target::MySql(server) => tables(&server.borrow()),
        Target::Postgres(server) => postgres_tables(&server.borrow()),
        Target::Search(cluster) => indexes(&cluster.borrow(), &wanted),
        Target::Kafka(cluster) => topics(&cluster.borrow(), &wanted, has_moved),
        _ => unreachable!("the trial has no other targets"),
    };
    if has_secret {
        return Err(Invariant::Privacy.broken("a value that every rule withholds was sent"));
    }
    let names = BTreeSet::from_iter(wanted.keys().chain(found.keys()).cloned());
    for name in names {
        let [mut wanted, mut found] =
            [&mut wanted, &mut found].map(|it| it.remove(&name).unwrap_or_default());
        wanted.rows.sort();
        found.rows.sort();
        if found.rows != wanted.rows {
            let only_in = |one: &Place, other: &Place| {
                Vec::from_iter(
                    one.rows
                        .iter()
                        .filter(|it| !other.rows.contains(it))
                        .cloned(),
                )
            };
            return Err(Invariant::Delivery.broken(format!(
                "under rules, {name} has {} rows in place of {}. It lacks {:?}, and has {:?}",
                found.rows.len(),
                wanted.rows.len(),
                only_in(&wanted, &found),
                only_in(&found, &wanted)
            )));
        }
        if !found.rows.is_empty() && !found.columns.is_empty() && found.columns != wanted.columns {
            return Err(Invariant::Delivery.broken(format!(
                "under rules, {name} has the columns {:?} in place of {:?}",
                found.columns, wanted.columns
            )));
        }
        if wanted.sources.len() > 1 {
            count(Path::ShardsMerged);
        }
    }
    count(path);
    Ok(())
}

fn is_secret(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, SECRET.as_bytes()).is_some()
}

/// This and the next three also say whether any request has held a secret.
fn tables(server: &mysql::Server) -> (Places, bool) {
    let place = |table: &mysql::Table| {
        let names = || table.columns.iter().map(|it| it.name.clone());
        let row = |cells: &Vec<mysql::Cell>| {
            let texts = cells.iter().map(|it| it.as_deref());
            names()
                .zip(texts)
                .filter_map(|(name, cell)| Some((name, String::from_utf8_lossy(cell?).into())))
                .collect()
        };
        Place {
            columns: names().collect(),
            rows: table.rows.values().map(row).collect(),
            ..Place::default()
        }
    };
    let own = server.tables.iter().filter(|it| it.0[0] != "_binspool");
    let mut requests = server.journal.iter().flatten();
    (
        own.map(|(name, table)| (name.join("."), place(table)))
            .collect(),
        requests.any(|(_, it, _)| matches!(it, mysql::Request::Query(sql) if is_secret(sql))),
    )
}

fn postgres_tables(server: &postgres::Server) -> (Places, bool) {
    let place = |table: &postgres::Table| {
        let names = || table.columns.iter().map(|it| it.name.clone());
        let row = |cells: &Vec<postgres::Cell>| {
            names()
                .zip(cells)
                .filter_map(|(name, cell)| Some((name, cell.clone()?)))
                .collect()
        };
        Place {
            columns: names().collect(),
            rows: table.rows.iter().map(row).collect(),
            ..Place::default()
        }
    };
    let own = server
        .committed
        .tables
        .iter()
        .filter(|it| it.0.db != "_binspool");
    (
        own.map(|(name, table)| (name.to_string(), place(table)))
            .collect(),
        server.has_had_secret,
    )
}

fn row_of(object: &Value) -> Row {
    let fields = object.as_object().expect("a row is an object").iter();
    fields
        .filter_map(|(name, value)| match value {
            Value::Null => None,
            Value::String(text) => Some((name.clone(), text.clone())),
            other => Some((name.clone(), other.to_string())),
        })
        .collect()
}

fn indexes(cluster: &search::Cluster, wanted: &Places) -> (Places, bool) {
    let place = |(names, documents): (Vec<&str>, Vec<&str>)| {
        // An index that has replaced another has that one's name as an alias.
        let name = names.iter().find(|it| wanted.contains_key(**it));
        let row = |it: &&str| row_of(&it.parse().expect("a document is JSON"));
        let place = Place {
            rows: documents.iter().map(row).collect(),
            ..Place::default()
        };
        ((*name.unwrap_or(&names[0])).to_owned(), place)
    };
    let mut requests = cluster.journal.iter().flatten();
    (
        cluster.named_documents().map(place).collect(),
        requests.any(|(it, _)| is_secret(it.body.as_bytes())),
    )
}

/// The last value of each key. A table's records stay in a topic that its rule has left.
fn topics(cluster: &kafka::Cluster, wanted: &Places, has_moved: bool) -> (Places, bool) {
    let (mut last, mut places) = (BTreeMap::new(), Places::new());
    let records = cluster.committed.iter();
    for message in records.filter(|it| it.topic != kafka::CHECKPOINT_TOPIC && it.key.is_some()) {
        last.insert((&message.topic, &message.key), message);
    }
    for message in last.into_values() {
        let source = message.table.as_ref().unwrap_or(&message.topic);
        let is_current = wanted
            .get(&message.topic)
            .is_some_and(|it| it.sources.contains(source));
        if let Some(value) = message.value.as_ref().filter(|_| is_current || !has_moved) {
            let change: Value = serde_json::from_slice(value).expect("a record is JSON");
            let place = places.entry(message.topic.clone()).or_default();
            place.rows.push(row_of(&change["after"]));
        }
    }
    let has_secret = |it: &kafka::Message| it.key.iter().chain(&it.value).any(|it| is_secret(it));
    let mut requests = cluster.journal.iter().flatten();
    (
        places,
        requests.any(
            |(it, _)| matches!(it, kafka::Request::Produce(_, sent) if sent.iter().any(has_secret)),
        ),
    )
}
