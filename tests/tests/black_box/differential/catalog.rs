//! The tables as the server has them: `information_schema` and SELECT.

use binspool_tests::{ServerDetails, Sql, Version};
use binspool_types::row::TableName;

use super::cells::{Cell, Kind};
use super::{DATABASES, literal, quoted};

pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub data_type: String,
    pub charset: Option<String>,
    /// MariaDB's JSON is text with a check, so the generator marks it with a comment.
    pub holds_json: bool,
    /// An expression over other columns.
    pub computed: bool,
    /// It has no ENUM or SET label that depends on the charset, or that was lost to one.
    pub plain_labels: bool,
}

pub struct Table {
    pub database: String,
    pub name: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    pub details: ServerDetails,
}

pub fn read_tables(sql: &mut Sql, version: Version) -> Vec<Table> {
    let described = sql.rows(&format!(
        "SELECT table_schema, table_name, column_name, data_type, character_set_name,
                column_comment, extra, column_type
         FROM information_schema.columns WHERE table_schema IN ({})
         ORDER BY BINARY table_schema, BINARY table_name, ordinal_position",
        DATABASES.map(literal).join(", ")
    ));
    let tables = described.chunk_by(|a, b| a[..2] == b[..2]);
    let read = |described: &[Vec<Option<String>>]| {
        let [database, name] = [0, 1].map(|index| described[0][index].clone().unwrap());
        let mut table = Table {
            details: ServerDetails::read(sql, &TableName::new(&database, &name)),
            database,
            name,
            columns: described.iter().map(|row| column(row, version)).collect(),
            rows: Vec::new(),
        };
        table.rows = select(sql, &table);
        table
    };
    tables.map(read).collect()
}

fn column(row: &[Option<String>], version: Version) -> Column {
    let text = |index: usize| row[index].clone().unwrap();
    let (data_type, extra) = (text(3), text(6));
    let computed = ["VIRTUAL", "STORED"];
    Column {
        name: text(2),
        kind: Kind::of(&data_type),
        charset: row[4].clone(),
        holds_json: data_type == "json" || version.is_mariadb() && text(5) == "json",
        computed: computed.iter().any(|word| extra.contains(word)),
        plain_labels: text(7).is_ascii()
            && !text(7).ends_with('\'')
            && !text(7).contains('?')
            && !["('',", ",'',", ",'')"]
                .iter()
                .any(|empty| text(7).contains(empty)),
        data_type,
    }
}

fn select(sql: &mut Sql, table: &Table) -> Vec<Vec<Cell>> {
    let columns = table.columns.iter();
    let list: Vec<_> = columns.map(|c| c.kind.select(&quoted(&c.name))).collect();
    let query = format!("SELECT {} FROM {}", list.join(", "), table.sql_name());
    let cells = |row: Vec<Option<Vec<u8>>>| {
        let pairs = row.into_iter().zip(&table.columns);
        let cell =
            |(bytes, column): (Option<Vec<u8>>, &Column)| Some(column.kind.selected(&bytes?));
        pairs.map(cell).collect()
    };
    sql.raw_rows(&query).into_iter().map(cells).collect()
}
