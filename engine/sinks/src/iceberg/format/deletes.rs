//! The rows of a data file that no longer count: position deletes in version 2, deletion vectors in version 3.

use std::collections::BTreeMap;

use binspool_types::error::Error;
use roaring::RoaringTreemap;
use serde_json::json;

use super::cell::{Cell, Type, cell_at};
use super::expiry::SINGLE_VECTOR;
use super::manifest::{DataFile, FileContent, PARQUET};
use super::parquet_reader::read_rows;
use super::parquet_writer::{ParquetColumn, ParquetWriter};
use crate::iceberg::transport::{IcebergTransport, damaged};

const COLUMNS: [(i32, &str, Type); 2] = [
    (2_147_483_546, "file_path", Type::String),
    (2_147_483_545, "pos", Type::Long),
];
const PUFFIN_MAGIC: &[u8] = b"PFA1";
const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

/// Writes all deletes of one data file. `stem` is the new file's location without its ending.
pub fn write(
    transport: &dyn IcebergTransport,
    version: u8,
    stem: &str,
    data: &DataFile,
    positions: &RoaringTreemap,
) -> Result<DataFile, Error> {
    let file = match version {
        ..3 => write_positions(
            transport,
            format!("{stem}-deletes.parquet"),
            &data.path,
            positions,
        )?,
        _ => write_vector(
            transport,
            format!("{stem}{SINGLE_VECTOR}"),
            &data.path,
            positions,
        )?,
    };
    Ok(DataFile {
        content: FileContent::PositionDeletes,
        partition: data.partition.clone(),
        referenced: Some(data.path.clone()),
        ..file
    })
}

fn write_positions(
    transport: &dyn IcebergTransport,
    path: String,
    data_path: &str,
    positions: &RoaringTreemap,
) -> Result<DataFile, Error> {
    let columns = COLUMNS.into_iter().map(|(id, name, kind)| ParquetColumn {
        id,
        name,
        kind,
        is_required: true,
    });
    let (mut writer, mut row) = (ParquetWriter::create(transport, path, columns)?, Vec::new());
    for position in positions {
        row.clear();
        Cell::Bytes(data_path.as_bytes()).write(&mut row);
        Cell::Int(position as i64).write(&mut row);
        writer.push(&row)?;
    }
    let mut file = writer.finish()?;
    // Readers match the deletes to their file by these bounds, so they must not be cut.
    file.details
        .bounds
        .iter_mut()
        .flatten()
        .filter(|it| it.0 == COLUMNS[0].0)
        .for_each(|it| it.1 = data_path.into());
    Ok(file)
}

fn write_vector(
    transport: &dyn IcebergTransport,
    path: String,
    data_path: &str,
    positions: &RoaringTreemap,
) -> Result<DataFile, Error> {
    let mut vector = VECTOR_MAGIC.to_vec();
    positions
        .serialize_into(&mut vector)
        .expect("a vector takes any bytes");
    let blob = [
        &(vector.len() as u32).to_be_bytes()[..],
        &vector,
        &crc32fast::hash(&vector).to_be_bytes(),
    ]
    .concat();
    let footer = json!({"blobs": [{
        "type": "deletion-vector-v1", "fields": [2_147_483_645], "snapshot-id": -1, "sequence-number": -1,
        "offset": PUFFIN_MAGIC.len(), "length": blob.len(),
        "properties": {"referenced-data-file": data_path, "cardinality": positions.len().to_string()},
    }]})
    .to_string();
    let bytes = [
        PUFFIN_MAGIC,
        &blob,
        PUFFIN_MAGIC,
        footer.as_bytes(),
        &(footer.len() as u32).to_le_bytes(),
        &[0; 4],
        PUFFIN_MAGIC,
    ]
    .concat();
    transport.write(&path, &bytes)?;
    Ok(DataFile {
        path,
        format: "PUFFIN".to_owned(),
        rows: positions.len() as i64,
        size: bytes.len() as i64,
        blob: Some([PUFFIN_MAGIC.len() as i64, blob.len() as i64]),
        ..DataFile::default()
    })
}

