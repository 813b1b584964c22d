//! The sink's calls on the model of PostgreSQL.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use binspool_sinks::postgres::shape::Field;
use binspool_sinks::postgres::transport::{
    ALL_SHARDS, Assigned, Database, Described, Holding, Holdings, Lookup, OwnRows, Progress, Step,
    Transport, TuplePlace, Tuples,
};
use binspool_sinks::postgres::values::display;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::table::{Cell, decode};
use super::{Late, Server, Store};
use crate::model::filler::SECRET;
use crate::reach::Path;
use crate::story::{reached, tell};
use crate::targets::Routed;
use crate::targets::route::broken;

struct Session {
    server: Routed<Server>,
    id: u64,
    source_name: String,
    is_broken: bool,
    copy: (TableName, Vec<Field>, Vec<u8>),
}

impl Transport for Routed<Server> {
    fn connect(&self, source_name: &str) -> Result<Box<dyn Database>, Error> {
        let open = |server: &mut Server, ()| {
            server.last_session += 1;
            server.sessions.insert(server.last_session, None);
            server.last_session
        };
        Ok(Box::new(Session {
            id: self.request((), open, |_, ()| {})?,
            server: self.clone(),
            source_name: source_name.into(),
            is_broken: false,
            copy: Default::default(),
        }))
    }
}

impl Session {
    fn answer<T>(&mut self, answer: Result<Option<T>, Error>) -> Result<T, Error> {
        if matches!(answer, Ok(None)) {
            reached!(
                Path::Fenced,
                "target: refuses a writer that has been replaced"
            );
        }
        answer
            .and_then(|it| it.ok_or_else(broken))
            .inspect_err(|_| self.is_broken = true)
    }

    /// Reads get no injected faults: they are many, and a fault in one acts like a fault in the next request.
    fn read<T>(&mut self, work: impl FnOnce(&Store) -> T) -> Result<T, Error> {
        let server = self.server.target.borrow();
        let store = server
            .sessions
            .get(&self.id)
            .map(|it| it.as_ref().unwrap_or(&server.committed));
        let answer = if self.server.route.is_dead() {
            Err(broken())
        } else {
            Ok(store.map(work))
        };
        drop(server);
        self.answer(answer)
    }

    /// A request that arrives late changes only a transaction that nobody commits.
    fn write<T>(&mut self, work: impl FnOnce(&mut Store) -> Result<T, Error>) -> Result<T, Error> {
        let apply = |server: &mut Server, ()| {
            let open = server.sessions.get_mut(&self.id)?;
            Some(work(open.get_or_insert_with(|| server.committed.clone())))
        };
        let answer = self.server.request((), apply, |_, ()| {});
        self.answer(answer)?
    }

    fn send(&mut self, request: Late) -> Result<(), Error> {
        let id = self.id;
        let answer = self.server.request(
            request,
            |server, it| server.apply(id, it),
            |server, it| server.late.push_back((id, it)),
        );
        self.answer(answer)
    }
}

/// The index of each row that is found, with the tuple that finds it. The model's tables have no foreign keys.
fn find(
    store: &Store,
    path: &[Lookup],
    tuples: Tuples<'_>,
) -> Result<BTreeMap<usize, Vec<Cell>>, Error> {
    let [lookup] = path else {
        unreachable!("no cascade reaches the model");
    };
    let tuples = match tuples.place {
        TuplePlace::Inline(bytes) => decode(tuples.types, bytes),
        TuplePlace::Table(name) => store.table(name)?.rows.clone(),
    };
    let table = store.table(&lookup.rows.table)?;
    let columns = table.positions(&Vec::from_iter(
        lookup.columns.iter().map(|it| it.0.clone()),
    ));
    let is_own = table.is_own(&lookup.rows);
    let finder = |row: &[Cell]| {
        tuples
            .iter()
            .find(|it| columns.iter().zip(*it).all(|(&at, cell)| row[at] == *cell))
    };
    let rows = table.rows.iter().enumerate().filter(|it| is_own(it.1));
    Ok(rows
        .filter_map(|(at, row)| Some((at, finder(row)?.clone())))
        .collect())
}

