//! What the parser makes of a statement.

use std::collections::BTreeSet;

use binspool_types::change::{StatementKind, Unlogged};
use binspool_types::charset::{Charset, Collation};
use binspool_types::definition::{Column, DefaultValue, ForeignKey, Index};
use binspool_types::row::TableName;
use binspool_types::xa::XaId;

use super::parser::Parsed;

/// A statement that can be understood without the catalog.
#[derive(Clone, Debug, PartialEq)]
pub enum PlainStatement {
    Begin,
    Commit,
    Rollback,
    /// The name is in the form that the server compares, here and in `RollbackTo`.
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    XaEnd,
    XaCommit(XaId),
    XaRollback(XaId),
    /// Rows changed, and only the text was logged.
    Dml {
        /// The tables that it may have changed; `None` if that could be any.
        tables: Option<Vec<TableName>>,
    },
    /// Users, grants, procedures and upkeep: nothing to emit or to store.
    Other,
}

pub enum ParsedStatement {
    Plain(PlainStatement),
    /// An error means that even the names could not be read.
    Schema(StatementKind, Parsed<SchemaStatement>),
    Object(ObjectStatement),
    /// Nothing but comments.
    Empty,
}

/// DDL that is not emitted, but decides which tables a later statement changes.
pub enum ObjectStatement {
    CreateTemporary(TableName),
    DropTemporary(Vec<TableName>),
    CreateView(TableName),
    DropViews(Vec<TableName>),
    CreateTrigger { name: TableName, table: TableName },
    DropTrigger(TableName),
    CreateFunction(TableName),
}

pub enum SchemaStatement {
    CreateDatabase {
        name: String,
        if_not_exists: bool,
        replaces: bool,
        charset: Parsed<Option<CharsetChoice>>,
    },
    AlterDatabase {
        name: String,
        charset: Parsed<Option<CharsetChoice>>,
    },
    DropDatabase(String),
    CreateTable {
        name: TableName,
        if_not_exists: bool,
        replaces: bool,
        definition: Parsed<Definition>,
        /// `CREATE ... SELECT`.
        copies_rows: bool,
    },
    /// `CREATE INDEX` and `DROP INDEX` too.
    AlterTable {
        name: TableName,
        /// Only the actions that bear on the definition.
        actions: Parsed<Vec<AlterAction>>,
        /// Every other table that it names, whether or not the actions could be read.
        others: Vec<TableName>,
        /// Old and new names, whether or not the actions could be read.
        renamed_columns: Vec<[String; 2]>,
        /// What it does to rows, whether or not the actions could be read.
        unlogged: Vec<Unlogged>,
    },
    RenameTables {
        pairs: Vec<[TableName; 2]>,
        if_exists: bool,
    },
    DropTables(Vec<TableName>),
    Truncate(TableName),
}

impl SchemaStatement {
    /// The database, if the statement is about one.
    pub fn database(&self) -> Option<&str> {
        match self {
            Self::CreateDatabase { name, .. }
            | Self::AlterDatabase { name, .. }
            | Self::DropDatabase(name) => Some(name),
            _ => None,
        }
    }

    /// The tables that it acts on, under old and new names, each once.
    pub fn tables(&self) -> Vec<TableName> {
        let named: Vec<_> = match self {
            Self::CreateTable { name, .. } | Self::Truncate(name) => vec![name],
            Self::AlterTable { name, others, .. } => [name].into_iter().chain(others).collect(),
            Self::RenameTables { pairs, .. } => pairs.iter().flatten().collect(),
            Self::DropTables(names) => names.iter().collect(),
            _ => Vec::new(),
        };
        let mut seen = BTreeSet::new();
        let distinct = named.into_iter().filter(|name| seen.insert(*name));
        distinct.cloned().collect()
    }

