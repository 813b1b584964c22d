//! Reads the rows that a table's readers see, from its files alone.

use std::rc::Rc;

use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::control::Control;
use super::format::deletes::Deletes;
use super::format::manifest::FileContent;
use super::format::metadata::Metadata;
use super::format::parquet_reader::{Wanted, read_rows};
use super::record::Place;
use super::settings::IcebergSettings;
use super::transport::IcebergTransport;
use super::workspace::Warehouse;

pub struct TableContents {
    pub source: TableName,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<u8>>,
}

/// Passes each live row of one source table to `each`. False if another engine has left files that binspool does not read.
pub fn scan_place(
    warehouse: &Warehouse,
    metadata: &Metadata,
    place: &Place,
    columns: &[Wanted],
    each: &mut dyn FnMut(&[u8]) -> Result<(), Error>,
) -> Result<bool, Error> {
    let (transport, mut files) = (warehouse.transport(), warehouse.files.live(metadata)?);
    files.retain(|it| place.has(it));
    let Some(mut deletes) = Deletes::of(transport, &files)? else {
        return Ok(false);
    };
    for file in files.iter().filter(|it| it.content == FileContent::Data) {
        let (dead, _) = deletes.take(transport, file)?;
        let mut live = (0..file.rows as u64)
            .filter(|it| !dead.contains(*it))
            .map(|it| (it, 0));
        read_rows(transport, file, columns, &mut live, &mut |_, row| each(row))?;
    }
    Ok(true)
}

/// For the simulator, which has small tables. `None` while a commit is decided, and not yet carried out.
pub fn read_contents(
    transport: &Rc<dyn IcebergTransport>,
    settings: &IcebergSettings,
) -> Result<Option<Vec<TableContents>>, Error> {
    let (warehouse, mut contents) = (settings.connect(transport)?, Vec::new());
    let Some(control) = Control::find(&warehouse, &settings.name)?.filter(|it| !it.has_journal())
    else {
        return Ok(None);
    };
    for held in control.held()?.into_values() {
        let Some(table) = warehouse.catalog.load(&held.place.table)? else {
            continue;
        };
        let (fields, mut rows) = (table.metadata.fields(), Vec::new());
        let columns = Vec::from_iter(fields.iter().map(|it| Some((it.id, it.kind()?))));
        scan_place(
            &warehouse,
            &table.metadata,
            &held.place,
            &columns,
            &mut |row| {
                rows.push(row.to_vec());
                Ok(())
            },
        )?;
        contents.push(TableContents {
            source: held.source,
            columns: fields.iter().map(|it| it.name.clone()).collect(),
            rows,
        });
    }
    Ok(Some(contents))
}