/// A table's delete files, by the data file that they are for.
pub struct Deletes<'a> {
    own: BTreeMap<&'a str, Vec<&'a DataFile>>,
    /// From other engines' files that name several data files.
    shared: BTreeMap<String, RoaringTreemap>,
}

impl<'a> Deletes<'a> {
    /// `None` if the table has equality deletes, or files that are not Parquet.
    pub fn of(
        transport: &dyn IcebergTransport,
        files: &'a [DataFile],
    ) -> Result<Option<Self>, Error> {
        let mut deletes = Self {
            own: BTreeMap::new(),
            shared: BTreeMap::new(),
        };
        for file in files {
            match (file.content, &file.referenced) {
                (FileContent::EqualityDeletes, _) => return Ok(None),
                _ if file.blob.is_none() && !file.format.eq_ignore_ascii_case(PARQUET) => {
                    return Ok(None);
                }
                (FileContent::Data, _) => {}
                (_, Some(path)) => deletes.own.entry(path).or_default().push(file),
                (_, None) => read_positions(transport, file, &mut deletes.shared)?,
            }
        }
        Ok(Some(deletes))
    }

    /// The deleted positions of a data file, and the delete file that holds just those, if one does.
    pub fn take(
        &mut self,
        transport: &dyn IcebergTransport,
        data: &DataFile,
    ) -> Result<(RoaringTreemap, Option<&'a DataFile>), Error> {
        let files = self.own.remove(&*data.path).unwrap_or_default();
        let only = files
            .first()
            .copied()
            .filter(|_| files.len() == 1 && !self.shared.contains_key(&data.path));
        for file in files {
            match file.blob {
                Some(blob) => {
                    *self.shared.entry(data.path.clone()).or_default() |=
                        read_vector(transport, &file.path, blob)?
                }
                None => read_positions(transport, file, &mut self.shared)?,
            }
        }
        let mut positions = self.shared.remove(&data.path).unwrap_or_default();
        positions.remove_range(data.rows as u64..);
        Ok((positions, only))
    }
}

fn read_positions(
    transport: &dyn IcebergTransport,
    file: &DataFile,
    by_path: &mut BTreeMap<String, RoaringTreemap>,
) -> Result<(), Error> {
    let columns = COLUMNS.map(|(id, _, kind)| Some((id, kind)));
    read_rows(
        transport,
        file,
        &columns,
        &mut (0..file.rows as u64).map(|it| (it, 0)),
        &mut |_, row| {
            let (Cell::Bytes(path), Cell::Int(position)) = (cell_at(row, 0), cell_at(row, 1))
            else {
                return Err(damaged(
                    &file.path,
                    "a delete lacks its file or its position",
                ));
            };
            let path = String::from_utf8_lossy(path);
            match by_path.get_mut(&*path) {
                Some(positions) => positions,
                None => by_path.entry(path.into()).or_default(),
            }
            .insert(position as u64);
            Ok(())
        },
    )
}

fn read_vector(
    transport: &dyn IcebergTransport,
    path: &str,
    [offset, length]: [i64; 2],
) -> Result<RoaringTreemap, Error> {
    let blob = transport
        .open(path)?
        .read_at(offset as u64..(offset as u64).saturating_add(length as u64))?;
    let vector = blob
        .get(4..)
        .and_then(<[u8]>::split_last_chunk)
        .filter(|(vector, sum)| crc32fast::hash(vector) == u32::from_be_bytes(**sum));
    let bitmap = vector
        .and_then(|it| it.0.strip_prefix(&VECTOR_MAGIC))
        .ok_or_else(|| damaged(path, "a deletion vector fails its checksum"))?;
    RoaringTreemap::deserialize_from(bitmap).map_err(|why| damaged(path, why))
}
