//! The sink's own table, `binspool_sinks.NAME`. Iceberg commits one table at a time, so a commit to several is first decided here.
//!
//! 1. The data files are written, and a journal that lists them.
//! 2. This table gets the journal's location, on condition that nobody has written to it since. That decides the commit.
//! 3. Each table gets its snapshot.
//! 4. This table gets the checkpoint.
//!
//! A writer that finds a journal carries it out. So a fenced writer can only repeat what was decided.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use binspool_delivery::{Checkpoint, START_OVER};
use binspool_log::storage::Wanted;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::simulation::{self, Window};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::catalog::{Loaded, NewTable, escaped};
use super::format::cell::Type;
use super::format::expiry::expire;
use super::format::metadata::{Draft, Metadata, Schema, SchemaField, Update};
use super::format::snapshot::{FileChanges, add_snapshot};
use super::record::{CHECKPOINT, COMMIT, Place};
use super::settings::IcebergSettings;
use super::table_commit::{TableCommit, contended};
use super::transport::Properties;
use super::workspace::Warehouse;

/// Some catalogs take no name that starts with `_`.
const DB: &str = "binspool_sinks";
const JOURNAL: &str = "binspool.journal";
const HELD: &str = "binspool.table.";
/// The extension of the lease and the journal. An S3 table bucket accepts only Iceberg's own file types,
/// and engines open a statistics file only if the metadata lists it.
const ENDING: &str = ".stats";

pub struct Control {
    warehouse: Rc<Warehouse>,
    table: Loaded,
}

/// A source table whose rows are in Iceberg.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub source: TableName,
    pub place: Place,
    /// The last commit that has changed its rows.
    pub commit: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Journal {
    pub number: u64,
    pub checkpoint: Checkpoint,
    pub commits: Vec<TableCommit>,
    /// `None` for a source table that is held no longer.
    pub held: Vec<(TableName, Option<Held>)>,
}

impl Control {
    pub fn find(warehouse: &Rc<Warehouse>, name: &str) -> Result<Option<Self>, Error> {
        let table = warehouse.catalog.load(&TableName::new(DB, name))?;
        Ok(table.map(|table| Self {
            warehouse: Rc::clone(warehouse),
            table,
        }))
    }

    /// Creates the table if it is missing, and finishes the last writer's commit.
    pub fn recover(warehouse: &Rc<Warehouse>, settings: &IcebergSettings) -> Result<Self, Error> {
        let (name, mut found) = (
            TableName::new(DB, &settings.name),
            Self::find(warehouse, &settings.name)?,
        );
        if found.is_none() {
            let properties = [(
                "comment".to_owned(),
                "binspool keeps its checkpoint in this table's properties".to_owned(),
            )];
            let schema = Schema::new(0, vec![SchemaField::new(1, "unused", Type::Int)]);
            warehouse.catalog.create(
                &name,
                NewTable {
                    format_version: 2,
                    schema,
                    properties: properties.into(),
                },
            )?;
            found = Self::find(warehouse, &settings.name)?;
        }
        let mut control = found.ok_or_else(|| contended(&name))?;
        if let Some(location) = control.property(JOURNAL) {
            let Some(bytes) = warehouse.transport().read(location)? else {
                return Err(Error::transient(
                    format!("the journal of its last commit, {location}, is gone"),
                    format!("If that lasts: {START_OVER}"),
                ));
            };
            let journal = serde_json::from_slice(&bytes).map_err(|_| Checkpoint::unreadable())?;
            control.carry_out(settings, journal)?;
        }
        Ok(control)
    }

    fn property(&self, key: &str) -> Option<&str> {
        self.table.metadata.properties.get(key).map(String::as_str)
    }

    pub fn has_journal(&self) -> bool {
        self.property(JOURNAL).is_some()
    }

    pub fn uuid(&self) -> &str {
        &self.table.metadata.table_uuid
    }

    pub fn lease_location(&self) -> String {
        self.table
            .metadata
            .folder(&format!("metadata/lease{ENDING}"))
    }

    /// The checkpoint that every table has reached.
    pub fn checkpoint(&self) -> Result<Option<Checkpoint>, Error> {
        self.property(CHECKPOINT)
            .map(|json| Checkpoint::decode(json.as_bytes()))
            .transpose()
    }

    pub fn next_number(&self) -> Result<u64, Error> {
        let last = self.property(COMMIT).map_or(Ok(0), str::parse::<u64>);
        last.ok()
            .and_then(|it| it.checked_add(1))
            .ok_or_else(Checkpoint::unreadable)
    }

