//! Writes rows to one Parquet file, a row group at a time.

use std::sync::Arc;

use binspool_types::error::Error;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::data_type::{
    ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type as ParquetType;

use super::cell::{Cell, Type, decimal_of, decimal_width};
use super::manifest::{DataFile, FileDetails, PARQUET};
use crate::iceberg::transport::{Bytes, IcebergTransport, REFILL, Upload};

const GROUP_BYTES: usize = 24 << 20;
const GROUP_ROWS: usize = 1 << 19;
const BATCH_ROWS: usize = 1024;
/// A column with more distinct bytes than this gains little from a dictionary.
const DICTIONARY_BYTES: usize = 64 << 10;

pub struct ParquetColumn<'a> {
    pub id: i32,
    pub name: &'a str,
    pub kind: Type,
    pub is_required: bool,
}

pub struct ParquetWriter {
    path: String,
    writer: SerializedFileWriter<Vec<u8>>,
    upload: Box<dyn Upload>,
    /// Each column's id and type.
    columns: Vec<(i32, Type)>,
    /// The next group's cells, by column. A pass over whole rows for each column would miss the CPU's cache at every cell.
    cells: Vec<Vec<u8>>,
    group_rows: usize,
    group_bytes: usize,
}

impl ParquetWriter {
    pub fn create<'a>(
        transport: &dyn IcebergTransport,
        path: String,
        columns: impl Iterator<Item = ParquetColumn<'a>>,
    ) -> Result<Self, Error> {
        let columns: Vec<_> = columns.collect();
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .build();
        let writer = columns
            .iter()
            .map(|it| column_type(it).map(Arc::new))
            .collect::<Result<_, _>>()
            .and_then(|fields| {
                ParquetType::group_type_builder("table")
                    .with_fields(fields)
                    .build()
            })
            .and_then(|schema| {
                SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties))
            });
        Ok(Self {
            writer: writer.map_err(unwritable)?,
            upload: transport.create(&path)?,
            path,
            columns: columns.iter().map(|it| (it.id, it.kind)).collect(),
            cells: vec![Vec::new(); columns.len()],
            group_rows: 0,
            group_bytes: 0,
        })
    }

    pub fn push(&mut self, mut row: &[u8]) -> Result<(), Error> {
        if self.group_bytes + row.len() > GROUP_BYTES || self.group_rows == GROUP_ROWS {
            self.write_group().map_err(unwritable)?;
            self.pass_on()?;
        }
        self.group_rows += 1;
        self.group_bytes += row.len();
        for column in &mut self.cells {
            Cell::read(&mut row).unwrap_or(Cell::Absent).write(column);
        }
        Ok(())
    }

    /// The file has no partition yet.
    pub fn finish(mut self) -> Result<DataFile, Error> {
        let footer = self
            .write_group()
            .and_then(|()| self.writer.finish())
            .map_err(unwritable)?;
        self.pass_on()?;
        self.upload.finish()?;
        Ok(DataFile {
            path: self.path,
            format: PARQUET.to_owned(),
            rows: footer.file_metadata().num_rows(),
            size: self.writer.bytes_written() as i64,
            details: Box::new(details(&self.columns, &footer)),
            ..DataFile::default()
        })
    }

    fn pass_on(&mut self) -> Result<(), Error> {
        self.upload.append(self.writer.inner())?;
        self.writer.inner_mut().clear();
        Ok(())
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        if self.group_rows == 0 {
            return Ok(());
        }
        let mut group = self.writer.next_row_group()?;
        let number = |cell: Cell<'_>| match cell {
            Cell::Int(number) => Some(number),
            Cell::Decimal(number) => number.try_into().ok(),
            _ => None,
        };
        let float = |cell: Cell<'_>| {
            if let Cell::Float(number) = cell {
                Some(number)
            } else {
                None
            }
        };
        for (&(_, kind), buffer) in self.columns.iter().zip(&mut self.cells) {
            let Some(writer) = group.next_column()? else {
                break;
            };
            let cells = Bytes::from(std::mem::take(buffer));
            let column = Column {
                writer,
                cells: &cells,
            };
            match physical(kind) {
                Physical::INT32 => column.write::<Int32Type>(|it| number(it)?.try_into().ok()),
                Physical::INT64 => column.write::<Int64Type>(number),
                Physical::FLOAT => column.write::<FloatType>(|it| Some(float(it)? as f32)),
                Physical::DOUBLE => column.write::<DoubleType>(float),
                Physical::BYTE_ARRAY => column.write::<ByteArrayType>(|it| {
                    if let Cell::Bytes(bytes) = it {
                        Some(cells.slice_ref(bytes).into())
                    } else {
                        None
                    }
                }),
                _ => column.write::<FixedLenByteArrayType>(|it| match (it, kind) {
                    (Cell::Decimal(number), Type::Decimal(precision, _)) => Some(
                        number.to_be_bytes()[16 - decimal_width(precision)..]
                            .to_vec()
                            .into(),
                    ),
                    _ => None,
                }),
            }?;
            // The next group takes the same memory, but no column keeps more than it has just needed.
            *buffer = cells.try_into_mut().map(Vec::from).unwrap_or_default();
            buffer.shrink_to(buffer.len() + buffer.len() / 8);
            buffer.clear();
        }
        group.close()?;
        (self.group_rows, self.group_bytes) = (0, 0);
        Ok(())
    }
}

