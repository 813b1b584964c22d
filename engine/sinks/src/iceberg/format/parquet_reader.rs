//! Reads chosen rows and columns of a Parquet file, a page of each column at a time.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use binspool_types::error::Error;
use parquet::basic::Type as Physical;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

use super::cell::{Cell, Type, decimal_of};
use super::manifest::DataFile;
use crate::iceberg::transport::{Bytes, IcebergTransport, ReadAt, damaged};

/// What all columns together read ahead.
const READ_AHEAD: u64 = 8 << 20;
const BATCH_BYTES: i64 = 2 << 20;
const BATCH_ROWS: i64 = 1024;

/// A column's id and type. With `None`, the rows have an absent cell there.
pub type Wanted = Option<(i32, Type)>;
/// Takes a row with its tag.
pub type EachRow<'a> = &'a mut dyn FnMut(u64, &[u8]) -> Result<(), Error>;

/// `rows` are rising positions, each with a tag that is handed back. A column that the file lacks is NULL.
pub fn read_rows(
    transport: &dyn IcebergTransport,
    file: &DataFile,
    columns: &[Wanted],
    rows: &mut dyn Iterator<Item = (u64, u64)>,
    each: EachRow<'_>,
) -> Result<(), Error> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    let failed = |why: ParquetError| match why {
        ParquetError::External(cause) => match cause
            .downcast_ref::<io::Error>()
            .and_then(io::Error::get_ref)
            .and_then(|it| it.downcast_ref::<Error>())
        {
            Some(error) => error.clone(),
            None => damaged(&file.path, cause),
        },
        why => damaged(&file.path, why),
    };
    let (source, size) = (transport.open(&file.path)?, file.size as u64);
    let footer = ParquetMetaDataReader::new()
        .parse_and_finish(&Window::new(&source, size, 0))
        .map_err(failed)?;
    let (mut end, mut row) = (0_u64, Vec::new());
    for group in footer.row_groups() {
        let mut at = end;
        end = end.saturating_add(group.num_rows().max(0) as u64);
        if rows.peek().is_none_or(|it| it.0 >= end) {
            continue;
        }
        let read_ahead =
            (READ_AHEAD / columns.iter().flatten().count().max(1) as u64).max(32 << 10);
        let readers = columns.iter().map(|it| {
            it.map_or(Ok(None), |(id, _)| {
                column_reader(&source, size, group, id, read_ahead)
            })
        });
        let mut readers: Vec<_> = readers.collect::<Result<_, _>>().map_err(failed)?;
        let batch_rows = (BATCH_BYTES / (group.total_byte_size() / group.num_rows().max(1)).max(1))
            .clamp(1, BATCH_ROWS) as u64;
        while let Some(&(first, _)) = rows.peek().filter(|it| it.0 < end) {
            let count = batch_rows.min(end - first);
            readers
                .iter_mut()
                .flatten()
                .try_for_each(|it| it.read((first - at) as usize, count as usize))
                .map_err(failed)?;
            at = first + count;
            while let Some((position, tag)) = rows.next_if(|it| it.0 < at) {
                row.clear();
                for (wanted, reader) in columns.iter().zip(&readers) {
                    match (wanted, reader) {
                        (Some((_, kind)), Some(reader)) => {
                            kind.convert(reader.cell((position - first) as usize))
                        }
                        (Some(_), None) => Cell::Null,
                        (None, _) => Cell::Absent,
                    }
                    .write(&mut row);
                }
                each(tag, &row)?;
            }
        }
    }
    rows.next().map_or(Ok(()), |_| {
        Err(damaged(
            &file.path,
            "it has fewer rows than its manifest says",
        ))
    })
}

