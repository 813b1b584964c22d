//! A column's definition: its type and the attributes that follow.

use binspool_types::charset::{Charset, Collation};
use binspool_types::definition::{
    Column, ColumnKind, ForeignKey, Generated, Index, IndexKind, IndexPart, same_name,
};

use super::ast::{
    AlterAction, CharsetChoice, CharsetName, CollationName, ColumnPosition, ColumnSpec, IndexSpec,
};
use super::lexer::TokenKind;
use super::parser::{Parsed, Parser};

/// Attributes that change nothing in a row's encoding or meaning.
const PLAIN_WORDS: &[&str] = &[
    "SIGNED",
    "VISIBLE",
    "VIRTUAL",
    "STORED",
    "PERSISTENT",
    "GENERATED ALWAYS",
    "ENFORCED",
    "NOT ENFORCED",
    "NOT SECONDARY",
    "WITHOUT SYSTEM VERSIONING",
    "ENABLE",
];

/// Attributes that change nothing and are followed by a value.
const PLAIN_OPTIONS: &[&str] = &[
    "DEFAULT",
    "ON UPDATE",
    "COMMENT",
    "COLUMN_FORMAT",
    "STORAGE",
    "SRID",
    "ENGINE_ATTRIBUTE",
    "SECONDARY_ENGINE_ATTRIBUTE",
];

/// What a column's attributes add to its table.
#[derive(Default)]
struct Extras {
    null: Option<bool>,
    keys: Vec<(IndexKind, String)>,
    foreign_keys: Vec<ForeignKey>,
    constraint: String,
    versioned: bool,
}