struct Column<'a> {
    writer: SerializedColumnWriter<'a>,
    cells: &'a [u8],
}

impl Column<'_> {
    fn write<T: DataType>(
        mut self,
        value: impl Fn(Cell<'_>) -> Option<T::T>,
    ) -> Result<(), ParquetError> {
        let writer = self.writer.typed::<T>();
        let is_optional = writer.get_descriptor().max_def_level() > 0;
        let (mut values, mut levels) = (Vec::new(), Vec::new());
        while !self.cells.is_empty() {
            values.clear();
            levels.clear();
            while levels.len() < BATCH_ROWS
                && let Some(cell) = Cell::read(&mut self.cells)
            {
                let is_null = matches!(cell, Cell::Null);
                levels.push(i16::from(!is_null));
                if !is_null {
                    values.push(value(cell).ok_or_else(|| {
                        ParquetError::General(format!(
                            "a value does not fit the column {}",
                            writer.get_descriptor().name()
                        ))
                    })?);
                }
            }
            writer.write_batch(&values, is_optional.then_some(&levels), None)?;
        }
        self.writer.close()
    }
}

fn physical(kind: Type) -> Physical {
    match kind {
        Type::Int | Type::Date | Type::Decimal(..=9, _) => Physical::INT32,
        Type::Long | Type::Timestamp | Type::Timestamptz | Type::Decimal(..=18, _) => {
            Physical::INT64
        }
        Type::Decimal(..) => Physical::FIXED_LEN_BYTE_ARRAY,
        Type::Float => Physical::FLOAT,
        Type::Double => Physical::DOUBLE,
        Type::String | Type::Binary => Physical::BYTE_ARRAY,
    }
}

fn column_type(column: &ParquetColumn<'_>) -> Result<ParquetType, ParquetError> {
    let repetition = if column.is_required {
        Repetition::REQUIRED
    } else {
        Repetition::OPTIONAL
    };
    let builder = ParquetType::primitive_type_builder(column.name, physical(column.kind))
        .with_id(Some(column.id))
        .with_repetition(repetition);
    match column.kind {
        Type::Decimal(precision, scale) => builder
            .with_logical_type(Some(LogicalType::decimal(scale.into(), precision.into())))
            .with_precision(precision.into())
            .with_scale(scale.into())
            .with_length(if precision > 18 {
                decimal_width(precision) as i32
            } else {
                -1
            }),
        Type::Date => builder.with_logical_type(Some(LogicalType::Date)),
        Type::Timestamp | Type::Timestamptz => builder.with_logical_type(Some(
            LogicalType::timestamp(column.kind == Type::Timestamptz, TimeUnit::MICROS),
        )),
        Type::String => builder.with_logical_type(Some(LogicalType::String)),
        _ => builder,
    }
    .build()
}

fn details(columns: &[(i32, Type)], footer: &ParquetMetaData) -> FileDetails {
    let groups = footer.row_groups();
    let start = |group: &RowGroupMetaData| group.column(0).byte_range().0 as i64;
    let mut details = FileDetails {
        split_offsets: groups.iter().map(start).collect(),
        ..FileDetails::default()
    };
    for (at, &(id, kind)) in columns.iter().enumerate() {
        let chunks = groups.iter().map(|it| it.column(at));
        let [sizes, values, nulls, nans] = &mut details.counts;
        sizes.push((id, chunks.clone().map(|it| it.compressed_size()).sum()));
        values.push((id, footer.file_metadata().num_rows()));
        let null_count: Option<u64> = chunks
            .clone()
            .map(|it| it.statistics()?.null_count_opt())
            .sum();
        nulls.extend(null_count.map(|it| (id, it as i64)));
        // MySQL stores no NaN.
        nans.extend(matches!(kind, Type::Float | Type::Double).then_some((id, 0)));
        let ends = chunks
            .filter_map(|it| extremes(it.statistics()?))
            .flatten()
            .map(|it| kind.convert(it));
        let [lower, upper] = &mut details.bounds;
        lower.extend(
            ends.clone()
                .min_by(Cell::order)
                .map(|it| (id, kind.bound(it))),
        );
        upper.extend(ends.max_by(Cell::order).map(|it| (id, kind.bound(it))));
    }
    details
}

/// Parquet cuts long strings so that they still bound the values.
fn extremes(statistics: &Statistics) -> Option<[Cell<'_>; 2]> {
    Some(match statistics {
        Statistics::Int32(it) => [it.min_opt()?, it.max_opt()?].map(|it| Cell::Int((*it).into())),
        Statistics::Int64(it) => [it.min_opt()?, it.max_opt()?].map(|it| Cell::Int(*it)),
        Statistics::Float(it) => [it.min_opt()?, it.max_opt()?].map(|it| Cell::Float((*it).into())),
        Statistics::Double(it) => [it.min_opt()?, it.max_opt()?].map(|it| Cell::Float(*it)),
        Statistics::ByteArray(it) => {
            [it.min_opt()?, it.max_opt()?].map(|it| Cell::Bytes(it.data()))
        }
        Statistics::FixedLenByteArray(it) => {
            [it.min_opt()?, it.max_opt()?].map(|it| Cell::Decimal(decimal_of(it.data())))
        }
        _ => return None,
    })
}

fn unwritable(why: ParquetError) -> Error {
    Error::needs_person(format!("a Parquet file cannot be written: {why}"), REFILL)
}
