//! Which lines a row becomes: keys, tombstones, and a change of key in two halves.

use binspool_types::value::Result;
use binspool_types::value::source::Source;

use super::envelope::{Action, Change, canal, debezium, json, maxwell, nifi};
use super::options::Format;
use super::output::Output;
use super::row::{Row, Side};

#[inline]
pub fn write(change: &Change, row: &mut Row<impl Source>, out: &mut Output) -> Result {
    let options = &change.context.options;
    let splits = options.keyed || options.format == Format::Debezium;
    if !(splits && change.action == Action::Update && row.key_changed()?) {
        return lines(change, row, out);
    }
    let (mut delete, mut create) = (*change, *change);
    delete.action = Action::Delete;
    delete.ordinal.last = false;
    create.action = Action::Create(Side::Merged);
    lines(&delete, row, out)?;
    lines(&create, row, out)
}

fn lines(change: &Change, row: &mut Row<impl Source>, out: &mut Output) -> Result {
    let options = &change.context.options;
    if options.keyed {
        up_to_value(change, row, out)?;
    }
    match options.format {
        Format::Json => json::change(change, row, out),
        Format::Debezium => debezium::change(change, row, out),
        Format::Canal => canal::change(change, row, out),
        Format::Maxwell => maxwell::change(change, row, out),
        Format::Nifi => nifi::change(change, row, out),
    }?;
    if options.keyed {
        out.byte(b'}');
        if change.action == Action::Delete {
            out.end_line()?;
            up_to_value(change, row, out)?;
            out.fixed(b"null}");
        }
    }
    out.end_line()
}

fn up_to_value(change: &Change, row: &mut Row<impl Source>, out: &mut Output) -> Result {
    let side = change.action.latest();
    row.require_key(side)?;
    out.snippet(&row.plan.topic);
    if row.plan.key.is_empty() {
        out.null();
    } else if change.context.options.format == Format::Maxwell {
        maxwell::key(row, side, out)?;
    } else {
        row.object(&row.plan.key, side, out)?;
    }
    out.fixed(b",\"value\":");
    Ok(())
}
