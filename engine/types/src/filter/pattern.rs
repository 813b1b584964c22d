//! One pattern of tables or columns.
//!
//! Patterns ignore case, as servers differ on whether names do. `*` stands for any run of
//! characters within one name, and a backslash makes the next character an ordinary one.

use std::fmt;

use super::working_copy::originals;
use crate::definition::fold_case;
use crate::error::Error;
use crate::row::TableName;

/// What people write for quotes, lists and regular expressions. A name can hold them, but seldom does.
const FOREIGN_SYNTAX: &str = "`'\",;|()[]{}^$+?%";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    option: &'static str,
    text: String,
    pub(super) db: Glob,
    pub(super) table: Glob,
    column: Option<Glob>,
}

impl Pattern {
    pub fn of_table(option: &'static str, text: &str) -> Result<Self, Error> {
        Self::of_tables(option, &[text.to_owned()]).map(|mut only| only.remove(0))
    }

    /// Whether it can match only one table.
    pub fn is_literal(&self) -> bool {
        self.db.is_literal() && self.table.is_literal()
    }

    pub(super) fn of_tables(option: &'static str, texts: &[String]) -> Result<Vec<Self>, Error> {
        Self::parse_all(option, texts, "db.table", "shop.*")
    }

    pub(super) fn of_columns(option: &'static str, texts: &[String]) -> Result<Vec<Self>, Error> {
        Self::parse_all(option, texts, "db.table.column", "shop.users.password")
    }

    fn parse_all(
        option: &'static str,
        texts: &[String],
        form: &str,
        example: &str,
    ) -> Result<Vec<Self>, Error> {
        let parse = |text: &String| {
            let mut globs = parse_globs(text)
                .filter(|it| it.len() == form.split('.').count())?
                .into_iter();
            Some(Self {
                option,
                text: text.clone(),
                db: globs.next()?,
                table: globs.next()?,
                column: globs.next(),
            })
        };
        let refuse = |text| {
            Error::usage(
                format!("the {option} pattern `{text}` is not of the form {form}"),
                format!(
                    "Give one pattern to each {option}, such as {example}. It is no regular expression: * is the only wildcard, and \\. is a dot within a name"
                ),
            )
        };
        texts
            .iter()
            .map(|text| parse(text).ok_or_else(|| refuse(text)))
            .collect()
    }

    pub(super) fn pieces(&self) -> Vec<&[String]> {
        let globs = [&self.db, &self.table].into_iter().chain(&self.column);
        globs.map(|glob| &glob.0[..]).collect()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The same for every spelling of it.
    pub fn key(&self) -> String {
        format!("{} {}", self.option, fold_case(&self.text))
    }

    pub fn is_of_columns(&self) -> bool {
        self.column.is_some()
    }

    pub fn matches_database(&self, db: &str) -> bool {
        self.db.matches(&fold_case(db))
    }

    /// Whether it says anything of a table's name.
    pub fn names_tables(&self) -> bool {
        !self.table.matches_all()
    }

    /// A pattern of columns also matches the working copies of its tables.
    pub fn matches_table(&self, name: &TableName) -> bool {
        let table = fold_case(&name.table);
        let is_copy = || {
            self.is_of_columns() && originals(&table).any(|original| self.table.matches(original))
        };
        (self.table.matches(&table) || is_copy()) && self.matches_database(&name.db)
    }

    pub fn matches_column(&self, column: &str) -> bool {
        self.column
            .as_ref()
            .is_some_and(|glob| glob.matches(&fold_case(column)))
    }

    /// Whether it looks like a quoted name, a list or a regular expression.
    pub fn has_foreign_syntax(&self) -> bool {
        let mut characters = self.text.chars();
        while let Some(character) = characters.next() {
            match character {
                '\\' => drop(characters.next()),
                _ if FOREIGN_SYNTAX.contains(character) => return true,
                _ => {}
            }
        }
        self.text.split('.').any(|part| part.trim() != part)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} pattern {:?}", self.option, self.text)
    }
}

/// The literal pieces between a pattern's stars, case-folded. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Glob(Vec<String>);

impl Glob {
    pub fn is_literal(&self) -> bool {
        self.0.len() == 1
    }

    pub fn matches_all(&self) -> bool {
        self.0.iter().all(String::is_empty)
    }

    pub fn matches(&self, name: &str) -> bool {
        let [first, middle @ .., last] = self.0.as_slice() else {
            return self.0 == [name];
        };
        let after_first = name.strip_prefix(first.as_str());
        let between = after_first.and_then(|rest| rest.strip_suffix(last.as_str()));
        let mut pieces = middle.iter();
        between.is_some_and(|between| {
            let rest = pieces.try_fold(between, |rest, piece| Some(rest.split_once(piece)?.1));
            rest.is_some()
        })
    }
}

fn parse_globs(text: &str) -> Option<Vec<Glob>> {
    let mut globs = vec![Glob(vec![String::new()])];
    let folded = fold_case(text);
    let mut characters = folded.chars();
    while let Some(character) = characters.next() {
        let pieces = &mut globs.last_mut()?.0;
        match character {
            '.' => globs.push(Glob(vec![String::new()])),
            '*' => pieces.push(String::new()),
            '\\' => pieces.last_mut()?.push(characters.next()?),
            _ => pieces.last_mut()?.push(character),
        }
    }
    globs.iter().all(|glob| glob.0 != [""]).then_some(globs)
}
