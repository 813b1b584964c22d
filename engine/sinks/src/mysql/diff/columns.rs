//! How each column is read on both servers, so that equal values give equal bytes.

use binspool_delivery::diff::RowStream;
use binspool_mysql::literal::key as literal;
use binspool_mysql::sql::quote_name;
use binspool_types::charset::Charset;
use binspool_types::definition::same_name;
use binspool_types::error::Error;
use binspool_types::row::{ColumnLayout, Encoding, Presence, Special, TableLayout, TableName};

/// A longer value crosses the network as its hash.
const LONGEST_SENT: usize = 512;

/// From `information_schema`.
pub struct ServerColumn {
    pub name: String,
    /// In words that all servers share.
    declared: String,
    pub charset: Option<Charset>,
    collation: String,
    is_nullable: bool,
    is_generated: bool,
}

/// A condition on `information_schema`.
pub fn naming(table: &TableName) -> String {
    let mut sql = String::new();
    for (start, name) in [
        ("table_schema = ", &table.db),
        (" AND table_name = ", &table.table),
    ] {
        sql += start;
        literal::string(Charset::Utf8mb3, name.as_bytes(), &mut sql);
    }
    sql
}

/// Empty if there is no such table.
pub fn describe(server: &mut dyn RowStream, table: &TableName) -> Result<Vec<ServerColumn>, Error> {
    let sql = format!(
        "SELECT column_name, column_type, character_set_name, collation_name, is_nullable, LOWER(extra) \
         FROM information_schema.columns WHERE {} ORDER BY ordinal_position",
        naming(table)
    );
    let rows = server
        .texts(&sql)?
        .into_iter()
        .flat_map(<[String; 6]>::try_from);
    Ok(rows
        .map(
            |[name, declared, charset, collation, nullable, extra]| ServerColumn {
                name,
                declared: plain_type(&declared),
                charset: Charset::from_name(&charset),
                collation: collation.replace("utf8mb3", "utf8"),
                is_nullable: nullable == "YES",
                is_generated: extra.contains("virtual generated")
                    || extra.contains("stored generated"),
            },
        )
        .collect())
}

fn plain_type(declared: &str) -> String {
    let (name, rest) = declared.split_at(declared.find(['(', ' ']).unwrap_or(declared.len()));
    match name {
        "enum" | "set" => declared.to_owned(),
        "geomcollection" => "geometrycollection".to_owned(),
        "year" => name.to_owned(),
        // Only older servers print a display width.
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => {
            [name, rest.rsplit(')').next().unwrap_or_default()].concat()
        }
        // MariaDB adds comments on how a column is stored.
        _ => declared.split(" /*").next().unwrap_or_default().to_owned(),
    }
}

/// A column that both tables have.
pub struct ComparedColumn {
    pub name: String,
    value: String,
    is_nullable: bool,
    size: ValueSize,
}

#[derive(Clone, Copy)]
enum ValueSize {
    /// A number or a time, whose text has no comma.
    Scalar,
    String,
    /// It may not fit into a packet beside others.
    Unbounded,
}

pub struct ComparedColumns {
    pub shared: Vec<ComparedColumn>,
    pub unlike: Vec<String>,
    /// Whether a range of keys has the same rows on both servers.
    pub has_same_order: bool,
    pub has_key_types: bool,
}

impl ComparedColumns {
    /// `is_same_server_kind` says that the target has every type and charset of the source.
    pub fn new(
        layout: &TableLayout,
        [source, target]: [&[ServerColumn]; 2],
        is_same_server_kind: bool,
    ) -> Self {
        let mut columns = Self {
            shared: Vec::new(),
            unlike: Vec::new(),
            has_same_order: true,
            has_key_types: true,
        };
        for (index, column) in layout
            .columns
            .iter()
            .enumerate()
            .filter(|(_, it)| it.presence == Presence::Shown)
        {
            let [own, other] =
                [source, target].map(|all| all.iter().find(|it| same_name(&it.name, &column.name)));
            // MariaDB does not list the implicit columns of system versioning.
            let Some(own) = own else { continue };
            let is_period = column.generated
                && column.encoding == Encoding::Timestamp { digits: 6 }
                && layout.row_end().is_some();
            let Some(other) = other else {
                columns
                    .unlike
                    .extend((!is_period).then(|| column.name.clone()));
                continue;
            };
            let is_mapped = !is_same_server_kind
                && (column.special.is_some_and(|it| it != Special::Bool)
                    || matches!(column.encoding, Encoding::Vector { .. }));
            // Servers print the labels of an ENUM in ways of their own.
            let has_plain_labels = |it: &ServerColumn| {
                it.declared
                    .bytes()
                    .all(|it| it.is_ascii_alphanumeric() || b"(',)_- ".contains(&it))
            };
            let is_same_type = own.declared == other.declared
                || !is_same_server_kind && !column.labels.is_empty() && !has_plain_labels(own);
            if !is_mapped && (!is_same_type || is_same_server_kind && own.charset != other.charset)
            {
                columns.unlike.push(column.name.clone());
            }
            if layout.key.contains(&index) {
                columns.has_key_types &= is_same_type && own.charset == other.charset;
                columns.has_same_order &= columns.has_key_types && own.collation == other.collation;
            }
            // Both compute it from what is compared anyway, or from the time.
            if !(is_period || own.is_generated && other.is_generated) {
                let (value, size) = value(column, is_same_type, own.charset == other.charset);
                columns.shared.push(ComparedColumn {
                    name: column.name.clone(),
                    value,
                    is_nullable: own.is_nullable || other.is_nullable,
                    size,
                });
            }
        }
        let extra = target
            .iter()
            .filter(|it| layout.position(&it.name).is_none());
        columns.unlike.extend(extra.map(|it| it.name.clone()));
        columns
    }

