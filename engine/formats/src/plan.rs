//! All that can be worked out about a table before its first row.

use std::sync::Arc;

use binspool_types::row::{Presence, TableLayout, TableName};
use binspool_types::value::cells::RowShape;

use super::dialect;
use super::envelope::{canal, debezium, json, maxwell, nifi};
use super::options::{Format, Options};
use super::output::{Output, Snippet};
use super::spell::{Escape, Spelling};

/// A table, compiled for one [`Renderer`](super::Renderer)'s options.
pub struct TablePlan {
    pub(super) layout: TableLayout,
    /// These three are shared by the tables that have the same columns.
    pub(super) shape: Arc<RowShape>,
    /// The columns that the output names.
    pub(super) columns: Arc<[Column]>,
    pub(super) key: Arc<[Column]>,
    /// A keyed record up to its key.
    pub(super) topic: Snippet,
    /// The fields that name the table, as the format has them. Canal's name its columns.
    pub(super) heading: Snippet,
    /// The name of its database, as a JSON string.
    pub(super) db: Snippet,
}

pub(super) struct Column {
    /// Its place in the layout, and so among a row's cells.
    pub index: usize,
    /// What comes before its value, such as `"name":`.
    pub label: Snippet,
    pub spelling: Spelling,
    pub quoted: bool,
}

impl TablePlan {
    pub(super) fn new(layout: TableLayout, options: &Options) -> Self {
        let format = options.format;
        let column = |index: usize, in_key: bool| {
            let column = layout.columns.get(index)?;
            let spelling = dialect::spelling(column, options);
            let label = Snippet::new(|out| match (format, in_key) {
                (Format::Nifi, false) => nifi::column_label(index, column, out),
                (Format::Maxwell, true) => label(&maxwell::key_name(column), out),
                _ => label(&column.name, out),
            });
            (column.presence == Presence::Shown).then(|| Column {
                index,
                label,
                quoted: dialect::quoted(&spelling, format),
                spelling,
            })
        };
        let key = layout
            .key
            .iter()
            .filter_map(|&index| column(index, true))
            .collect();
        let columns = (0..layout.columns.len())
            .filter_map(|index| column(index, false))
            .collect();
        Self::named(
            Arc::new(RowShape::new(&layout)),
            columns,
            key,
            layout,
            options,
        )
    }

    /// The plan of another table that has the same columns.
    pub(super) fn for_table(&self, name: TableName, options: &Options) -> Self {
        let layout = TableLayout {
            name,
            columns: Arc::clone(&self.layout.columns),
            key: self.layout.key.clone(),
        };
        let [columns, key] = [&self.columns, &self.key].map(Arc::clone);
        Self::named(Arc::clone(&self.shape), columns, key, layout, options)
    }

    fn named(
        shape: Arc<RowShape>,
        columns: Arc<[Column]>,
        key: Arc<[Column]>,
        layout: TableLayout,
        options: &Options,
    ) -> Self {
        let name = &layout.name;
        let heading = Snippet::new(|out| match options.format {
            Format::Json => json::heading(&name.db, Some(&name.table), out),
            Format::Debezium => debezium::heading(name, out),
            Format::Canal => canal::heading(&layout, out),
            Format::Maxwell => maxwell::heading(&name.db, Some(&name.table), out),
            Format::Nifi => nifi::heading(name, out),
        });
        Self {
            shape,
            columns,
            key,
            topic: topic(&format!("{}.{name}", options.name)),
            heading,
            db: Snippet::new(|out| out.string(&name.db, Escape::default())),
            layout,
        }
    }

    /// Roughly how much memory it takes, beside what it may share.
    pub fn own_bytes(&self) -> usize {
        size_of::<Self>() + 256 + self.heading.size()
    }

    pub fn layout(&self) -> &TableLayout {
        &self.layout
    }
}

pub(super) fn label(name: &str, out: &mut Output) {
    out.string(name, Escape::default());
    out.byte(b':');
}

/// Kafka allows few characters in a topic's name.
pub fn topic_name(name: &str) -> String {
    name.replace(
        |it: char| !it.is_ascii_alphanumeric() && !matches!(it, '.' | '-'),
        "_",
    )
}

/// A keyed record up to its key.
pub(super) fn topic(name: &str) -> Snippet {
    Snippet::new(|out| {
        out.fixed(b"{\"topic\":\"");
        out.bytes(topic_name(name).as_bytes());
        out.fixed(b"\",\"key\":");
    })
}
