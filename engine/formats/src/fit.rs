//! Refuses the rows that a reader of schemas or of flat records would take for other rows.

use binspool_types::error::Error;
use binspool_types::row::{ColumnLayout, Special};
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::{Cell, Result, Side, Value, ValueType};

use crate::connect::is_wide_integer;
use crate::envelope::RowAction;
use crate::options::{EncoderOptions, Format};
use crate::plan::Field;
use crate::row::JsonRow;
use crate::value::geometry;

const EXCLUDE: &str =
    "Pass over the change with `binspool skip`, or leave the column out with --exclude-column";

#[inline(never)]
pub fn require_fit(
    row: &mut JsonRow<impl RowSource>,
    action: RowAction,
    options: &EncoderOptions,
) -> Result {
    let columns = row.columns;
    if action.is_tombstone_alone(options) {
        if columns.key.is_empty() {
            return Err(Error::needs_person(
                format!(
                    "{} has no key, so no tombstone can say which row was deleted",
                    row.layout().name
                ),
                "Use --no-tombstones, which marks a delete with __deleted, or leave --flat out",
            )
            .into());
        }
        return check(row, &columns.key, Side::First, options);
    }
    let sides = match options.is_flat {
        true => [Some(action.latest()), None],
        false => [action.before(), action.after()],
    };
    (sides.into_iter().flatten()).try_for_each(|side| check(row, &columns.fields, side, options))
}

fn check(
    row: &mut JsonRow<impl RowSource>,
    fields: &[Field],
    side: Side,
    options: &EncoderOptions,
) -> Result {
    let (layout, has_schemas) = (row.layout(), options.has_schemas());
    for field in fields {
        let column = &layout.columns[field.index];
        let fault = match row.cell(side, field) {
            Cell::Absent if column.generated => Some((
                "is generated and not in the binlog, and a reader would take it for NULL",
                "Leave it out with --exclude-column, and resnapshot the table",
            )),
            Cell::Absent => Some((
                "is not in the row's image, and a reader would take it for NULL",
                "Set binlog_row_image=FULL on the server, and resnapshot the table",
            )),
            Cell::Null if has_schemas && !column.nullable => {
                Some(("is NULL, which its schema forbids", EXCLUDE))
            }
            Cell::Value(cell) if has_schemas => {
                let value_type = row.row.table.columns.types[field.index];
                misfit(row.row.source, column, value_type, cell, options)?
            }
            _ => None,
        };
        if let Some((what, remedy)) = fault {
            let cause = format!("the column {}.{} {what}", layout.name, column.name);
            return Err(Error::needs_person(cause, remedy).into());
        }
    }
    Ok(())
}

/// What is wrong with a value, and the remedy.
fn misfit(
    source: &mut impl RowSource,
    column: &ColumnLayout,
    value_type: ValueType,
    mut cell: Span,
    options: &EncoderOptions,
) -> Result<Option<(&'static str, &'static str)>> {
    use ValueType::{Double, Float, Geometry, Set, UInt, Vector};
    if !matches!(value_type, UInt | Set | Float | Double | Geometry | Vector) {
        return Ok(None);
    }
    let takes_any_float = options.format == Format::Avro;
    let fits = match value_type.decode(source, cell)? {
        Value::UInt(_) if is_wide_integer(column, options) => true,
        Value::UInt(number) if i64::try_from(number).is_err() => {
            return Ok(Some((
                "has a value of 2^63 or more, which a reader would take for a negative one",
                "Pass --bigint-unsigned precise, which makes such columns decimals",
            )));
        }
        Value::Set(bits) => !column.labels.is_empty() || i64::try_from(bits).is_ok(),
        Value::Float(number) => takes_any_float || number.is_finite(),
        Value::Double(number) => takes_any_float || number.is_finite(),
        Value::Geometry(_) => {
            let srid = geometry::take_srid(source, &mut cell)?;
            i32::try_from(srid).is_ok()
                && (column.special != Some(Special::Point)
                    || geometry::coordinates(source, cell)?.is_some_and(|point| {
                        takes_any_float || point.iter().all(|it| it.is_finite())
                    }))
        }
        Value::Vector(_) => {
            let mut fits = cell.len.is_multiple_of(4);
            while fits && !takes_any_float && cell.len > 0 {
                fits = f32::from_bits(cell.uint(source, 4)? as u32).is_finite();
            }
            fits
        }
        _ => true,
    };
    Ok((!fits).then_some(("has a value that its schema cannot hold", EXCLUDE)))
}
