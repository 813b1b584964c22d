//! Maxwell's records, with its default settings.

use binspool_types::change::{Ordinal, Statement, StatementKind, StatementKinds};
use binspool_types::print::{DocumentStyle, Output};
use binspool_types::row::{ColumnLayout, TableName};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Result, Side, ValueType};

use crate::context::ChangeContext;
use crate::envelope::{Envelope, RowAction, RowChange, first_table, label};
use crate::options::EncoderOptions;
use crate::record::RecordWriter;
use crate::row::JsonRow;
use crate::value::{GeometryStyle, MemberStyle, Style};

#[derive(Default)]
pub struct Maxwell;

impl Envelope for Maxwell {
    /// This format's consumers expect rows alone, so statements need a topic of their own.
    fn statements(options: &EncoderOptions) -> StatementKinds {
        if options.keyed {
            StatementKinds::FROM_SOURCE
        } else {
            StatementKinds::NONE
        }
    }

    fn style(_: &ColumnLayout, _: ValueType, _: &EncoderOptions) -> Style {
        Style {
            members: MemberStyle::Array,
            document: DocumentStyle {
                is_quoted: false,
                is_as_server: false,
            },
            geometry: GeometryStyle::Wkt,
            ..Style::BASE
        }
    }

    fn key_label(column: &ColumnLayout, out: &mut Output) {
        label(&format!("pk.{}", column.name.to_lowercase()), out);
    }

    fn table_heading(name: &TableName, out: &mut Output) {
        heading(&name.db, Some(&name.table), out);
    }

    fn open_key(row: &mut JsonRow<impl RowSource>, side: Side, out: &mut Output) -> Result {
        out.snippet(&row.table.heading);
        row.fields(&row.columns.key, side, true, out)
    }

    #[inline]
    fn row(change: &RowChange, row: &mut JsonRow<impl RowSource>, out: &mut Output) -> Result {
        out.snippet(&row.table.heading);
        out.fixed(b",\"type\":");
        out.text(match change.action {
            RowAction::Create(_) => "insert",
            RowAction::Update => "update",
            RowAction::Delete => "delete",
            // Flink's reader fails on any other type in a topic.
            RowAction::Read if change.context.options.keyed => "insert",
            RowAction::Read => "bootstrap-insert",
        });
        out.fixed(b",\"ts\":");
        out.unsigned(change.head.timestamp.into());
        if change.action != RowAction::Read {
            if let Some(xid) = change.context.transaction.xid {
                out.fixed(b",\"xid\":");
                out.unsigned(xid);
            }
            if change.ordinal.last {
                out.fixed(b",\"commit\":true");
            } else {
                out.fixed(b",\"xoffset\":");
                out.unsigned(change.ordinal.index);
            }
        }
        out.fixed(b",\"data\":");
        row.image(Some(change.action.latest()), out)?;
        if change.action == RowAction::Update && row.old_values(b",\"old\":{", out)? {
            out.byte(b'}');
        }
        out.byte(b'}');
        Ok(())
    }

    fn statement(
        context: &ChangeContext,
        statement: &Statement,
        _: Ordinal,
        records: &mut RecordWriter,
    ) -> Result {
        let kind = match statement.kind {
            StatementKind::CreateDatabase => "database-create",
            StatementKind::AlterDatabase => "database-alter",
            StatementKind::DropDatabase => "database-drop",
            StatementKind::CreateTable => "table-create",
            StatementKind::AlterTable
            | StatementKind::RenameTable
            | StatementKind::CreateIndex
            | StatementKind::DropIndex => "table-alter",
            StatementKind::DropTable => "table-drop",
            StatementKind::Truncate => "table-truncate",
            StatementKind::CopyBegin
            | StatementKind::CopyEnd
            | StatementKind::SnapshotBegin
            | StatementKind::SnapshotEnd
            | StatementKind::RowRepair => return Ok(()),
        };
        context.notice(records, |out| {
            heading(&statement.db, first_table(statement), out);
            out.fixed(b",\"type\":");
            out.text(kind);
            out.fixed(b",\"ts\":");
            out.millis(statement.timestamp);
            out.fixed(b",\"sql\":");
            out.text(&statement.sql);
            out.byte(b'}');
        })
    }
}

/// The start of a record, and of its key.
fn heading(db: &str, table: Option<&str>, out: &mut Output) {
    out.fixed(b"{\"database\":");
    out.text(db);
    if let Some(table) = table {
        out.fixed(b",\"table\":");
        out.text(table);
    }
}
