//! Today's table definitions hold at a past position only for tables that no DDL has redefined since.
//! This reads the binlog from that position to its end to find out which.

use binspool_mysql::binlog::{Event, Handler, Origin, kind};
use binspool_mysql::position::{EventBoundary, FIRST_EVENT, Fingerprint, Position, SourceCursor};
use binspool_mysql::schema::{Catalog, RedefinedNames};
use binspool_mysql::stream_error::StreamError;
use binspool_types::definition::Dialect;

use super::facts::ServerFacts;

pub(super) struct DdlScan {
    today: Catalog,
    pub redefined: RedefinedNames,
    dialect: Dialect,
    in_transaction: bool,
    /// How far the scan has come.
    pub cursor: SourceCursor,
    /// The server has restarted in this stretch, so the cursor may count a transaction that never committed.
    pub has_met_restart: bool,
    /// Read after the definitions, so all DDL that they reflect lies before it.
    end: Position,
}

impl DdlScan {
    pub fn new(today: Catalog, from: &SourceCursor, facts: &ServerFacts) -> Self {
        Self {
            today,
            redefined: RedefinedNames::default(),
            dialect: facts.dialect,
            in_transaction: false,
            cursor: from.clone(),
            has_met_restart: false,
            end: facts.end.clone(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.end
            .is_reached_at(&self.cursor.file, self.cursor.place.offset)
    }

    pub fn enter_file(&mut self, name: &str) {
        name.clone_into(&mut self.cursor.file);
        (self.cursor.place, self.cursor.file_created) = (EventBoundary::at(FIRST_EVENT), None);
    }

    /// The definitions that hold where the scan began.
    pub fn into_catalog(mut self) -> Catalog {
        self.today.forget(&self.redefined);
        self.today
    }
}

impl Handler for DdlScan {
    fn is_ready(&self) -> bool {
        !self.is_done()
    }

    fn admit(&mut self, origin: &Origin) -> Result<bool, StreamError> {
        let event_kind = origin.header.kind;
        let may_hold_ddl = matches!(
            event_kind,
            kind::QUERY | kind::QUERY_COMPRESSED | kind::TRANSACTION_PAYLOAD
        );
        Ok(
            origin.offset >= self.cursor.place.offset
                && (may_hold_ddl || kind::is_gtid(event_kind)),
        )
    }

    fn handle(&mut self, _: &Origin, event: Event<'_>) -> Result<(), StreamError> {
        match event {
            Event::File {
                name,
                version,
                follows_start,
                ..
            } => {
                self.dialect.version = version;
                if name != self.cursor.file {
                    self.has_met_restart |= follows_start;
                    self.enter_file(name);
                }
            }
            Event::Gtid { gtid, open, .. } => {
                self.in_transaction = open;
                match gtid {
                    Some(gtid) => self.cursor.add_transaction(gtid, None),
                    None => self.cursor.gtids_suffice = false,
                }
            }
            Event::Query(mut query) => {
                query.in_transaction = self.in_transaction;
                self.in_transaction |= query.sql == b"BEGIN";
                self.redefined.note(&query, self.dialect);
            }
            _ => {}
        }
        Ok(())
    }

    fn verified(&mut self, origin: &Origin, event: Fingerprint) -> Result<(), StreamError> {
        if origin.offset >= self.cursor.place.offset {
            self.cursor.place.pass(origin.offset, event);
        }
        Ok(())
    }
}