fn pick(row: &[Cell], columns: &[usize]) -> Vec<Cell> {
    columns.iter().map(|&at| row[at].clone()).collect()
}

impl Database for Session {
    fn take_over(&mut self) -> Result<(), Error> {
        self.send(Late::TakeOver(self.source_name.clone()))
    }

    fn progress(&mut self) -> Result<Option<Progress>, Error> {
        let name = self.source_name.clone();
        self.read(|store| store.progress.get(&name).cloned())
    }

    fn commit(&mut self, progress: Option<&Progress>) -> Result<(), Error> {
        tell!(
            "target: session {} commits {:.700}",
            self.id,
            progress.map_or("", |it| &it.checkpoint)
        );
        self.send(Late::Commit(self.source_name.clone(), progress.cloned()))
    }

    fn renewal(&mut self) -> Result<Option<String>, Error> {
        unreachable!("the trial of standbys has a lease of its own")
    }

    fn renew(&mut self, _: &str) -> Result<(), Error> {
        unreachable!("the trial of standbys has a lease of its own")
    }

    fn lock_catalog(&mut self) -> Result<(), Error> {
        self.write(|_| Ok(()))
    }

    fn lock_table(&mut self, _: &TableName) -> Result<(), Error> {
        self.write(|_| Ok(()))
    }

    fn describe(&mut self, table: &TableName) -> Result<Option<Described>, Error> {
        self.read(|store| store.tables.get(table).map(|it| it.describe()))
    }

    fn absent(&mut self, tables: &[TableName]) -> Result<Vec<TableName>, Error> {
        self.read(|store| {
            tables
                .iter()
                .filter(|it| !store.tables.contains_key(it))
                .cloned()
                .collect()
        })
    }

    fn holdings(&mut self, which: Holdings<'_>) -> Result<Vec<Holding>, Error> {
        let name = self.source_name.clone();
        let is_meant = |it: &&Holding| match which {
            Holdings::Own => it.owner == name,
            Holdings::Of(table) => it.table == *table,
            Holdings::Near(table, origin) => {
                it.table == *table && ["", ALL_SHARDS, origin].contains(&&*it.origin)
            }
        };
        self.read(|store| {
            store
                .holdings
                .values()
                .map(|it| &**it)
                .filter(is_meant)
                .cloned()
                .collect()
        })
    }

    fn put_holding(&mut self, holding: &Holding) -> Result<(), Error> {
        self.write(|store| {
            store.holdings.insert(
                (holding.table.clone(), holding.origin.clone()),
                Rc::new(holding.clone()),
            );
            Ok(())
        })
    }

    fn remove_holding(&mut self, holding: &Holding) -> Result<(), Error> {
        self.write(|store| {
            store
                .holdings
                .remove(&(holding.table.clone(), holding.origin.clone()));
            Ok(())
        })
    }

    fn alter(&mut self, table: &TableName, steps: &[Step]) -> Result<Result<(), Error>, Error> {
        tell!(
            "target: session {} alters {table}: {:.700}",
            self.id,
            format!("{steps:?}")
        );
        self.write(|store| store.alter(table, steps))
    }

    fn begin_copy(&mut self, table: &TableName, fields: &[Field]) -> Result<(), Error> {
        self.copy = (table.clone(), fields.to_vec(), Vec::new());
        Ok(())
    }

    fn copy_data(&mut self, piece: &[u8]) -> Result<(), Error> {
        self.copy.2.extend_from_slice(piece);
        Ok(())
    }

    fn end_copy(&mut self) -> Result<(), Error> {
        let (name, fields, bytes) = std::mem::take(&mut self.copy);
        self.server.target.borrow_mut().has_had_secret |=
            memchr::memmem::find(&bytes, SECRET.as_bytes()).is_some();
        let tuples = decode(&Vec::from_iter(fields.iter().map(|it| it.ty)), &bytes);
        tell!(
            "target: session {} copies into {name}: {:.700}",
            self.id,
            format!("{tuples:?}")
        );
        self.write(|store| {
            let table = store.table_mut(&name)?;
            let columns = table.positions(&fields);
            for tuple in tuples {
                let mut row = vec![None; table.columns.len()];
                columns
                    .iter()
                    .zip(tuple)
                    .for_each(|(&at, cell)| row[at] = cell);
                table.rows.push(row);
            }
            table.check_key()
        })
    }