    pub fn held(&self) -> Result<BTreeMap<TableName, Held>, Error> {
        let own = self
            .table
            .metadata
            .properties
            .iter()
            .filter(|it| it.0.starts_with(HELD));
        let decode = |json: &str| {
            serde_json::from_str(json)
                .map(|it: Held| (it.source.clone(), it))
                .map_err(|_| Checkpoint::unreadable())
        };
        own.map(|it| decode(it.1)).collect()
    }

    /// Removes the journals that crashed writers have left. Only for the writer, between its commits.
    pub fn tidy(&self) -> Result<(), Error> {
        let (folder, next) = (self.table.metadata.folder("metadata"), self.next_number()?);
        let is_dead = |file: &&String| {
            file.strip_prefix("journal-")
                .and_then(|it| it.split_once('-')?.0.parse().ok())
                .is_some_and(|it: u64| it < next)
        };
        self.warehouse.files.discard(
            self.warehouse
                .transport()
                .list(&folder)?
                .iter()
                .filter(is_dead)
                .map(|it| format!("{folder}/{it}")),
        );
        Ok(())
    }

    pub fn decide(&mut self, journal: &Journal) -> Result<(), Error> {
        if journal.commits.is_empty() {
            return Ok(());
        }
        let transport = self.warehouse.transport();
        let location = self.table.metadata.folder(&format!(
            "metadata/journal-{}-{:x}{ENDING}",
            journal.number,
            transport.random()?
        ));
        transport.write(
            &location,
            &serde_json::to_vec(journal).expect("text and numbers are always JSON"),
        )?;
        self.store([(JOURNAL.to_owned(), location)].into(), Vec::new())?;
        simulation::enter(Window::SinkStatementDone);
        Ok(())
    }

    /// False if a table has missed its changes. The checkpoint then asks for a copy of it.
    pub fn carry_out(
        &mut self,
        settings: &IcebergSettings,
        mut journal: Journal,
    ) -> Result<bool, Error> {
        let mut tables = BTreeSet::new();
        for commit in &journal.commits {
            if !commit.carry_out(&self.warehouse, settings, &journal.checkpoint)? {
                tables.extend(commit.record.source.clone());
            }
        }
        let is_whole = tables.is_empty();
        if !is_whole {
            journal.checkpoint.wanted.push(Wanted {
                id: self.warehouse.transport().random()?,
                tables,
                ..Wanted::default()
            });
        }
        let mut updates = Properties::from([
            (CHECKPOINT.to_owned(), journal.checkpoint.encode()),
            (COMMIT.to_owned(), journal.number.to_string()),
        ]);
        let (location, mut removals) = (
            self.property(JOURNAL).map(str::to_owned),
            vec![JOURNAL.to_owned()],
        );
        for (source, held) in journal.held {
            let key = format!("{HELD}{}.{}", escaped(&source.db), escaped(&source.table));
            match held {
                Some(held) => drop(updates.insert(key, json!(held).to_string())),
                None => removals.push(key),
            }
        }
        removals.retain(|key| self.property(key).is_some());
        self.store(updates, removals)?;
        self.warehouse.files.discard(location);
        Ok(is_whole)
    }

    /// A catalog takes no condition on properties, so each change comes with an empty snapshot.
    fn store(&mut self, updates: Properties, removals: Vec<String>) -> Result<(), Error> {
        let (Warehouse { catalog, files }, mut draft) =
            (&*self.warehouse, Draft::new(&self.table.metadata));
        draft.push(Update::SetProperties { updates });
        if !removals.is_empty() {
            draft.push(Update::RemoveProperties { removals });
        }
        let written = add_snapshot(
            files,
            &mut draft,
            &FileChanges::default(),
            Properties::new(),
        )?;
        let unused = expire(files, &mut draft, 2)?;
        let current = |table: &Metadata| table.snapshot().map(|it| it.snapshot_id);
        let own = current(&draft.metadata);
        self.table = match catalog.commit(&self.table, draft) {
            Ok(Some(table)) => table,
            Ok(None) => {
                files.discard(written);
                return Err(contended(&self.table.name));
            }
            // The outcome is unknown. Reading it back here spares the next session a new index.
            Err(error) => catalog
                .load(&self.table.name)
                .ok()
                .flatten()
                .filter(|it| current(&it.metadata) == own)
                .ok_or(error)?,
        };
        files.discard(unused);
        Ok(())
    }
}
