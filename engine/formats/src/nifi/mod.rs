//! The events of NiFi's CaptureChangeMySQL in position mode, with begin, commit and DDL on.

use binspool_types::change::{Ordinal, Statement, StatementKind, StatementKinds, Transaction};
use binspool_types::charset::Charset;
use binspool_types::print::Output;
use binspool_types::row::{ColumnLayout, RowsHead, TableName};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Cell, Result, Side, ValueType};

use crate::context::ChangeContext;
use crate::envelope::{Envelope, RowAction, RowChange};
use crate::jdbc;
use crate::options::EncoderOptions;
use crate::record::RecordWriter;
use crate::row::JsonRow;
use crate::value::{BitStyle, MemberStyle, Style, TemporalStyle};

/// Encloses a transaction's rows in `begin` and `commit`.
#[derive(Default)]
pub struct Nifi {
    /// The database of the transaction's first row, once its `begin` is written.
    db: Option<String>,
}

impl Envelope for Nifi {
    const IS_STATELESS: bool = false;

    fn statements(_: &EncoderOptions) -> StatementKinds {
        use StatementKind::{AlterDatabase, CreateDatabase, CreateIndex, DropIndex};
        [CreateDatabase, AlterDatabase, CreateIndex, DropIndex]
            .into_iter()
            .fold(StatementKinds::FROM_SOURCE, StatementKinds::without)
    }

    fn style(_: &ColumnLayout, _: ValueType, _: &EncoderOptions) -> Style {
        Style {
            bits: BitStyle::Positions,
            temporal: TemporalStyle::Java,
            bytes_as: Some(Charset::Utf8mb4),
            members: MemberStyle::Number,
            ..Style::BASE
        }
    }

    /// NiFi's events merge values that keys must tell apart: bytes that are no UTF-8, fractions and invalid dates.
    fn key_style(column: &ColumnLayout, value_type: ValueType, options: &EncoderOptions) -> Style {
        Style {
            bytes_as: None,
            temporal: TemporalStyle::JavaKey,
            ..Self::style(column, value_type, options)
        }
    }

    fn label(index: usize, column: &ColumnLayout, out: &mut Output) {
        out.fixed(b"{\"id\":");
        out.unsigned(index as u64 + 1);
        out.fixed(b",\"name\":");
        out.text(&column.name);
        out.fixed(b",\"column_type\":");
        out.signed(jdbc::driver_type(column).into());
    }

    fn table_heading(name: &TableName, out: &mut Output) {
        out.text(&name.db);
        out.fixed(b",\"table_name\":");
        out.text(&name.table);
        out.fixed(b",\"table_id\":");
    }

    fn save_to(&self, copy: &mut Self) {
        copy.db.clone_from(&self.db);
    }

    fn skip_rows(&mut self, db: &str) {
        self.db.get_or_insert_with(|| db.to_owned());
    }

    fn before_rows(
        &mut self,
        context: &ChangeContext,
        db: &str,
        head: &RowsHead,
        records: &mut RecordWriter,
    ) -> Result {
        if self.db.is_some() {
            return Ok(());
        }
        self.db = Some(db.to_owned());
        bracket(
            context,
            "begin",
            db,
            head.timestamp,
            context.transaction.begin_position,
            records,
        )
    }

    fn after_transaction(&mut self, context: &ChangeContext, records: &mut RecordWriter) -> Result {
        let Transaction {
            timestamp,
            commit_position,
            ..
        } = context.transaction;
        self.db.take().map_or(Ok(()), |db| {
            bracket(context, "commit", &db, timestamp, commit_position, records)
        })
    }

    #[inline]
    fn row(change: &RowChange, row: &mut JsonRow<impl RowSource>, out: &mut Output) -> Result {
        let kind = match change.action {
            RowAction::Create(_) | RowAction::Read => "insert",
            RowAction::Update => "update",
            RowAction::Delete => "delete",
        };
        let (head, side) = (change.head, change.action.latest());
        opening(change.context, kind, head.timestamp, head.position, out);
        out.snippet(&row.table.heading);
        out.unsigned(head.table_id);
        out.fixed(b",\"columns\":[");
        let mut comma = false;
        for column in row.columns.fields.iter() {
            if row.cell(side, column) == Cell::Absent {
                continue;
            }
            out.prefix(b",", usize::from(std::mem::replace(&mut comma, true)));
            out.snippet(&column.label);
            if change.action == RowAction::Update && row.cell(Side::First, column) != Cell::Absent {
                out.fixed(b",\"last_value\":");
                row.value(column, Side::First, out)?;
            }
            out.fixed(b",\"value\":");
            row.value(column, side, out)?;
            out.byte(b'}');
        }
        out.fixed(b"]}");
        Ok(())
    }

    fn statement(
        context: &ChangeContext,
        statement: &Statement,
        _: Ordinal,
        records: &mut RecordWriter,
    ) -> Result {
        context.notice(records, |out| {
            opening(context, "ddl", statement.timestamp, statement.position, out);
            out.text(&statement.default_db);
            out.fixed(b",\"table_name\":null,\"table_id\":null,\"query\":");
            out.text(&statement.sql);
            out.byte(b'}');
        })
    }
}

fn opening(context: &ChangeContext, kind: &str, timestamp: u32, position: u64, out: &mut Output) {
    out.fixed(b"{\"type\":");
    out.text(kind);
    out.fixed(b",\"timestamp\":");
    out.millis(timestamp);
    out.fixed(b",\"binlog_filename\":");
    out.bytes(&context.file);
    out.fixed(b",\"binlog_position\":");
    out.unsigned(position);
    out.fixed(b",\"database\":");
}

/// Writes a `begin` or a `commit`.
fn bracket(
    context: &ChangeContext,
    kind: &str,
    db: &str,
    timestamp: u32,
    position: u64,
    records: &mut RecordWriter,
) -> Result {
    context.notice(records, |out| {
        opening(context, kind, timestamp, position, out);
        out.text(db);
        out.byte(b'}');
    })
}