    /// An expression that is the same for two rows only if all their values are.
    pub fn row(&self) -> String {
        let parts = self.shared.iter().map(
            |ComparedColumn {
                 value,
                 is_nullable,
                 size,
                 ..
             }| {
                let null = if *is_nullable {
                    format!(",ISNULL({value})")
                } else {
                    String::new()
                };
                match size {
                    ValueSize::Scalar => format!("{null},{value}"),
                    ValueSize::String => format!("{null},LENGTH({value}),CAST({value} AS BINARY)"),
                    ValueSize::Unbounded => format!("{null},CAST(SHA2({value},256) AS BINARY)"),
                }
            },
        );
        format!("CONCAT_WS(',',''{})", parts.collect::<String>())
    }

    /// Roughly how many bytes a row has.
    pub fn row_size(&self) -> String {
        self.shared.iter().fold("0".to_owned(), |sum, it| {
            format!("{sum}+IFNULL(LENGTH({}),0)", it.value)
        })
    }

    /// An expression of bounded size for each cell.
    pub fn cells(&self) -> impl Iterator<Item = String> {
        self.shared.iter().map(|ComparedColumn { value, size, .. }| match size {
            ValueSize::Scalar => value.clone(),
            _ => format!("IF(LENGTH({value})>{LONGEST_SENT},CAST(SHA2({value},256) AS BINARY),CAST({value} AS BINARY))"),
        })
    }
}

fn value(column: &ColumnLayout, is_same_type: bool, is_same_charset: bool) -> (String, ValueSize) {
    let name = quote_name(&column.name);
    let as_text = format!("CONVERT({name} USING utf8mb4)");
    let cast = |to: &str| {
        if is_same_type {
            name.clone()
        } else {
            format!("CAST({name} AS {to})")
        }
    };
    let scalar = match column.encoding {
        _ if matches!(
            column.special,
            Some(Special::Uuid | Special::Inet4 | Special::Inet6)
        ) =>
        {
            return (format!("CAST({name} AS CHAR)"), ValueSize::String);
        }
        Encoding::Json { .. } => return (as_text, ValueSize::Unbounded),
        Encoding::Geometry { .. } | Encoding::Vector { .. } => {
            return (format!("CAST({name} AS BINARY)"), ValueSize::Unbounded);
        }
        Encoding::Blob { .. } => {
            return (
                if is_same_charset { name } else { as_text },
                ValueSize::Unbounded,
            );
        }
        Encoding::Char { .. } | Encoding::VarChar { .. } => {
            return (
                if is_same_charset { name } else { as_text },
                ValueSize::String,
            );
        }
        Encoding::Enum { .. } | Encoding::Set { .. } if !is_same_type => {
            return (as_text, ValueSize::String);
        }
        Encoding::Enum { .. } | Encoding::Set { .. } | Encoding::Bit { .. } => {
            format!("({name}|0)")
        }
        Encoding::Year if column.declared == "year(2)" => format!("YEAR({name})"),
        // This drops the zeros of ZEROFILL.
        Encoding::Int { .. } | Encoding::Year => format!("({name}+0)"),
        // As text, a FLOAT has too few digits.
        Encoding::Float | Encoding::Double => format!("({name}+0e0)"),
        Encoding::Decimal { .. } => cast("DECIMAL(65,30)"),
        Encoding::Time { .. } | Encoding::OldTime { .. } => cast("TIME(6)"),
        _ => cast("DATETIME(6)"),
    };
    (scalar, ValueSize::Scalar)
}
