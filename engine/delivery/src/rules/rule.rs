//! One entry of a sink's `tables`.

use std::collections::BTreeSet;

use binspool_types::definition::fold_case;
use binspool_types::error::Error;
use binspool_types::filter::Pattern;
use serde::Serialize;

use super::condition::Condition;
use super::mask::{Mask, MaskKey};
use super::partition::PartitionRule;

/// A rule as the user wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RuleText {
    pub pattern: String,
    pub to: Option<String>,
    pub origin_column: Option<String>,
    pub condition: Option<String>,
    pub columns: Option<Vec<String>>,
    pub excluded_columns: Vec<String>,
    /// Each column with its kind of mask.
    pub masks: Vec<(String, String)>,
    pub partition: Option<String>,
}

/// The names of the source's columns are case-folded.
#[derive(Debug)]
pub struct Rule {
    pub pattern: Pattern,
    pub to: Option<String>,
    pub origin_column: Option<String>,
    pub condition: Option<Condition>,
    pub columns: Option<Vec<String>>,
    pub excluded_columns: Vec<String>,
    pub masks: Vec<(String, Mask)>,
    /// It is not in the digest, since it leaves the rows as they are.
    pub partition: Option<PartitionRule>,
    /// Differs between rules that give other rows. Checkpoints store it, so it must stay the same in every release.
    pub digest: u32,
}

/// The longest name of a MySQL table or column.
const LONGEST_NAME: usize = 64;

impl Rule {
    pub fn parse(text: &RuleText, key: Option<&MaskKey>) -> Result<Self, Error> {
        let pattern = Pattern::of_table("match", &text.pattern)?;
        let refuse = |what: &str, remedy: &str| {
            Error::usage(format!("the rule for {} {what}", text.pattern), remedy)
        };
        let folded = |names: &[String]| Vec::from_iter(names.iter().map(|it| fold_case(it)));
        if text.columns.is_some() && !text.excluded_columns.is_empty() {
            return Err(refuse(
                "has both columns and exclude-columns",
                "Give one of the two",
            ));
        }
        if text.columns.as_ref().is_some_and(Vec::is_empty) {
            return Err(refuse(
                "has an empty list of columns",
                "Name those to deliver, or leave the table out with exclude",
            ));
        }
        let is_unfit =
            |name: &str| name.is_empty() || name.trim() != name || name.contains(char::is_control);
        if text
            .to
            .as_ref()
            .is_some_and(|to| to.split('.').any(is_unfit))
        {
            return Err(refuse(
                "has a `to` with an empty or unprintable part",
                r#"Write it as "db.table", or as "db.*" to keep each table's name"#,
            ));
        }
        if text
            .origin_column
            .as_ref()
            .is_some_and(|it| is_unfit(it) || it.chars().count() > LONGEST_NAME)
        {
            return Err(refuse(
                "has an origin-column that is no column's name",
                "Give a name of 1 to 64 characters, such as shard",
            ));
        }
        let mut masks: Vec<(String, Mask)> = Vec::new();
        for (column, kind) in &text.masks {
            let mask = kind.parse().map_err(|()| {
                refuse(
                    &format!("masks {column} with {kind:?}"),
                    r#"Use "hash", "last4" or "null""#,
                )
            })?;
            if masks.iter().any(|(other, _)| *other == fold_case(column)) {
                return Err(refuse(&format!("masks {column} twice"), "Give it one mask"));
            }
            masks.push((fold_case(column), mask));
        }
        masks.sort();
        let key = match (masks.iter().any(|it| it.1 == Mask::Hash), key) {
            (true, None) => {
                return Err(refuse(
                    "has a hash mask, but there is no key for it",
                    "Put a long random secret into a file, and name that in mask-key-file",
                ));
            }
            (has_hash, key) => key.filter(|_| has_hash).map(MaskKey::fingerprint),
        };
        let condition = text.condition.as_deref().map(Condition::parse).transpose().map_err(|why| {
            refuse(&format!("has a `where` that {why}"), "Use columns, constants, comparisons, IN, BETWEEN, LIKE, IS NULL, AND, OR and NOT")
        })?;
        let (columns, excluded_columns) = (
            text.columns.as_deref().map(folded),
            folded(&text.excluded_columns),
        );
        let partition = text
            .partition
            .as_deref()
            .map(|it| {
                PartitionRule::parse(it).ok_or_else(|| {
                    refuse(
                        "has a `partition` that binspool cannot read",
                        r#"Write it as "day(created_at)", "month(created_at)" or a column's name"#,
                    )
                })
            })
            .transpose()?;
        // Neither the order of a list nor the spacing of a condition calls for a new copy.
        let sorted = |names: &[String]| BTreeSet::from_iter(names.to_vec());
        let parts = (
            &text.to,
            &text.origin_column,
            &condition,
            columns.as_deref().map(sorted),
            sorted(&excluded_columns),
            &masks,
            key,
        );
        Ok(Self {
            digest: crc32fast::hash(&serde_json::to_vec(&parts).expect("text is always JSON"))
                .max(1),
            pattern,
            to: text.to.clone(),
            origin_column: text.origin_column.clone(),
            condition,
            columns,
            excluded_columns,
            masks,
            partition,
        })
    }

    /// Whether it keeps rows, columns or values from the sink.
    pub fn withholds(&self) -> bool {
        self.condition.is_some()
            || self.columns.is_some()
            || !self.excluded_columns.is_empty()
            || !self.masks.is_empty()
    }

    /// Each column that it names, with the key that does.
    pub fn names(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let tested = self
            .condition
            .iter()
            .flat_map(|it| &it.columns)
            .map(|it| ("where", it));
        let listed = self.columns.iter().flatten().map(|it| ("columns", it));
        let excluded = self
            .excluded_columns
            .iter()
            .map(|it| ("exclude-columns", it));
        tested
            .chain(listed)
            .chain(excluded)
            .chain(self.masks.iter().map(|it| ("mask", &it.0)))
    }

    pub fn refuse(&self, what: &str, remedy: &str) -> Error {
        Error::usage(
            format!("the rule for {} {what}", self.pattern.text()),
            remedy,
        )
    }

    /// `place` is where the column was looked for, and `columns` are those that are there.
    pub fn unmatched<'a>(
        &self,
        (key, name): (&str, &str),
        place: &str,
        columns: impl Iterator<Item = &'a str>,
    ) -> Error {
        let likeness = |it: &&str| strsim::jaro_winkler(name, &fold_case(it));
        let nearest = columns.max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
        let nearest = nearest
            .map(|it| format!("The nearest name is `{it}`. "))
            .unwrap_or_default();
        self.refuse(
            &format!("names `{name}` in `{key}`, which matches no column of {place}"),
            &format!("{nearest}Correct the rule"),
        )
    }
}
