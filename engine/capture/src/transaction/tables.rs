//! The current statement's table maps, and what is known of each table that rows have come for.
//!
//! A server gives a table a new id whenever it reopens it, so tables are found by their maps' bytes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use binspool_log::storage::{Address, LogWriter, RecordKind};
use binspool_mysql::binlog::table_map::{MapParts, TableMap};
use binspool_mysql::schema::{
    self, Catalog, CatalogEdit, Children, Fallback, LayoutKey, Resolved, Unresolved,
};
use binspool_mysql::stream_error::StreamError;
use binspool_types::bytes::Fields;
use binspool_types::definition::Dialect;
use binspool_types::error::Malformed;
use binspool_types::filter::Filter;
use binspool_types::hash::{FixedHashMap, hash};
use binspool_types::row::Cascades;
use binspool_types::simulation::{self, RareStep};
use hashbrown::HashTable;

use super::kept_sql;
use super::shapes::{Shapes, TableShape, VecRange};
use crate::notice::Notice;
use crate::spool::Policy;

/// Roughly how much the caches may take before they are dropped, beside twice the catalog's size.
const CACHE_BYTES: usize = 2 << 20;
/// Keeps the caches far below the 4 GiB that the offsets of a `VecRange` can reach.
const MAX_ALLOWANCE: usize = 1 << 30;
/// No statement names tables whose maps take this much.
const MAX_STATEMENT_BYTES: usize = 8 << 20;
const BYTES_PER_ENTRY: usize = 96;

#[derive(Default)]
pub(super) struct Tables {
    /// Where in `bodies` the statement's map of each table id lies.
    statement: BTreeMap<u64, VecRange>,
    bodies: Vec<u8>,
    /// Where in `known_maps` a map's names and columns lie, and what becomes of its rows.
    by_map: HashTable<(VecRange, RowRouting)>,
    /// `None` until it is needed, and after the catalog has changed otherwise than by DDL.
    children: Option<Children>,
    /// The tables with an excluded column. `None` until it is needed, and after the catalog has changed.
    redacted: Option<BTreeSet<String>>,
    known_maps: Vec<u8>,
    /// Indexes into `shapes` by definition. No DDL can outdate these.
    by_definition: FixedHashMap<LayoutKey, usize>,
    shapes: Shapes,
    /// The shapes that the open transaction has written to the log, in that order.
    uncommitted: Vec<usize>,
    /// Twice the catalog's size, when the caches last seemed full.
    allowance: usize,
}

#[derive(Clone, Copy)]
struct RowRouting {
    /// The index into `shapes`, if the rows go to the log.
    shape: Option<usize>,
    is_merge_table: bool,
}

/// The table of a rows event.
pub(super) struct MappedTable<'a> {
    pub map: MapParts<'a>,
    pub is_merge_table: bool,
    /// `None` if the table is not captured, and cascades into none that is.
    pub shape: Option<(TableShape<'a>, Address)>,
}

/// What it takes to join a table map with its definition.
pub(super) struct Resolver<'a> {
    pub dialect: Dialect,
    pub policy: &'a Policy,
    pub notices: &'a mut VecDeque<Notice>,
}

impl Tables {
    pub fn map(&mut self, body: &[u8]) -> Result<(), Malformed> {
        let id = Fields::new(body).uint(6)?;
        if self
            .statement
            .get(&id)
            .is_some_and(|known| known.of(&self.bodies) == body)
        {
            return Ok(());
        }
        if self.bodies.len() + self.statement.len() * BYTES_PER_ENTRY > MAX_STATEMENT_BYTES {
            return Err(Malformed("a statement maps too many tables"));
        }
        self.statement
            .insert(id, VecRange::append(&mut self.bodies, body));
        Ok(())
    }

    pub fn end_statement(&mut self) {
        // This keeps the map's node, where `clear` would free it for every statement.
        while self.statement.pop_last().is_some() {}
        self.bodies.clear();
    }

    pub fn statement_maps(&self) -> Vec<Vec<u8>> {
        self.statement
            .values()
            .map(|body| body.of(&self.bodies).to_vec())
            .collect()
    }

