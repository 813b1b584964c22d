//! A column's definition. The log stores it as JSON.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Dialect;
use super::default::DefaultValue;
use crate::charset::{Charset, Collation};
use crate::serde_util::is_default;

macro_rules! kinds {
    ($($kind:ident $name:literal,)*) => {
        /// A type without its sizes. The binary strings are the text types in the `binary` charset.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum ColumnKind {
            $(#[serde(rename = $name)] $kind,)*
        }

        impl ColumnKind {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            pub fn from_name(name: &[u8]) -> Option<Self> {
                let mut kinds = [$(Self::$kind,)*].into_iter();
                kinds.find(|kind| name.eq_ignore_ascii_case(kind.name().as_bytes()))
            }
        }
    };
}

kinds! {
    Bool "bool",
    TinyInt "tinyint",
    SmallInt "smallint",
    MediumInt "mediumint",
    Int "int",
    BigInt "bigint",
    Decimal "decimal",
    Float "float",
    Double "double",
    Bit "bit",
    Year "year",
    Date "date",
    Time "time",
    DateTime "datetime",
    Timestamp "timestamp",
    Char "char",
    VarChar "varchar",
    TinyText "tinytext",
    Text "text",
    MediumText "mediumtext",
    LongText "longtext",
    Enum "enum",
    Set "set",
    Json "json",
    Geometry "geometry",
    Point "point",
    LineString "linestring",
    Polygon "polygon",
    MultiPoint "multipoint",
    MultiLineString "multilinestring",
    MultiPolygon "multipolygon",
    GeometryCollection "geometrycollection",
    Vector "vector",
    Uuid "uuid",
    Inet4 "inet4",
    Inet6 "inet6",
}

impl ColumnKind {
    /// The text types, by the number of bytes in a value's length, from one.
    pub const TEXTS: [Self; 4] = [Self::TinyText, Self::Text, Self::MediumText, Self::LongText];

    /// The geometry types, by their codes in WKB.
    pub const GEOMETRIES: [Self; 8] = [
        Self::Geometry,
        Self::Point,
        Self::LineString,
        Self::Polygon,
        Self::MultiPoint,
        Self::MultiLineString,
        Self::MultiPolygon,
        Self::GeometryCollection,
    ];

    /// An integer's display width, where none is declared.
    pub fn default_width(self, unsigned: bool) -> Option<u32> {
        let digits = match self {
            Self::TinyInt => 3,
            Self::SmallInt => 5,
            Self::MediumInt => 8,
            Self::Int => 10,
            Self::BigInt => return Some(20),
            _ => return None,
        };
        Some(digits + u32::from(!unsigned))
    }

    pub fn has_charset(self) -> bool {
        matches!(self, Self::Char | Self::VarChar | Self::Enum | Self::Set)
            || Self::TEXTS.contains(&self)
    }

    /// The most bytes that a `TEXT` or `BLOB` holds.
    fn text_capacity(self) -> Option<u64> {
        let index = Self::TEXTS.iter().position(|&kind| kind == self)?;
        Some((1 << (8 * (index + 1))) - 1)
    }