impl Parser<'_> {
    /// Reads from the type on, and appends the column and the indexes that it declares.
    pub(super) fn column(
        &mut self,
        name: String,
        old_name: Option<String>,
        conditional: bool,
        actions: &mut Vec<AlterAction>,
    ) -> Parsed<()> {
        let mut extras = Extras::default();
        let mut spec = if self.eat("SERIAL") {
            let mut column = Column::new(&name, ColumnKind::BigInt);
            extras.serial(&mut column);
            column.unsigned = true;
            ColumnSpec {
                column,
                labels: Vec::new(),
                collation: None,
                place: None,
            }
        } else {
            self.data_type(name.clone())?
        };
        while !self.at_item_end() {
            if self.eat("FIRST") {
                spec.place = Some(ColumnPosition::First);
            } else if self.eat("AFTER") {
                spec.place = Some(ColumnPosition::After(self.name()?));
            } else if !self.type_attribute(&mut spec)?
                && !self.key_attribute(&mut spec.column, &mut extras)?
            {
                let mut attribute = *self;
                self.plain_attribute()?;
                if attribute.eat("DEFAULT") {
                    spec.column.default = attribute.default_up_to(self);
                    spec.column.inputs = Some(attribute.names_up_to(self));
                } else if attribute.at("ON UPDATE") {
                    spec.column.updates_itself = true;
                }
            }
        }
        let column = &mut spec.column;
        column.not_null = match (column.generated, extras.null) {
            (Some(Generated::RowStart | Generated::RowEnd), _) => true,
            (_, Some(null)) => !null,
            (Some(_), None) if self.session.dialect.is_mariadb() => false,
            _ => {
                column.kind == ColumnKind::Timestamp
                    && !self.session.explicit_defaults_for_timestamp
            }
        };
        column.fill_in_sizes(self.session.dialect);

        actions.push(AlterAction::Column {
            old_name,
            spec,
            conditional,
        });
        actions.extend(self.inline_indexes(&name, extras.keys, conditional));
        actions.extend(
            extras
                .foreign_keys
                .into_iter()
                .map(|key| AlterAction::AddForeignKey {
                    key,
                    if_not_exists: conditional,
                }),
        );
        if extras.versioned {
            actions.push(AlterAction::SystemVersioning(true));
        }
        Ok(())
    }

    fn inline_indexes(
        &self,
        column: &str,
        mut keys: Vec<(IndexKind, String)>,
        if_not_exists: bool,
    ) -> impl Iterator<Item = AlterAction> {
        keys.sort();
        keys.dedup();
        if self.session.dialect.is_mariadb() && keys.iter().any(|key| key.0 == IndexKind::Primary) {
            keys.retain(|key| key.0 != IndexKind::Unique);
        }
        keys.into_iter().map(move |(kind, name)| {
            AlterAction::AddIndex(IndexSpec {
                index: Index::new(&name, kind, vec![IndexPart::whole(column)]),
                if_not_exists,
                period: None,
            })
        })
    }

    fn type_attribute(&mut self, spec: &mut ColumnSpec) -> Parsed<bool> {
        let (column, mut choice) = (&mut spec.column, None);
        if self.eat("UNSIGNED") {
            column.unsigned = true;
        } else if self.eat("ZEROFILL") {
            (column.unsigned, column.zerofill) = (true, true);
        } else if self.eat("BINARY") {
            spec.collation = spec.collation.or(Some(CollationName::Suffix("bin")));
        } else if self.eat("ASCII") {
            column.charset = Some(Charset::Latin1);
        } else if self.eat("UNICODE") {
            column.charset = Some(Charset::Ucs2);
        } else if self.eat("BYTE") {
            column.charset = Some(Charset::Binary);
        } else if self.eat("COMPRESSED") {
            if self.eat("=") {
                self.advance();
            }
        } else if self.eat("AS ROW START") {
            column.generated = Some(Generated::RowStart);
        } else if self.eat("AS ROW END") {
            column.generated = Some(Generated::RowEnd);
        } else if self.eat("AS") {
            column.generated = Some(Generated::Expression);
            let expression = *self;
            self.skip_parentheses()?;
            column.inputs = Some(expression.names_up_to(self));
            column.expression = expression
                .text_up_to(self)
                .filter(|it| self.session.reads_plainly(it))
                .map(Into::into);
            column.is_stored = self.at_any(&["STORED", "PERSISTENT"]);
        } else if self.at("DEFAULT") || !self.charset_option(&mut choice)? {
            return Ok(false);
        } else if let Some(CharsetChoice { charset, collation }) = choice {
            if let Some(CharsetName::Named(charset)) = charset {
                column.charset = column.charset.or(Some(charset));
            }
            spec.collation = collation.or(spec.collation);
        }
        Ok(true)
    }

    fn key_attribute(&mut self, column: &mut Column, extras: &mut Extras) -> Parsed<bool> {
        if self.eat("NOT NULL") {
            extras.null = Some(false);
        } else if self.eat("AUTO_INCREMENT") {
            extras.null = Some(false);
            column.auto_increment = true;
        } else if self.eat("INVISIBLE") {
            column.invisible = true;
        } else if self.eat("NULL") {
            extras.null = Some(true);
        } else if self.eat("SERIAL DEFAULT VALUE") {
            extras.serial(column);
        } else if self.eat_any(&["PRIMARY KEY", "KEY"]) {
            extras.keys.push((IndexKind::Primary, String::new()));
        } else if self.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
            extras.keys.push((IndexKind::Unique, String::new()));
        } else if self.eat("WITH SYSTEM VERSIONING") {
            extras.versioned = true;
        } else if self.eat("CONSTRAINT") {
            if !self.at_any(&["CHECK", "REFERENCES"]) {
                extras.constraint = self.name()?;
            }
        } else if self.eat("CHECK") {
            column.json |= self.session.dialect.is_mariadb() && self.at_json_check(&column.name);
            self.skip_parentheses()?;
        } else if self.eat("REFERENCES") {
            let name = std::mem::take(&mut extras.constraint);
            let key = self.references(name.clone(), vec![column.name.to_string()])?;
            // Older servers read the clause and ignore it.
            let dialect = self.session.dialect;
            if dialect.is_mysql_from(90000) || dialect.is_mariadb_from(100_500) {
                extras.foreign_keys.push(key);
                extras.keys.push((IndexKind::ForForeignKey, name));
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// MariaDB prints `JSON` as `LONGTEXT` with this check.
    fn at_json_check(&self, column: &str) -> bool {
        let mut check = *self;
        check.eat("( JSON_VALID (")
            && check.name().is_ok_and(|name| same_name(&name, column))
            && check.eat(") )")
    }

    fn plain_attribute(&mut self) -> Parsed<()> {
        if self.eat_any(PLAIN_WORDS) {
            return Ok(());
        }
        if !self.eat_any(PLAIN_OPTIONS) {
            // MariaDB's engines define their own, always with an equals sign.
            if !self.ahead().at("=") {
                return self.stuck();
            }
            self.advance();
        }
        self.eat("=");
        self.skip_value()
    }

    /// Steps over a literal, a call or an expression in parentheses.
    pub(super) fn skip_value(&mut self) -> Parsed<()> {
        while self.eat_any(&["-", "+", "@", "NEXT VALUE FOR", "PREVIOUS VALUE FOR"]) {}
        if self.at("(") {
            return self.skip();
        }
        if let Some(end) = [("CASE", "END"), ("{", "}")]
            .iter()
            .find(|pair| self.at(pair.0))
        {
            while !self.eat(end.1) {
                self.skip()?;
            }
            return Ok(());
        }
        let is_number = |raw: &[u8]| raw.first().is_some_and(u8::is_ascii_digit);
        self.eat_any(&[".", "\\"]);
        if self.token.kind == TokenKind::Symbol || self.at_end() {
            return self.stuck();
        }
        let mut last = self.advance();
        while self.eat(".") {
            if !is_number(last.raw) || is_number(self.token.raw) {
                last = self.advance();
            }
        }
        let before_exponent = is_number(last.raw) && matches!(last.raw, [.., b'e' | b'E']);
        if before_exponent && self.eat_any(&["-", "+"]) || self.at("(") {
            self.skip()?;
        }
        // As in `_utf8mb4 0x41`, `_binary X'41'`, `DATE '2024-02-29'` and `'a' 'b'`.
        if last.raw.starts_with(b"_") {
            let _ = self.binary_literal();
        }
        while self.token.kind == TokenKind::Text {
            self.advance();
        }
        Ok(())
    }

    /// Reads `CHARACTER SET` or `COLLATE` into `choice`; false if neither stands here.
    pub(super) fn charset_option(&mut self, choice: &mut Option<CharsetChoice>) -> Parsed<bool> {
        let mut option = *self;
        option.eat("DEFAULT");
        let is_collation = option.eat("COLLATE");
        if !is_collation && !option.eat_any(&["CHARSET", "CHARACTER SET", "CHAR SET"]) {
            return Ok(false);
        }
        option.eat("=");
        *self = option;
        let choice = choice.get_or_insert_default();
        if self.eat("DEFAULT") {
            match is_collation {
                true => choice.collation = Some(CollationName::Default),
                false => choice.charset = choice.charset.or(Some(CharsetName::Inherited)),
            }
            return Ok(true);
        }
        let name = self.name_or_text()?.to_ascii_lowercase();
        // MariaDB's collations that fit any Unicode charset.
        if is_collation && name.starts_with("uca") {
            let known = Collation::with_suffix(Charset::Utf8mb4, &name);
            choice.collation = Some(known.map_or(CollationName::Exact(None), |it| {
                CollationName::Suffix(it.suffix())
            }));
            return Ok(true);
        }
        let charset = if is_collation {
            Charset::from_collation_name(&name)
        } else {
            Charset::from_name(&name)
        };
        let Some(charset) = charset else {
            return option.stuck();
        };
        choice.charset = Some(CharsetName::Named(charset));
        if is_collation {
            choice.collation = Some(CollationName::Exact(Collation::from_name(&name)));
        }
        Ok(true)
    }
}

impl Extras {
    fn serial(&mut self, column: &mut Column) {
        column.auto_increment = true;
        self.null = Some(false);
        self.keys.push((IndexKind::Unique, String::new()));
    }
}