    /// Whether the log may hold this text of the current statement.
    pub fn may_keep(&mut self, text: &str, catalog: &Catalog, filter: &Filter) -> bool {
        let redacted = self
            .redacted
            .get_or_insert_with(|| catalog.tables_with_excluded_columns(filter));
        let bodies = self.statement.values().map(|it| it.of(&self.bodies));
        let mapped = bodies.flat_map(MapParts::parse).map(|it| it.name());
        kept_sql::may_keep(text, mapped, redacted, filter)
    }

    /// The catalog has changed.
    pub fn forget_definitions(&mut self) {
        self.children = None;
        self.follow_ddl(&[]);
    }

    /// The catalog has changed by these edits.
    pub fn follow_ddl(&mut self, edits: &[CatalogEdit]) {
        self.children.iter_mut().for_each(|it| it.follow(edits));
        self.redacted = None;
        self.by_map.clear();
        self.known_maps.clear();
    }

    /// The log has been cut back to `address`.
    pub fn forget_from(&mut self, address: Address) {
        while let Some(index) = self
            .uncommitted
            .pop_if(|index| *self.shapes.stored_at(*index) >= Some(address))
        {
            *self.shapes.stored_at(index) = None;
        }
    }

    /// The open transaction has ended, and nothing of it can be cut any more.
    pub fn end_transaction(&mut self) {
        self.end_statement();
        self.uncommitted.clear();
    }

    /// For a captured table, makes sure that the log holds its columns. `begin` starts the group in the log.
    #[inline]
    pub fn find(
        &mut self,
        id: u64,
        resolver: Resolver<'_>,
        log: &mut LogWriter,
        begin: impl FnOnce(&mut LogWriter) -> Address,
    ) -> Result<MappedTable<'_>, StreamError> {
        let body = *self
            .statement
            .get(&id)
            .ok_or(Malformed("rows come without a table map"))?;
        let key = body
            .of(&self.bodies)
            .get(MapParts::HEAD..)
            .unwrap_or_default();
        let RowRouting {
            shape: index,
            is_merge_table,
        } = match self
            .by_map
            .find(hash(key), |(known, _)| known.of(&self.known_maps) == key)
        {
            Some(&(_, routing)) => routing,
            None => self.add(body, resolver, &log.state.catalog)?,
        };
        let address = index.map(|index| {
            let begin = begin(log);
            // Retention may delete every segment before the one that a group begins in.
            let stored_at = self
                .shapes
                .stored_at(index)
                .filter(|it| it.segment >= begin.segment);
            stored_at.unwrap_or_else(|| {
                self.uncommitted.push(index);
                let address = log.put_record(RecordKind::Columns, self.shapes.get(index).record);
                *self.shapes.stored_at(index).insert(address)
            })
        });
        Ok(MappedTable {
            is_merge_table,
            map: MapParts::parse(body.of(&self.bodies))?,
            shape: index.map(|index| self.shapes.get(index)).zip(address),
        })
    }

    #[cold]
    fn add(
        &mut self,
        body: VecRange,
        resolver: Resolver<'_>,
        catalog: &Catalog,
    ) -> Result<RowRouting, StreamError> {
        self.make_room(catalog);
        let body = body.of(&self.bodies).to_vec();
        let parts = MapParts::parse(&body)?;
        let (name, filter) = (
            resolver.dialect.stored_table(&parts.name()),
            &resolver.policy.filter,
        );
        let cascades = self
            .children
            .get_or_insert_with(|| Children::of(catalog))
            .cascades(&name, catalog, filter);
        let routing = RowRouting {
            shape: match cascades {
                _ if filter.captures(&name) => {
                    Some(self.shape_of(&body, parts, cascades, resolver, catalog)?)
                }
                Some(cascades) => resolver
                    .join_hidden(&body, cascades, catalog)?
                    .map(|it| self.shapes.push(parts.columns, it)),
                None => None,
            },
            is_merge_table: catalog.is_merge_table(&name),
        };
        let key = &body[MapParts::HEAD..];
        let entry = (VecRange::append(&mut self.known_maps, key), routing);
        self.by_map.insert_unique(hash(key), entry, |(known, _)| {
            hash(known.of(&self.known_maps))
        });
        Ok(routing)
    }

    fn make_room(&mut self, catalog: &Catalog) {
        let entries = self.by_map.len() + self.by_definition.len();
        let held = self.known_maps.len() + self.shapes.size() + entries * BYTES_PER_ENTRY;
        let seems_full = held > CACHE_BYTES + self.allowance;
        let mut is_full = || {
            self.allowance = MAX_ALLOWANCE.min(2 * catalog.bytes());
            // The margin keeps the catalog from being measured again at once.
            held > CACHE_BYTES / 2 + self.allowance
        };
        if seems_full && is_full() || simulation::takes(RareStep::CacheDrop) {
            self.forget_definitions();
            self.by_definition.clear();
            self.shapes = Shapes::default();
            self.uncommitted.clear();
        }
    }

    fn shape_of(
        &mut self,
        body: &[u8],
        parts: MapParts<'_>,
        cascades: Option<Cascades>,
        mut resolver: Resolver<'_>,
        catalog: &Catalog,
    ) -> Result<usize, StreamError> {
        let (name, filter) = (
            resolver.dialect.stored_table(&parts.name()),
            &resolver.policy.filter,
        );
        // An unmatched pattern must be tried on each table.
        let is_settled = filter
            .column_patterns_of(&name)
            .all(|(_, it)| !it.names_tables() || catalog.has_matched(it));
        let key = catalog
            .layout_key(&name, filter)
            .filter(|_| cascades.is_none());
        if let Some(&index) = key
            .as_ref()
            .filter(|_| is_settled)
            .and_then(|key| self.by_definition.get(key))
            && self.shapes.is_for(index, parts.columns)
        {
            return Ok(index);
        }
        let warnings = resolver.notices.len();
        let mut resolved = resolver.join(
            TableMap::parse(body, resolver.dialect.version.flavor)?,
            catalog,
        )?;
        resolved.layout.cascades = cascades.map(Arc::new);
        let column_names: Vec<_> = resolved
            .layout
            .columns
            .iter()
            .map(|column| &*column.name)
            .collect();
        catalog
            .check_patterns_of(&name, &column_names, filter)
            .map_err(StreamError::UnmatchedPattern)?;
        let index = self.shapes.push(parts.columns, resolved);
        // A guessed layout gives a warning for each table.
        if resolver.notices.len() == warnings {
            self.by_definition.extend(key.map(|key| (key, index)));
        }
        Ok(index)
    }
}