    pub fn text_for(bytes: u64) -> Self {
        let mut kinds = Self::TEXTS.into_iter();
        let fits = |kind: &Self| kind.text_capacity() >= Some(bytes);
        kinds.find(fits).unwrap_or(Self::LongText)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Generated {
    Expression,
    /// The two ends of a row's life under MariaDB's system versioning.
    RowStart,
    RowEnd,
}

/// The labels for which the server may hold other characters than the definition does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Doubts {
    /// Rising indexes into the labels.
    Labels(Vec<usize>),
    /// Format 1 said only whether there was any.
    All(bool),
}

impl Default for Doubts {
    fn default() -> Self {
        Self::Labels(Vec::new())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Column {
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Box<str>,
    #[serde(rename = "type")]
    pub kind: ColumnKind,
    /// The first number in the type's parentheses, as the server would print it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub length: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scale: Option<u8>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsigned: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub zerofill: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_null: bool,
    /// `None` for a type without one, and for text that took a default that is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub charset: Option<Charset>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Box<[String]>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubtful_labels: Doubts,
    #[serde(default, skip_serializing_if = "is_default")]
    pub generated: Option<Generated>,
    /// The columns that its expression or its default reads, case-folded and sorted.
    /// Format 1 did not keep them, so a generated column without any has unknown ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_increment: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub invisible: bool,
    /// MariaDB's `JSON`, which is text with a check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub json: bool,
    /// `None` for a type without one, and where it is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub collation: Option<Collation>,
    /// `None` if it has none, or NULL.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: Option<DefaultValue>,
    /// The column has `ON UPDATE CURRENT_TIMESTAMP`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub updates_itself: bool,
    /// What a generated column is, with its parentheses. `None` if that text may not mean the same elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expression: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_stored: bool,
}

impl Column {
    pub fn new(name: &str, kind: ColumnKind) -> Self {
        Self {
            name: name.into(),
            kind,
            length: None,
            scale: None,
            unsigned: false,
            zerofill: false,
            not_null: false,
            charset: None,
            labels: Box::default(),
            doubtful_labels: Doubts::default(),
            generated: None,
            inputs: None,
            auto_increment: false,
            invisible: false,
            json: false,
            collation: None,
            default: None,
            updates_itself: false,
            expression: None,
            is_stored: false,
        }
    }

    /// Turns the sizes that were typed into those that this server prints.
    pub fn fill_in_sizes(&mut self, dialect: Dialect) {
        let prints_widths = !dialect.is_mysql_from(80019);
        let given = self.length.filter(|&length| length > 0);
        if self.kind == ColumnKind::Bool && self.unsigned {
            (self.kind, self.length) = (ColumnKind::TinyInt, Some(1));
            return;
        }
        if let Some(default) = self.kind.default_width(self.unsigned) {
            let is_flag = self.kind == ColumnKind::TinyInt && given == Some(1) && !self.unsigned;
            let printed = prints_widths || self.zerofill || is_flag;
            self.length = printed.then_some(given.unwrap_or(default));
            return;
        }
        match self.kind {
            ColumnKind::Decimal => {
                self.length = given.or(Some(10));
                self.scale = self.scale.or(Some(0));
            }
            ColumnKind::Float | ColumnKind::Double if self.scale.is_none() => {
                if self.length.take() > Some(24) {
                    self.kind = ColumnKind::Double;
                }
            }
            ColumnKind::Bit => self.length = given.or(Some(1)),
            ColumnKind::Char => self.length = self.length.or(Some(1)),
            ColumnKind::Vector => self.length = given.or(Some(2048)),
            ColumnKind::Year => {
                let two_digits = given == Some(2) && !dialect.is_mysql_from(50606);
                self.length = prints_widths.then_some(if two_digits { 2 } else { 4 });
                (self.unsigned, self.zerofill) = (false, false);
            }
            ColumnKind::VarChar => {}
            ColumnKind::Text if dialect.is_mysql_from(80000) => {}
            _ => self.length = given,
        }
    }

    /// The type as `information_schema.COLUMNS.COLUMN_TYPE` spells it.
    pub fn declared(&self, dialect: Dialect) -> String {
        let binary = self.charset == Some(Charset::Binary);
        let mut text = match self.kind {
            ColumnKind::Bool => "tinyint(1)".into(),
            ColumnKind::Char if binary => "binary".into(),
            ColumnKind::VarChar if binary => "varbinary".into(),
            ColumnKind::GeometryCollection if dialect.is_mysql_from(80011) => {
                "geomcollection".into()
            }
            kind if binary => kind.name().replace("text", "blob"),
            kind => kind.name().to_owned(),
        };
        let sizes = self.length.into_iter().chain(self.scale.map(u32::from));
        let labels = self.labels.iter().map(|label| quote_label(label));
        let arguments: Vec<_> = labels.chain(sizes.map(|size| size.to_string())).collect();
        if !arguments.is_empty() {
            text += &format!("({})", arguments.join(","));
        }
        if self.unsigned {
            text += " unsigned";
        }
        if self.zerofill {
            text += " zerofill";
        }
        text
    }

    /// Whether nothing about it is left to guess.
    pub(crate) fn is_certain(&self) -> bool {
        self.doubts().is_empty() && !self.lacks_charset()
    }

    pub fn lacks_charset(&self) -> bool {
        self.charset.is_none() && self.kind.has_charset()
    }

    /// The indexes of the labels that are in doubt, rising.
    pub fn doubts(&self) -> Vec<usize> {
        match &self.doubtful_labels {
            Doubts::Labels(indexes) => indexes.clone(),
            Doubts::All(all) => (0..self.labels.len()).filter(|_| *all).collect(),
        }
    }

    pub fn add_doubts(&mut self, indexes: impl IntoIterator<Item = usize>) {
        let all: BTreeSet<_> = self.doubts().into_iter().chain(indexes).collect();
        self.doubtful_labels = Doubts::Labels(all.into_iter().collect());
    }

    /// How many characters it holds, if it is a string.
    pub fn capacity(&self) -> Option<u64> {
        match self.kind {
            ColumnKind::Char | ColumnKind::VarChar => self.length.map(u64::from),
            kind => Some(kind.text_capacity()? / self.bytes_per_character()),
        }
    }

    pub fn bytes_per_character(&self) -> u64 {
        let charset = self.charset;
        charset.map_or(1, |charset| charset.max_bytes_per_char().into())
    }
}

fn quote_label(label: &str) -> String {
    let escaped = label
        .replace('\\', r"\\")
        .replace('\'', "''")
        .replace('\n', r"\n")
        .replace('\r', r"\r")
        .replace('\0', r"\0");
    format!("'{escaped}'")
}

/// Whether `text` survives conversion to `charset`. A server puts `?` for what does not.
pub fn can_hold(charset: Charset, text: &str) -> bool {
    let is = |bytes: &[u8], wanted| charset.first_char(bytes) == Some((wanted, bytes.len()));
    let holds = |character: char| match charset {
        Charset::Binary => true,
        _ if reaches_past_utf8mb3(charset) => true,
        Charset::Utf8mb3 | Charset::Ucs2 => character <= '\u{ffff}',
        _ if character.is_ascii() && charset.extends_ascii() => true,
        _ => {
            let pairs = |width| {
                let has_width = charset.max_bytes_per_char() >= width;
                (0x8000..=u16::MAX)
                    .take_while(move |_| has_width)
                    .map(u16::to_be_bytes)
            };
            (0..=u8::MAX).any(|byte| is(&[byte], character))
                || pairs(2).any(|pair| is(&pair, character))
                // The three-byte codes of ujis and eucjpms.
                || pairs(3).any(|[second, third]| is(&[0x8f, second, third], character))
        }
    };
    text.chars().all(holds)
}

pub fn reaches_past_utf8mb3(charset: Charset) -> bool {
    charset.max_bytes_per_char() == 4
}

/// A label's text, given its bytes in the column's charset.
pub fn decode_label(bytes: &[u8], charset: Option<Charset>) -> String {
    match charset {
        None | Some(Charset::Binary) => String::from_utf8_lossy(bytes).into_owned(),
        Some(charset) => charset.decode(bytes),
    }
}
