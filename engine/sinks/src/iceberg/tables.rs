//! The tables that a session has changed since its last commit.

use std::collections::{BTreeMap, BTreeSet};

use binspool_delivery::Checkpoint;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::catalog::NewTable;
use super::columns::Columns;
use super::control::{Control, Held, Journal};
use super::format::metadata::{Schema, SchemaField};
use super::holding::{Holding, Owner};
use super::record::Place;
use super::rows::RowSet;
use super::settings::IcebergSettings;
use super::table_commit::contended;
use super::workspace::Workspace;

pub struct Tables {
    pub work: Workspace,
    pub settings: IcebergSettings,
    pub open: BTreeMap<Place, Holding>,
    /// The source tables that have rows in Iceberg, as of the next commit.
    pub held: BTreeMap<TableName, Held>,
    /// The source tables whose entry in `held` has changed.
    changed: BTreeSet<TableName>,
    /// The places whose orphans this session has removed.
    tidied: BTreeSet<Place>,
    control: String,
}

impl Tables {
    pub fn new(
        work: Workspace,
        settings: IcebergSettings,
        control: &Control,
    ) -> Result<Self, Error> {
        Ok(Self {
            work,
            settings,
            open: BTreeMap::new(),
            held: control.held()?,
            changed: BTreeSet::new(),
            tidied: BTreeSet::new(),
            control: control.uuid().to_owned(),
        })
    }

    pub fn place(&self, source: &TableName) -> Place {
        Place::of(&self.settings.rules, source)
    }

    /// Says whether the place has a table. With `columns`, one that is missing is created, without a snapshot.
    fn open_place(
        &mut self,
        source: &TableName,
        place: &Place,
        columns: Option<&Columns>,
    ) -> Result<bool, Error> {
        if self.open.contains_key(place) {
            return Ok(true);
        }
        let catalog = &self.work.warehouse.catalog;
        let mut table = catalog.load(&place.table)?;
        if let (None, Some(columns)) = (&table, columns) {
            let fields = (1..)
                .zip(&columns.list)
                .map(|(id, it)| SchemaField::new(id, &it.name, it.kind));
            catalog.create(
                &place.table,
                NewTable {
                    format_version: self.settings.format_version,
                    schema: Schema::new(0, fields.collect()),
                    properties: Default::default(),
                },
            )?;
            table = Some(
                catalog
                    .load(&place.table)?
                    .ok_or_else(|| contended(&place.table))?,
            );
        }
        let Some(table) = table else {
            return Ok(false);
        };
        let owner = Owner {
            name: &self.settings.name,
            control: &self.control,
            commit: self
                .held
                .get(source)
                .filter(|it| it.place == *place)
                .map(|it| it.commit),
        };
        let holding = Holding::open(&self.work, &owner, place.clone(), &table)?;
        if self.tidied.insert(place.clone()) {
            holding.remove_orphans(&self.work)?;
        }
        self.open.insert(place.clone(), holding);
        Ok(true)
    }

    /// The place of a source table's rows, which is then open. `None` if there are none.
    pub fn find(&mut self, source: &TableName) -> Result<Option<Place>, Error> {
        let Some(place) = self.held.get(source).map(|it| it.place.clone()) else {
            return Ok(None);
        };
        let is_held = self.open_place(source, &place, None)?
            && self.open[&place].source.as_ref() == Some(source);
        Ok(is_held.then_some(place))
    }

    /// Like [`find`](Self::find), but creates the place if need be. A new one has a [`lack`](Holding::lack).
    pub fn provide(&mut self, source: &TableName, columns: &Columns) -> Result<Place, Error> {
        let place = self.place(source);
        self.open_place(source, &place, Some(columns))?;
        let (holding, _) = self.holding(&place);
        match holding.source.replace(source.clone()) {
            Some(other) if other != *source => {
                return Err(Error::needs_person(
                    format!(
                        "{} holds the rows of {other}, and {source} would go there too",
                        place.table
                    ),
                    "Give one of them another `to`, or both an origin-column",
                ));
            }
            Some(_) => {}
            None => holding.lack = Some("its table is missing"),
        }
        if self.held.get(source).is_none_or(|it| it.place != place) {
            self.held.insert(
                source.clone(),
                Held {
                    source: source.clone(),
                    place: place.clone(),
                    commit: 0,
                },
            );
            self.changed.insert(source.clone());
        }
        Ok(place)
    }