impl Resolver<'_> {
    /// `None` if the parent's columns are unknown, and no sink needs them.
    fn join_hidden(
        &self,
        body: &[u8],
        cascades: Cascades,
        catalog: &Catalog,
    ) -> Result<Option<Resolved>, StreamError> {
        let map = TableMap::parse(body, self.dialect.version.flavor)?;
        match schema::resolve_hidden(&map, self.dialect, catalog, &cascades) {
            Ok(mut resolved) => {
                resolved.layout.cascades = Some(Arc::new(cascades));
                Ok(Some(resolved))
            }
            Err(_) if !self.policy.sinks.iter().any(|sink| sink.is_copy) => Ok(None),
            Err(Unresolved::Unknown(why)) => Err(StreamError::UnknownTable(
                Box::new(map.name),
                format!("{why}, and it cascades into a captured table"),
            )),
            Err(Unresolved::Refused(error)) => Err(StreamError::Fatal(error)),
        }
    }

    fn join(&mut self, map: TableMap, catalog: &Catalog) -> Result<Resolved, StreamError> {
        let resolve =
            |fallback| schema::resolve(&map, self.dialect, catalog, &self.policy.filter, fallback);
        let resolved = match self.policy.fallback {
            Fallback::Positional => resolve(Fallback::Metadata).or_else(|unresolved| {
                let guessed = resolve(Fallback::Positional)?;
                if let Unresolved::Unknown(why) = unresolved {
                    self.notices
                        .push_back(Notice::Unnamed(map.name.clone(), why));
                }
                Ok(guessed)
            }),
            fallback => resolve(fallback),
        };
        resolved.map_err(|unresolved| match unresolved {
            Unresolved::Unknown(why) => StreamError::UnknownTable(Box::new(map.name), why),
            Unresolved::Refused(error) => StreamError::Fatal(error),
        })
    }
}
