//! What the PostgreSQL sink needs of a database. `sql` has each call's statements, and the simulator has a model of them.

use binspool_delivery::rules::Origin;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::shape::{Equality, Field, IndexShape, Shape};
use super::values::PgType;

/// The `origin` of the holding that stands for all shards of a merged table.
pub const ALL_SHARDS: &str = "*";

pub trait Transport {
    /// The session is that of one `--name`.
    fn connect(&self, source_name: &str) -> Result<Box<dyn Database>, Error>;
}

/// A call that locks or changes a table begins a transaction, unless one is open. After an error the session is of no more use.
pub trait Database {
    /// Ends the session of the last writer, and waits until its work is committed or undone.
    fn take_over(&mut self) -> Result<(), Error>;

    fn progress(&mut self) -> Result<Option<Progress>, Error>;

    fn commit(&mut self, progress: Option<&Progress>) -> Result<(), Error>;

    fn renewal(&mut self) -> Result<Option<String>, Error>;

    /// Takes effect at once.
    fn renew(&mut self, renewal: &str) -> Result<(), Error>;

    /// Keeps other sources from changing holdings and tables' shapes until the commit.
    fn lock_catalog(&mut self) -> Result<(), Error>;

    /// Keeps everyone from altering the table until the commit, if it exists.
    fn lock_table(&mut self, table: &TableName) -> Result<(), Error>;

    fn describe(&mut self, table: &TableName) -> Result<Option<Described>, Error>;

    /// Those of these tables that do not exist.
    fn absent(&mut self, tables: &[TableName]) -> Result<Vec<TableName>, Error>;

    fn holdings(&mut self, which: Holdings<'_>) -> Result<Vec<Holding>, Error>;

    fn put_holding(&mut self, holding: &Holding) -> Result<(), Error>;

    fn remove_holding(&mut self, holding: &Holding) -> Result<(), Error>;

    /// Takes all steps or none. The inner error says that the table's rows are in the way, and leaves the session usable.
    fn alter(&mut self, table: &TableName, steps: &[Step]) -> Result<Result<(), Error>, Error>;

    /// No other call comes before `end_copy`.
    fn begin_copy(&mut self, table: &TableName, fields: &[Field]) -> Result<(), Error>;

    /// A piece of the tuples, which may end anywhere.
    fn copy_data(&mut self, piece: &[u8]) -> Result<(), Error>;

    fn end_copy(&mut self) -> Result<(), Error>;

    /// Deletes the rows that the path finds from any of the tuples, and counts them.
    /// `is_unlikely` says that the table may well have no key in their range.
    fn delete(
        &mut self,
        path: &[Lookup],
        tuples: Tuples<'_>,
        is_unlikely: bool,
    ) -> Result<u64, Error>;

    /// Updates the rows that the path finds, and counts them. Each tuple ends with the values of `fields`.
    fn update(
        &mut self,
        path: &[Lookup],
        tuples: Tuples<'_>,
        fields: &[Field],
    ) -> Result<u64, Error>;

    /// Whether the last lookup misses a row that the source's collation may find.
    fn has_near_match(&mut self, path: &[Lookup], tuples: Tuples<'_>) -> Result<bool, Error>;

    /// Deletes one equal row for each row of `old`, which has these fields, and counts them.
    fn delete_equal(
        &mut self,
        table: &TableName,
        fields: &[Field],
        old: &TableName,
    ) -> Result<u64, Error>;

    /// Deletes the rows whose key is not in `seen`, which has the [`numbered`] fields of the key.
    fn sweep(&mut self, rows: &OwnRows, key: &[Field], seen: &TableName) -> Result<(), Error>;

    /// Readers go on seeing the rows until the commit.
    fn clear(&mut self, rows: &OwnRows) -> Result<(), Error>;

    fn has_rows(&mut self, rows: &OwnRows) -> Result<bool, Error>;

    /// Every value is read before any is set.
    fn assign(&mut self, rows: &OwnRows, values: &[(Field, Assigned)]) -> Result<(), Error>;

    /// Tells the person on call of something that was done to the target.
    fn report(&mut self, message: &str);
}

/// The row that each transaction ends with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub checkpoint: String,
    /// How many values were written in another form, since PostgreSQL cannot hold them.
    pub changed_values: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Described {
    /// With `None` for a type that the sink does not use.
    pub columns: Vec<(String, Option<PgType>)>,
    pub indexes: Vec<String>,
    /// What keeps it from being a plain table, as a clause.
    pub obstacle: Option<String>,
}

/// A row of `_binspool.owners`: one source's table has its rows in one of the target's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub table: TableName,
    /// Empty unless the table is merged.
    pub origin: String,
    /// `--name`.
    pub owner: String,
    pub source: TableName,
    /// The digest of the rule under which it was filled.
    pub rule: u32,
    /// Its rows are lost or wrong, and its source has yet to begin their copy.
    pub is_lacking: bool,
    /// What its rows have. Without columns if it has none.
    pub shape: Shape,
}

#[derive(Clone, Copy)]
pub enum Holdings<'a> {
    /// Those of this session's source.
    Own,
    Of(&'a TableName),
    /// Those of a table with this origin, with none, and with [`ALL_SHARDS`].
    Near(&'a TableName, &'a str),
}

/// A table, or one shard's part of it. The names and the value are the target's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnRows {
    pub table: TableName,
    pub origin: Option<Origin>,
}

/// Finds the rows that equal a tuple's first cells, or a row that the lookup before it has found.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub rows: OwnRows,
    pub columns: Vec<(Field, Equality)>,
    /// The columns of that earlier row.
    pub parent_columns: Vec<String>,
    /// Whether the index has the digests of its strings.
    pub is_digested: bool,
}

#[derive(Clone, Copy)]
pub struct Tuples<'a> {
    pub types: &'a [PgType],
    pub place: TuplePlace<'a>,
}

#[derive(Clone, Copy)]
pub enum TuplePlace<'a> {
    Inline(&'a [u8]),
    /// A table with [`numbered`] fields.
    Table(&'a TableName),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assigned {
    Null,
    Column(String),
    Value(PgType, Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Makes its schema too.
    Create(Vec<Field>),
    /// A missing table is no error.
    Drop,
    Truncate,
    /// Later steps are about the table in its new place.
    Move(TableName),
    /// The rows get this value, but later ones do not.
    AddColumn(Field, Option<Vec<u8>>),
    DropColumn(String),
    RenameColumn(String, String),
    /// Each column's new type, with the old one if its values are to be converted, and otherwise NULL.
    Retype(Vec<(Field, Option<PgType>)>),
    CreateIndex(IndexShape),
    DropIndex(IndexShape),
    RenameIndex(String, String),
}

impl Described {
    /// The outer `None` says that there is no such column.
    pub fn type_of(&self, column: &str) -> Option<Option<PgType>> {
        self.columns.iter().find(|it| it.0 == column).map(|it| it.1)
    }
}

/// The fields of a table of binspool's own.
pub fn numbered(types: impl IntoIterator<Item = PgType>) -> Vec<Field> {
    let field = |(nth, ty)| Field {
        name: format!("c{nth}"),
        ty,
    };
    types.into_iter().enumerate().map(field).collect()
}
