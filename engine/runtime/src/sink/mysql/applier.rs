//! Applies changes in transactions that end with the checkpoint. While the target runs one packet of
//! statements, the next is made.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use binspool_delivery::sql::{Batch, Mode, Place, Sent, event_setup};
use binspool_delivery::{Checkpoint, Manner, Target};
use binspool_log::read::{Changes, Subject};
use binspool_types::change::RenderError;
use binspool_types::error::Error;
use binspool_types::row::TableLayout;
use binspool_types::server::{Flavor, ServerError};

use super::Settings;
use super::catalog::Catalog;
use super::session::{Session, is_passing, refusal};
use super::statements::Runner;
use super::store::{DATABASE, Store};

const PACKET_SIZE: usize = 192 << 10;
const DUPLICATE_KEY: u16 = 1062;
const MEND_DRIFT: &str = "Mend that row there. Or add on-drift=overwrite to the sink, and have the table copied with `binspool resnapshot`";

pub struct Applier {
    settings: Arc<Settings>,
    store: Store,
    /// Between `connect` and `take_over`.
    visitor: Option<Session>,
    link: Option<Link>,
    suspects: Option<RangeInclusive<Place>>,
    /// Cleared once the target has refused some.
    tries_events: bool,
    /// A table that could not be looked up, perhaps for a lock of the transaction that was open.
    awaited: Option<TableLayout>,
}

pub struct Link {
    pub session: Session,
    pub catalog: Catalog,
    /// As the checkpoint's row has it, until the statement is passed.
    pub ddl: String,
    /// What that row holds.
    stored: Option<Checkpoint>,
    batch: Batch,
    /// The statements whose results have not been read.
    in_flight: Vec<Sent>,
    max_packet: usize,
}

impl Link {
    /// Whether the next packet may wait in the socket, which spares the target a pause. If it runs
    /// after a failure, it is never committed. Other SQL than one insert of events can run so long
    /// that a full socket is taken for dead, or answer so much that both sides block.
    fn can_queue(&self) -> bool {
        matches!(&self.in_flight[..], [_, insert, _] if insert.has_events)
    }
}

/// Why a statement has not done its job.
enum Trouble {
    Refused(ServerError),
    NotFound,
    TooLarge,
}

impl Applier {
    pub fn new(settings: &Arc<Settings>) -> Self {
        Self {
            store: Store::new(&settings.source_name),
            settings: Arc::clone(settings),
            visitor: None,
            link: None,
            suspects: None,
            tries_events: true,
            awaited: None,
        }
    }

    fn link(&mut self) -> &mut Link {
        self.link.as_mut().expect("the pump has taken over")
    }

    fn send(&mut self) -> Result<(), Error> {
        let packet = self.link().batch.take();
        let mut statements = packet.statements.into_iter().peekable();
        while let Some(first) = statements.next() {
            let (start, max_packet) = (first.range.start, self.link().max_packet);
            let fits = |sent: &Sent| sent.range.end - start < max_packet;
            if !fits(&first) {
                self.confirm()?;
                return Err(self.blame(&first, Trouble::TooLarge));
            }
            let mut sent = vec![first];
            sent.extend(std::iter::from_fn(|| statements.next_if(fits)));
            let sql = &packet.sql[start..sent[sent.len() - 1].range.end];
            if self.link().can_queue() {
                self.link().session.send(sql)?;
                self.confirm()?;
            } else {
                self.confirm()?;
                self.link().session.send(sql)?;
            }
            self.link().in_flight = sent;
        }
        self.link().batch.recycle(packet.sql);
        Ok(())
    }

    fn confirm(&mut self) -> Result<(), Error> {
        for sent in std::mem::take(&mut self.link().in_flight) {
            let trouble = match self.link().session.receive()? {
                Ok(done) if sent.expected.is_none_or(|count| count == done.count) => continue,
                Ok(_) => Trouble::NotFound,
                Err(error) if is_passing(&error) => return Err(refusal(&error)),
                Err(error) => Trouble::Refused(error),
            };
            return Err(self.blame(&sent, trouble));
        }
        Ok(())
    }