    /// Whether it may change more than details, which have no bearing on reading rows.
    pub fn may_change_definitions(&self) -> bool {
        match self {
            Self::Truncate(_) => false,
            Self::AlterTable { actions, .. } => {
                let is_detail = |action: &AlterAction| match action {
                    AlterAction::SetDefault { inputs, .. } => inputs.is_empty(),
                    AlterAction::Engine(_) => true,
                    _ => false,
                };
                !actions
                    .as_ref()
                    .is_ok_and(|actions| actions.iter().all(is_detail))
            }
            Self::AlterDatabase { charset, .. } => !matches!(charset, Ok(None)),
            _ => true,
        }
    }
}

pub enum Definition {
    Like(TableName),
    /// What to do to an empty table.
    Actions(Vec<AlterAction>),
}

/// What `CHARACTER SET` and `COLLATE` say together.
#[derive(Clone, Copy, Default)]
pub struct CharsetChoice {
    pub charset: Option<CharsetName>,
    pub collation: Option<CollationName>,
}

#[derive(Clone, Copy)]
pub enum CharsetName {
    Named(Charset),
    /// `DEFAULT`: the database's for a table, the server's for a database.
    Inherited,
}

#[derive(Clone, Copy)]
pub enum CollationName {
    /// `None` for a name that binspool does not know.
    Exact(Option<Collation>),
    /// The end of a name that fits several character sets: `bin` for the word `BINARY`, or one of
    /// MariaDB's such as `uca1400_ai_ci`.
    Suffix(&'static str),
    Default,
}

pub enum AlterAction {
    /// `ADD`, or with an old name `CHANGE` and `MODIFY`.
    Column {
        old_name: Option<String>,
        spec: ColumnSpec,
        /// `IF NOT EXISTS`, or with an old name `IF EXISTS`.
        conditional: bool,
    },
    DropColumn {
        name: String,
        if_exists: bool,
    },
    RenameColumn {
        from: String,
        to: String,
        if_exists: bool,
    },
    SetInvisible {
        column: String,
        invisible: bool,
    },
    SetDefault {
        column: String,
        value: Option<DefaultValue>,
        /// The names that the new default holds.
        inputs: Vec<String>,
    },
    AddIndex(IndexSpec),
    DropIndex {
        name: String,
        if_exists: bool,
    },
    RenameIndex {
        from: String,
        to: String,
    },
    /// A named foreign key or check.
    AddConstraint(String),
    DropConstraint {
        name: String,
        /// `DROP CONSTRAINT` drops a unique index too, where nothing else has the name.
        or_unique: bool,
    },
    /// The key's name is empty if the server is to choose one.
    AddForeignKey {
        key: ForeignKey,
        if_not_exists: bool,
    },
    DropForeignKey {
        name: String,
        must_exist: bool,
    },
    DropPeriod(String),
    Engine(String),
    DefaultCharset(CharsetChoice),
    ConvertTo(CharsetChoice),
    SystemVersioning(bool),
    RenameTo(TableName),
    /// MariaDB's `CONVERT PARTITION ... TO TABLE`.
    SplitOff(TableName),
    /// MariaDB's `CONVERT TABLE ... TO PARTITION`.
    Absorb(TableName),
}

pub struct ColumnSpec {
    /// The column's charset is set only if the statement gives one, and it has no labels yet.
    pub column: Column,
    pub labels: Vec<Label>,
    pub collation: Option<CollationName>,
    pub place: Option<ColumnPosition>,
}

pub enum Label {
    Text(String),
    /// With a `?` that a server may have printed in place of a 4-byte character.
    Printed(String),
    /// Already in the column's character set.
    Bytes(Vec<u8>),
}

pub enum ColumnPosition {
    First,
    After(String),
}

pub struct IndexSpec {
    /// The index's name is empty if the server is to choose one.
    pub index: Index,
    pub if_not_exists: bool,
    /// The period that is `WITHOUT OVERLAPS`.
    pub period: Option<String>,
}
