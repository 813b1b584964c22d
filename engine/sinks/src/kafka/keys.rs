//! Keeps one row's records under one key. A key's bytes depend on the format and on its schema, and decide its
//! partition. With new bytes, a reader could get a row's old records, or their tombstone, after its new ones.

use std::collections::BTreeSet;

use binspool_formats::split_avro_preamble;
use binspool_types::error::Error;
use binspool_types::row::{TableLayout, TableName};

use super::topics::{KeyForm, TopicUser, Topics};
use super::transport::{PartitionReader, ScannedRecord};

#[derive(Default)]
pub struct KeyGuard {
    /// The tables with a [`KeyForm`] that this session has sent records of. A scan may not see those records yet.
    sent: BTreeSet<TableName>,
}

impl KeyGuard {
    /// Fails if the table's topic has its keys in another form, or is another source's. Returns the form to store.
    pub fn admit(
        &mut self,
        layout: &TableLayout,
        preamble: &[u8],
        topics: &Topics,
        reader: &mut dyn PartitionReader,
    ) -> Result<Option<KeyForm>, Error> {
        let table = &layout.name;
        let (stored, user) = (topics.key_form(table), topics.user(table));
        if layout.key.is_empty() {
            return Ok(stored.cloned());
        }
        let form = (!preamble.is_empty() || user.id.is_some()).then(|| KeyForm {
            columns: (layout.key.iter().filter_map(|&at| layout.columns.get(at)))
                .map(|it| it.name.clone())
                .collect(),
            preamble: crc32fast::hash(preamble),
        });
        let is_new_table = topics.get(table).is_some_and(|it| it.is_dropped);
        let is_settled = match (stored, &form) {
            // No reader takes a key of other columns for one of a table that is gone.
            (Some(old), Some(new)) => {
                old.preamble == new.preamble || is_new_table && old.columns != new.columns
            }
            (old, new) => old.is_none() && new.is_none(),
        };
        let is_alike = is_new_table
            || (topics.last_key_format(table))
                .is_none_or(|old| old.writes_alike(topics.key_format, layout));
        if !(is_settled && is_alike)
            && let Some(topic) = Some(topics.name(table)).filter(|it| topics.existing.contains(it))
        {
            if self.sent.contains(table) {
                return Err(other_form(table, &topic));
            }
            look(
                reader,
                &topic,
                &user,
                stored.is_none() && is_alike,
                |record| match record {
                    Found::Key(key) if is_alike && has_preamble(key, preamble) => Ok(()),
                    Found::Key(_) => Err(other_form(table, &topic)),
                    Found::Stranger(other) => Err(Error::needs_person(
                        format!(
                            "the topic {topic} holds the rows of {other:.300}, so {table} cannot have it"
                        ),
                        "Put {name} and {db} into the topic's template",
                    )),
                },
            )?;
        }
        if form.is_some() && !self.sent.contains(table) {
            self.sent.insert(table.clone());
        }
        Ok(form)
    }
}

enum Found<'a> {
    Key(&'a [u8]),
    /// What the record's header calls its table.
    Stranger(String),
}

/// Judges the first record that tells how the table's keys were written, if there is one.
fn look(
    reader: &mut dyn PartitionReader,
    topic: &str,
    user: &TopicUser,
    is_new: bool,
    judge: impl Fn(Found<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut verdict = None;
    let scan = reader.scan(topic, "", &mut |record: ScannedRecord<'_>| {
        verdict = match (record.key, record.table) {
            (Some(key), _) if user.has(&record) => Some(judge(Found::Key(key))),
            (_, Some(other)) if !user.is_shared && !user.has(&record) => Some(judge(
                Found::Stranger(String::from_utf8_lossy(other).into()),
            )),
            // From here on the topic is binspool's, which would know of the table.
            (_, Some(_)) if user.is_shared && is_new => Some(Ok(())),
            _ => return Ok(()),
        };
        Err(Error::transient("the scan has its answer", "Go on"))
    });
    verdict.unwrap_or(scan)
}

fn has_preamble(key: &[u8], preamble: &[u8]) -> bool {
    match preamble {
        [] => {
            split_avro_preamble(key).is_none() && !key.starts_with(br#"{"schema":{"type":"struct""#)
        }
        _ => key.starts_with(preamble),
    }
}

fn other_form(table: &TableName, topic: &str) -> Error {
    Error::needs_person(
        format!(
            "the keys of {table} have another schema, schema id or format than those in the topic {topic}, so a row's new records would not replace its old ones"
        ),
        "Once its readers have caught up, delete that topic, or give the sink another topic template. The table is then copied again",
    )
}