    /// A statement of many rows is first tried again row by row.
    fn blame(&mut self, sent: &Sent, trouble: Trouble) -> Error {
        let (table, (txn, index)) = (&sent.table.name, sent.places.start());
        if sent.has_events {
            self.tries_events = false;
            return Error::transient(
                format!("the target has refused row events for {table}"),
                "Inserts go as SQL from now on, which tells what is at fault",
            );
        }
        let Some(key) = &sent.key else {
            // The earlier suspects stay, or two statements would take turns at failing for good.
            // The rest of the transaction joins them, so that it starts over only once.
            let places = self.suspects.as_ref().unwrap_or(&sent.places);
            let first = *places.start().min(sent.places.start());
            let (last_txn, _) = *places.end().max(sent.places.end());
            self.suspects = Some(first..=(last_txn, u64::MAX));
            return Error::transient(
                format!("a statement on {table} has failed"),
                "Its rows go one by one next, to tell which is at fault",
            );
        };
        let row = format!("the row of {table} with {key} (txn {txn}, index {index})");
        let (cause, remedy) = match trouble {
            Trouble::NotFound => (
                format!("the target has drifted: {row} is missing there, or has other values"),
                MEND_DRIFT,
            ),
            Trouble::Refused(error) if error.code == DUPLICATE_KEY => (
                format!("the target has drifted: {row} meets {error}"),
                MEND_DRIFT,
            ),
            Trouble::Refused(error) => (
                format!("the target refused {row} with {error}"),
                "Mend what it names there, or leave the table out with exclude= in the sink",
            ),
            Trouble::TooLarge => (
                format!("{row} needs a statement of {} bytes", sent.range.len()),
                "Raise max_allowed_packet on the target",
            ),
        };
        Error::needs_person(cause, remedy)
    }
}

/// Says whether the session can take row events, and would report every failure of theirs.
fn prepare_for_events(session: &mut Session) -> Result<bool, Error> {
    const LENIENCIES: &str = "SHOW VARIABLES WHERE Value NOT IN ('OFF', 'STRICT') AND
        Variable_name IN ('slave_skip_errors', 'replica_skip_errors', 'rbr_exec_mode')";
    Ok(session.version.flavor == Flavor::MySql
        && session.execute(LENIENCIES)?.rows.is_empty()
        && session.attempt(&event_setup(session.version))?.is_ok())
}

impl Target for Applier {
    fn manner(&self) -> Manner {
        Manner {
            splits_transactions: false,
            isolates_statements: true,
            linger: Duration::ZERO,
        }
    }

    fn connect(&mut self) -> Result<Option<Checkpoint>, Error> {
        let session = self.visitor.insert(Session::open(&self.settings.url)?);
        Ok(self.store.read(session)?.map(|stored| stored.checkpoint))
    }

    fn take_over(&mut self) -> Result<Option<Checkpoint>, Error> {
        let mut session = self.visitor.take().expect("the pump has connected");
        let stored = self.store.take_over(&mut session)?;
        let max_packet = session.value("SELECT @@max_allowed_packet")?.parse();
        session.allow_several_statements(true)?;
        let sends_events = self.tries_events && prepare_for_events(&mut session)?;
        session.execute(&format!("{}, autocommit = 0", Batch::SETUP))?;
        let (checkpoint, ddl) = stored.map(|it| (it.checkpoint, it.ddl)).unzip();
        let mut catalog = Catalog::new(Session::open(&self.settings.url)?)?;
        if let Some(layout) = self.awaited.take() {
            catalog.load(&layout, self.settings.renames.table(&layout.name))?;
        }
        self.link = Some(Link {
            session,
            catalog,
            ddl: ddl.unwrap_or_default(),
            stored: checkpoint.clone(),
            batch: Batch::new(self.suspects.clone(), sends_events),
            in_flight: Vec::new(),
            max_packet: max_packet.unwrap_or(1_usize << 20).saturating_sub(16),
        });
        Ok(checkpoint)
    }

    fn write(&mut self, changes: &mut Changes<'_>) -> Result<(), RenderError> {
        let (settings, store) = (&self.settings, &self.store);
        let link = self.link.as_mut().expect("the pump has taken over");
        let layout = match changes.subject() {
            // The source may be the target of another binspool.
            Subject::Statement(statement) if statement.db == DATABASE => return Ok(()),
            Subject::Rows(layout, _) if layout.name.db == DATABASE => return Ok(()),
            Subject::Statement(statement) => {
                let renames = &settings.renames;
                return Ok(Runner {
                    link,
                    store,
                    renames,
                    statement,
                }
                .run()?);
            }
            Subject::Rows(layout, _) => layout,
        };

        let table = match link.catalog.known(layout) {
            Some(table) => table,
            None => link
                .catalog
                .load(layout, settings.renames.table(&layout.name))
                .inspect_err(|_| self.awaited = Some(layout.clone()))?,
        };
        let is_exact = !settings.overwrites
            && !changes
                .trail
                .may_lack_rows(&layout.name, settings.snapshot.as_ref());
        let mode = if is_exact {
            Mode::Exact
        } else {
            Mode::Overwrite
        };
        link.batch.add(changes, &table, mode)?;
        if link.batch.size() >= PACKET_SIZE {
            self.send()?;
        }
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        self.send()?;
        self.confirm()?;
        let link = self.link.as_mut().expect("the pump has taken over");
        // The mark is about the statement at the checkpoint, which may be left out by now.
        let earlier = link.stored.replace(checkpoint.clone());
        if earlier.is_some_and(|earlier| checkpoint.is_past(&earlier)) {
            link.ddl.clear();
        }
        self.store.commit(&mut link.session, checkpoint, &link.ddl)
    }

    fn disconnect(&mut self) {
        (self.visitor, self.link) = (None, None);
    }
}
