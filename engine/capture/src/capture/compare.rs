//! Fetches the log's last transaction from a server that the log is to go on from by GTIDs.
//! A server that has lost its last commits gives their GTIDs to others, and its replicas follow it.

use std::collections::BTreeMap;

use binspool_mysql::binlog::table_map::MapParts;
use binspool_mysql::binlog::{Event, Handler, Origin, RowsSigner, kind};
use binspool_mysql::position::{Fingerprint, Position, SignedTransaction};
use binspool_mysql::signature::Signature;
use binspool_mysql::stream_error::StreamError;
use binspool_types::gtid::{Gtid, GtidSet};
use binspool_types::server::ServerVersion;

use super::facts::ServerFacts;
use super::history::diverged;

/// No statement maps this many tables of one name.
const MAX_MAPS: usize = 16;

pub(super) struct Comparison {
    last: SignedTransaction,
    compares_time: bool,
    end: Position,
    file: String,
    version: ServerVersion,
    /// `None` until the transaction starts.
    inside: Option<ComparedTransaction>,
    is_done: bool,
}

#[derive(Default)]
struct ComparedTransaction {
    is_open: bool,
    has_changes: bool,
    /// An event like the signed one had other rows, so a later one whose rows cannot be compared proves nothing.
    has_other_rows: bool,
    /// The maps of the tables that may be the signed one, by table id.
    maps: BTreeMap<u64, Vec<u8>>,
    signer: Option<RowsSigner>,
}

impl Comparison {
    /// Also gives the GTIDs to dump after. `None` if the server's binlog no longer has the transaction.
    pub fn new(last: &SignedTransaction, facts: &ServerFacts) -> Option<(Self, GtidSet)> {
        if facts.purged.contains(&last.gtid) || !facts.executed.contains(&last.gtid) {
            return None;
        }
        let mut others = facts.ever_executed();
        match (&last.gtid, last.previous.clone()) {
            (
                &Gtid::MariaDb {
                    domain, sequence, ..
                },
                mut previous,
            ) => {
                // A Galera node's own writes may have run ahead of the cluster's numbers.
                if let Some(Gtid::MariaDb {
                    sequence: earlier, ..
                }) = &mut previous
                {
                    *earlier = sequence.saturating_sub(1).min(*earlier);
                }
                let previous = previous.filter(|it| it.number() > 0);
                let oldest = facts.purged.latest_in(domain).map_or(0, |it| it.number());
                let is_unknown = previous
                    .as_ref()
                    .is_some_and(|it| !facts.has_from_writer_of(it));
                if is_unknown || oldest > previous.as_ref().map_or(0, Gtid::number) {
                    return None;
                }
                others.set_domain(domain, previous);
            }
            (gtid, _) => {
                let mut one = GtidSet::default();
                one.insert(gtid);
                others = others.without(&one);
            }
        }
        let comparison = Self {
            last: last.clone(),
            compares_time: facts.keeps_origin_time,
            end: facts.end.clone(),
            file: String::new(),
            version: facts.dialect.version,
            inside: None,
            is_done: false,
        };
        Some((comparison, others))
    }

    /// Nothing shows that the server's history differs from the log's.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// A replica's filters, or a skipped transaction, leave an empty one, which proves nothing.
    fn conclude(&mut self) -> Result<(), StreamError> {
        if self
            .inside
            .as_ref()
            .is_some_and(|inside| inside.has_changes)
        {
            return Err(self.mismatch());
        }
        self.is_done = true;
        Ok(())
    }

    fn mismatch(&self) -> StreamError {
        diverged(&format!(
            "its transaction {} is not the one that the log has under that GTID",
            self.last.gtid
        ))
        .into()
    }

