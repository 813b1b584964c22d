//! The field `cascades`: what a change did to the rows that refer to it.

use binspool_types::definition::ReferenceAction;
use binspool_types::print::Output;
use binspool_types::row::{Cascades, Effect, RowsHead};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Referring, Result, Side};

use crate::envelope::label;
use crate::row::JsonRow;

#[cold]
pub fn write(
    cascades: &Cascades,
    head: &RowsHead<'_>,
    row: &mut JsonRow<impl RowSource>,
    out: &mut Output,
) -> Result {
    let Some(change) = row.row.parent_change(head, cascades)? else {
        return Ok(());
    };
    let mut is_open = false;
    for reference in cascades.direct().filter(|it| it.is_captured) {
        let (Some(effect), referring) = (
            reference.effect(&change.effect),
            change.referring(reference),
        ) else {
            continue;
        };
        if matches!(referring, Referring::Nothing) {
            continue;
        }
        out.bytes(if std::mem::replace(&mut is_open, true) {
            b","
        } else {
            b",\"cascades\":["
        });
        out.bytes(b"{\"db\":");
        out.text(&reference.child.db);
        out.bytes(b",\"table\":");
        out.text(&reference.child.table);
        out.bytes(b",\"action\":");
        out.text(match effect {
            Effect::Delete => "delete",
            _ if change.effect.is_set() && reference.on_update == ReferenceAction::Cascade => {
                "update"
            }
            Effect::Set(_) => "set_null",
        });
        out.bytes(b",\"where\":");
        if let Referring::Values(indexes) = referring {
            for (nth, (name, &index)) in reference.columns.iter().zip(indexes).enumerate() {
                out.byte(if nth == 0 { b'{' } else { b',' });
                label(name, out);
                row.column(index, Side::First, out)?;
            }
            out.byte(b'}');
        } else {
            out.null();
        }
        out.byte(b'}');
    }
    out.prefix(b"]", usize::from(is_open));
    Ok(())
}