    fn delete(&mut self, path: &[Lookup], tuples: Tuples<'_>, _: bool) -> Result<u64, Error> {
        self.write(|store| {
            let found = find(store, path, tuples)?;
            let rows = &mut store.table_mut(&path[0].rows.table)?.rows;
            found.keys().rev().for_each(|&at| drop(rows.remove(at)));
            Ok(found.len() as u64)
        })
    }

    fn update(
        &mut self,
        path: &[Lookup],
        tuples: Tuples<'_>,
        fields: &[Field],
    ) -> Result<u64, Error> {
        self.write(|store| {
            let found = find(store, path, tuples)?;
            let table = store.table_mut(&path[0].rows.table)?;
            let columns = table.positions(fields);
            for (&row, tuple) in &found {
                for (&at, cell) in columns.iter().rev().zip(tuple.iter().rev()) {
                    table.rows[row][at].clone_from(cell);
                }
            }
            table.check_key().map(|()| found.len() as u64)
        })
    }

    fn has_near_match(&mut self, _: &[Lookup], _: Tuples<'_>) -> Result<bool, Error> {
        unreachable!("no cascade reaches the model")
    }

    fn delete_equal(&mut self, _: &TableName, _: &[Field], _: &TableName) -> Result<u64, Error> {
        unreachable!("the model's table without a key is never written to")
    }

    fn sweep(&mut self, rows: &OwnRows, key: &[Field], seen: &TableName) -> Result<(), Error> {
        reached!(
            Path::PostgresSwept,
            "target: session {} sweeps {}",
            self.id,
            rows.table
        );
        self.write(|store| {
            let seen = BTreeSet::from_iter(store.table(seen)?.rows.clone());
            let table = store.table_mut(&rows.table)?;
            let (key, is_own) = (table.positions(key), table.is_own(rows));
            table
                .rows
                .retain(|row| !is_own(row) || seen.contains(&pick(row, &key)));
            Ok(())
        })
    }

    fn clear(&mut self, rows: &OwnRows) -> Result<(), Error> {
        self.write(|store| {
            let table = store.table_mut(&rows.table)?;
            let is_own = table.is_own(rows);
            table.rows.retain(|row| !is_own(row));
            Ok(())
        })
    }

    fn has_rows(&mut self, rows: &OwnRows) -> Result<bool, Error> {
        self.write(|store| {
            let table = store.table(&rows.table)?;
            let is_own = table.is_own(rows);
            Ok(table.rows.iter().any(|it| is_own(it)))
        })
    }

    fn assign(&mut self, rows: &OwnRows, values: &[(Field, Assigned)]) -> Result<(), Error> {
        self.write(|store| {
            let old = store.table(&rows.table)?.clone();
            let (table, is_own) = (store.table_mut(&rows.table)?, old.is_own(rows));
            for (row, was) in table
                .rows
                .iter_mut()
                .zip(&old.rows)
                .filter(|it| is_own(it.1))
            {
                for (field, value) in values {
                    row[old.position(&field.name)] = match value {
                        Assigned::Null => None,
                        Assigned::Column(name) => was[old.position(name)].clone(),
                        Assigned::Value(ty, bytes) => display(*ty, bytes),
                    };
                }
            }
            table.check_key()
        })
    }

    fn report(&mut self, message: &str) {
        tell!("sink: {message}");
    }
}

impl Drop for Session {
    /// The server learns only later of a client that has died or was cut off.
    fn drop(&mut self) {
        let Ok(mut server) = self.server.target.try_borrow_mut() else {
            return;
        };
        match self.is_broken || self.server.route.is_dead() {
            true => server.late.push_back((self.id, Late::Close)),
            false => drop(server.apply(self.id, Late::Close)),
        }
    }
}