    /// For a place that is open.
    pub fn holding(&mut self, place: &Place) -> (&mut Holding, &Workspace) {
        (
            self.open.get_mut(place).expect("the place is open"),
            &self.work,
        )
    }

    /// Removes a source table's rows, and with the last the Iceberg table.
    pub fn release(&mut self, source: &TableName) -> Result<(), Error> {
        if let Some(place) = self.find(source)? {
            let (holding, work) = self.holding(&place);
            holding.source = None;
            holding.rows.end_copy(work)?;
            holding.rows.clear(work)?;
        }
        self.changed
            .extend(self.held.remove(source).map(|it| it.source));
        Ok(())
    }

    /// To be called between edits.
    pub fn relieve(&mut self, place: &Place) -> Result<(), Error> {
        let (holding, work) = self.holding(place);
        holding.rows.relieve(work)?;
        if RowSet::is_crowded(&self.work) {
            // The smallest tables stay in memory, so that one large table does not make each spill a tiny chunk.
            const SPARED: usize = 8 << 20;
            let mut sets = Vec::from_iter(
                self.open
                    .values_mut()
                    .map(|it| (it.rows.memory(), &mut it.rows)),
            );
            sets.sort_by_key(|it| it.0);
            let mut kept = 0;
            for (memory, rows) in sets {
                match kept + memory <= SPARED {
                    true => kept += memory,
                    false => rows.spill(&self.work)?,
                }
            }
            self.work.buffered.set(kept);
        }
        Ok(())
    }

    /// Writes all files. It fails if another engine has changed a table meanwhile, and the next session then indexes that anew.
    pub fn finish(&mut self, checkpoint: &Checkpoint) -> Result<Journal, Error> {
        let (work, mut commits) = (&self.work, Vec::new());
        for holding in std::mem::take(&mut self.open).into_values() {
            commits.extend(holding.finish(work)?);
        }
        for commit in &commits {
            let table = work.warehouse.catalog.load(&commit.place.table)?;
            if !table.as_ref().map_or(Ok(false), |it| {
                commit.fits(&work.warehouse, &self.settings.name, &it.metadata)
            })? {
                return Err(contended(&commit.place.table));
            }
            if let Some(table) = table.filter(|_| commit.record.source.is_some()) {
                for field in &commit.record.shape.fields {
                    table
                        .metadata
                        .check_column_name(&table.name, field.id, &field.name)?;
                }
            }
            if let Some(held) = commit
                .record
                .source
                .as_ref()
                .and_then(|it| self.held.get_mut(it))
            {
                held.commit = work.commit;
                self.changed.insert(held.source.clone());
            }
        }
        let added = BTreeSet::from_iter(commits.iter().flat_map(|it| &it.added).map(|it| &it.path));
        work.warehouse
            .files
            .discard(work.uploaded.take().iter().filter(|it| !added.contains(it)));
        work.buffered.set(0);
        let held = std::mem::take(&mut self.changed)
            .into_iter()
            .map(|it| (it.clone(), self.held.get(&it).cloned()));
        Ok(Journal {
            number: work.commit,
            checkpoint: checkpoint.clone(),
            held: held.collect(),
            commits,
        })
    }

    /// The tables that should be there and are not. The log has had every row of those in `whole`.
    pub fn missing(&self, whole: &BTreeSet<TableName>) -> Result<Vec<TableName>, Error> {
        let (catalog, mut by_db) = (&self.work.warehouse.catalog, BTreeMap::<_, Vec<_>>::new());
        let mut missing = Vec::from_iter(
            whole
                .iter()
                .filter(|it| !self.held.contains_key(it))
                .cloned(),
        );
        for held in self
            .held
            .values()
            .filter(|it| !self.open.contains_key(&it.place))
        {
            if held.place.origin.is_none() {
                by_db.entry(&held.place.table.db).or_default().push(held);
                continue;
            }
            // Another shard may have made the table anew.
            let record = catalog.load(&held.place.table)?.map_or(Ok(None), |it| {
                held.place.record(&it.metadata, &self.settings.name)
            })?;
            missing.extend(
                record
                    .is_none_or(|it| it.source.is_none())
                    .then(|| held.source.clone()),
            );
        }
        for (db, held) in by_db {
            let gone = BTreeSet::from_iter(
                catalog.missing(db, held.iter().map(|it| &it.place.table).collect())?,
            );
            missing.extend(
                held.iter()
                    .filter(|it| gone.contains(&it.place.table))
                    .map(|it| it.source.clone()),
            );
        }
        Ok(missing)
    }
}