    fn seek(&mut self, origin: &Origin, gtid: &Gtid, is_open: bool) -> Result<(), StreamError> {
        let wanted = &self.last.gtid;
        if gtid == wanted {
            self.inside = Some(ComparedTransaction {
                is_open,
                ..ComparedTransaction::default()
            });
        } else if gtid.domain().is_some()
            && gtid.domain() == wanted.domain()
            && gtid.number() >= wanted.number()
        {
            // MariaDB logs nothing for a transaction that a replica's filters have emptied.
            if gtid.number() - wanted.number() != 1 {
                return Err(self.mismatch());
            }
            self.is_done = true;
        } else {
            self.is_done = self.end.is_reached_at(&self.file, origin.offset);
        }
        Ok(())
    }
}

impl Handler for Comparison {
    fn is_ready(&self) -> bool {
        !self.is_done
    }

    fn admit(&mut self, origin: &Origin) -> Result<bool, StreamError> {
        let event_kind = origin.header.kind;
        Ok(self.inside.is_some()
            || kind::is_between_transactions(event_kind)
            || kind::is_gtid(event_kind))
    }

    fn handle(&mut self, origin: &Origin, event: Event<'_>) -> Result<(), StreamError> {
        let (ours, time) = (self.last.signature, origin.header.timestamp);
        let Some(inside) = self.inside.as_mut().filter(|_| !self.is_done) else {
            match event {
                _ if self.is_done => {}
                Event::File { name, version, .. } => {
                    (self.file, self.version) = (name.to_owned(), version)
                }
                Event::Gtid {
                    gtid: Some(gtid),
                    open,
                    ..
                } => self.seek(origin, &gtid, open)?,
                Event::Heartbeat { offset } => {
                    self.is_done = self.end.is_reached_by_heartbeat(&self.file, offset)
                }
                _ => {}
            }
            return Ok(());
        };
        let mut theirs = None;
        match event {
            Event::Gtid { .. } | Event::Heartbeat { .. } => return self.conclude(),
            // The server crashed before it committed this one, and gave the GTID to a later one.
            Event::File { name, version, .. } if inside.is_open => {
                (self.file, self.version, self.inside) = (name.to_owned(), version, None);
            }
            Event::Xid(_) | Event::XaPrepare { .. } => inside.is_open = false,
            Event::Query(query) if matches!(query.sql, b"COMMIT" | b"ROLLBACK") => {
                inside.is_open = false
            }
            Event::Query(query) if query.sql == b"BEGIN" || query.sql.starts_with(b"XA START") => {
                inside.is_open = true
            }
            Event::Query(_) if !inside.is_open || ours.is_of_statement() => {
                (inside.has_changes, theirs) = (true, Some(Signature::of_statement(time)))
            }
            Event::TableMap(body) => {
                let map = MapParts::parse(body)?;
                if ours.may_be_of(map.table) && inside.maps.len() < MAX_MAPS {
                    inside.maps.insert(map.table_id, body.to_vec());
                }
            }
            Event::RowsStart(start) => {
                inside.has_changes |= start.column_count > 0;
                let map = inside
                    .maps
                    .get(&start.table_id)
                    .map(|body| MapParts::parse(body))
                    .transpose()?;
                inside.signer = map.map(|map| {
                    RowsSigner::new(time, map.table, Some(map.columns), &start, self.version)
                });
                if start.ends_statement {
                    inside.maps.clear();
                }
            }
            Event::RowsData(bytes) => {
                inside
                    .signer
                    .iter_mut()
                    .for_each(|signer| signer.push(bytes));
                theirs = inside
                    .signer
                    .take_if(|signer| signer.is_complete())
                    .map(|signer| signer.signature());
            }
            Event::RowsEnd => theirs = inside.signer.take().map(|signer| signer.signature()),
            _ => {}
        }
        let Some((theirs, inside)) = theirs.zip(self.inside.as_mut()) else {
            return Ok(());
        };
        let is_match = ours.matches(&theirs, self.compares_time);
        if ours.compares_rows_with(&theirs) {
            (self.is_done, inside.has_other_rows) = (is_match, true);
        } else {
            self.is_done = is_match && !inside.has_other_rows;
        }
        Ok(())
    }

    fn verified(&mut self, _: &Origin, _: Fingerprint) -> Result<(), StreamError> {
        Ok(())
    }
}