fn column_reader(
    source: &Arc<dyn ReadAt>,
    size: u64,
    group: &RowGroupMetaData,
    id: i32,
    read_ahead: u64,
) -> Result<Option<Box<dyn ColumnBatch>>, ParquetError> {
    let mut ids = group
        .columns()
        .iter()
        .map(|it| it.column_descr().get_basic_info())
        .map(|it| it.has_id().then(|| it.id()));
    if ids.clone().all(|it| it.is_none()) {
        return Err(ParquetError::General(
            "its columns have no field ids".to_owned(),
        ));
    }
    let Some(chunk) = ids.position(|it| it == Some(id)).map(|at| group.column(at)) else {
        return Ok(None);
    };
    let start = chunk
        .dictionary_page_offset()
        .unwrap_or(chunk.data_page_offset());
    let end = u64::try_from(start)?
        .saturating_add(chunk.compressed_size().try_into()?)
        .min(size);
    let pages = SerializedPageReader::new(
        Arc::new(Window::new(source, end, read_ahead)),
        chunk,
        group.num_rows().try_into()?,
        None,
    )?;
    fn batch<T: DataType>(
        reader: ColumnReaderImpl<T>,
        is_optional: bool,
        cell: fn(&T::T) -> Cell<'_>,
    ) -> Box<dyn ColumnBatch> {
        Box::new(Batch {
            reader,
            is_optional,
            cell,
            values: Vec::new(),
            levels: Vec::new(),
            places: Vec::new(),
        })
    }
    let (column, pages) = (chunk.column_descr_ptr(), Box::new(pages));
    let is_optional = column.max_def_level() > 0;
    Ok(Some(match chunk.column_type() {
        Physical::INT32 => {
            batch::<Int32Type>(ColumnReaderImpl::new(column, pages), is_optional, |it| {
                Cell::Int((*it).into())
            })
        }
        Physical::INT64 => {
            batch::<Int64Type>(ColumnReaderImpl::new(column, pages), is_optional, |it| {
                Cell::Int(*it)
            })
        }
        Physical::FLOAT => {
            batch::<FloatType>(ColumnReaderImpl::new(column, pages), is_optional, |it| {
                Cell::Float((*it).into())
            })
        }
        Physical::DOUBLE => {
            batch::<DoubleType>(ColumnReaderImpl::new(column, pages), is_optional, |it| {
                Cell::Float(*it)
            })
        }
        Physical::BYTE_ARRAY => {
            batch::<ByteArrayType>(ColumnReaderImpl::new(column, pages), is_optional, |it| {
                Cell::Bytes(it.data())
            })
        }
        Physical::FIXED_LEN_BYTE_ARRAY => batch::<FixedLenByteArrayType>(
            ColumnReaderImpl::new(column, pages),
            is_optional,
            |it| Cell::Decimal(decimal_of(it.data())),
        ),
        other => {
            return Err(ParquetError::General(format!(
                "a column has the type {other}"
            )));
        }
    }))
}

trait ColumnBatch {
    /// Passes over `skipped` rows, and reads `count`.
    fn read(&mut self, skipped: usize, count: usize) -> Result<(), ParquetError>;

    fn cell(&self, row: usize) -> Cell<'_>;
}

struct Batch<T: DataType> {
    reader: ColumnReaderImpl<T>,
    is_optional: bool,
    cell: fn(&T::T) -> Cell<'_>,
    values: Vec<T::T>,
    levels: Vec<i16>,
    /// For each row, its index among the values. That of a NULL is past their end.
    places: Vec<usize>,
}

impl<T: DataType> ColumnBatch for Batch<T> {
    fn read(&mut self, skipped: usize, count: usize) -> Result<(), ParquetError> {
        self.values.clear();
        self.levels.clear();
        self.places.clear();
        if self.reader.skip_records(skipped)? != skipped
            || self
                .reader
                .read_records(count, Some(&mut self.levels), None, &mut self.values)?
                .0
                != count
        {
            return Err(ParquetError::EOF("a column ends early".to_owned()));
        }
        let mut next = 0..;
        let has_value = |row: usize| !self.is_optional || self.levels.get(row) == Some(&1);
        self.places.extend((0..count).map(|row| {
            has_value(row)
                .then(|| next.next())
                .flatten()
                .unwrap_or(usize::MAX)
        }));
        Ok(())
    }

    fn cell(&self, row: usize) -> Cell<'_> {
        self.values
            .get(self.places[row])
            .map_or(Cell::Null, self.cell)
    }
}

/// The file up to `end`. It reads ahead, since each read may be a request.
#[derive(Clone)]
struct Window {
    source: Arc<dyn ReadAt>,
    end: u64,
    read_ahead: u64,
    /// The offset and the bytes of the last read.
    held: Arc<Mutex<(u64, Bytes)>>,
}

impl Window {
    fn new(source: &Arc<dyn ReadAt>, end: u64, read_ahead: u64) -> Self {
        Self {
            source: Arc::clone(source),
            end,
            read_ahead,
            held: Arc::default(),
        }
    }

    fn bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let end = start
            .checked_add(length)
            .filter(|it| *it <= self.end)
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let held = &mut *self.held.lock().map_err(|_| io::ErrorKind::Other)?;
        if length == 0 {
            return Ok(Bytes::new());
        }
        if start < held.0 || end > held.0 + held.1.len() as u64 {
            let range = start..end.max(start + self.read_ahead).min(self.end);
            *held = (start, self.source.read_at(range).map_err(io::Error::other)?);
        }
        Ok(held
            .1
            .slice((start - held.0) as usize..(end - held.0) as usize))
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.end
    }
}

impl ChunkReader for Window {
    type T = WindowCursor;

    fn get_read(&self, start: u64) -> Result<WindowCursor, ParquetError> {
        Ok(WindowCursor(self.clone(), start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.bytes(start, length as u64)?)
    }
}

struct WindowCursor(Window, u64);

impl Read for WindowCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.0.bytes(
            self.1,
            self.0.end.saturating_sub(self.1).min(buffer.len() as u64),
        )?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.1 += bytes.len() as u64;
        Ok(bytes.len())
    }
}
