//! What a table's rules come to for one of its layouts.

use std::sync::Arc;
use std::sync::PoisonError;

use binspool_mysql::schema::layout_of;
use binspool_types::charset::Charset;
use binspool_types::definition::{Column, Table, fold_case, same_name};
use binspool_types::error::Error;
use binspool_types::row::{
    ColumnLayout, Details, Encoding, Presence, Special, TableLayout, TableName,
};

use super::condition::{Subject, Test};
use super::known::KnownColumns;
use super::mask::{Mask, text_column};
use super::rule::Rule;
use super::set::{Rules, Selection};

/// The origin column's length in characters. At four bytes each, an index still has room for the rest of a key.
pub const ORIGIN_LENGTH: usize = 191;

/// Ordered by how much is withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Treatment {
    Kept,
    Masked(Mask),
    Dropped,
}

pub struct Projection {
    /// One for each of the source's columns.
    pub(super) treatments: Vec<Treatment>,
    pub(super) test: Option<Test>,
    /// For each name in the `where`, the index of its column.
    pub(super) tested: Vec<Option<usize>>,
    /// The origin column, which comes last in a row and first in its key.
    pub(super) origin: Option<Column>,
    /// What the sink gets, under the source's name.
    pub layout: TableLayout,
}

/// Finds the columns that a rule's names stand for.
struct Names<'a> {
    layout: &'a TableLayout,
    folded: Vec<String>,
    /// The columns of the same table, perhaps after later DDL.
    known: Option<&'a KnownColumns>,
    /// The names that other tables have had for its columns, each with the column.
    borrowed: Vec<(String, usize)>,
}

impl Names<'_> {
    fn position(&self, name: &str) -> Option<usize> {
        self.folded.iter().position(|it| it == name)
    }

    /// The names that the column has or had here, or will get.
    fn aliases(&self, column: usize, takes_doubtful: bool) -> impl Iterator<Item = &str> {
        let own = &*self.folded[column];
        let earlier = self
            .layout
            .details
            .lineage()
            .former_names(own)
            .map(|it| (&*it.was, it.is_doubtful));
        let later = self
            .known
            .into_iter()
            .flat_map(|it| &it.details.lineage().columns);
        // A later name says nothing of a column that has taken over an old one.
        let later = later
            .filter(move |it| it.was == own && !self.layout.details.lineage().columns.contains(it))
            .map(|it| (&*it.now, it.is_doubtful));
        earlier
            .chain(later)
            .filter(move |it| takes_doubtful || !it.1)
            .map(|it| it.0)
            .chain([own])
    }

    /// Whether the column may be the one that a mask or an exclusion names.
    fn may_be(&self, column: usize, name: &str) -> bool {
        let is_named = |column| self.aliases(column, true).any(|it| it == name);
        // If only the known table has that name, any column that it lacks may have been renamed to it.
        let may_become = |known: &KnownColumns| {
            known.position(name).is_some()
                && known.position(&self.folded[column]).is_none()
                && !known.details.lineage().has_had(&self.folded[column])
                && !self.layout.details.lineage().has_had(name)
                && !(0..self.folded.len()).any(is_named)
        };
        let is_borrowed = self
            .borrowed
            .iter()
            .any(|it| (&*it.0, it.1) == (name, column))
            && !(0..self.folded.len()).any(is_named);
        is_named(column) || is_borrowed || self.known.is_some_and(may_become)
    }

    /// The one column that a `where` or a list of columns names.
    fn find(&self, name: &str) -> Option<usize> {
        let renamed = (0..self.folded.len())
            .find(|&at| self.folded[at] != name && self.aliases(at, false).any(|it| it == name));
        // After a swap, the name goes with the values.
        let is_taken_over = |at: &usize| {
            renamed.is_some()
                && self
                    .layout
                    .details
                    .lineage()
                    .former_names(&self.folded[*at])
                    .next()
                    .is_some()
        };
        self.position(name)
            .filter(|at| !is_taken_over(at))
            .or(renamed)
    }

    fn subject(&self, index: usize) -> Subject<'_> {
        let known = || {
            self.known
                .and_then(|it| it.details.order(it.position(&self.folded[index])?))
        };
        Subject {
            index,
            layout: &self.layout.columns[index],
            order: self.layout.details.order(index).or_else(known),
        }
    }
}

impl Projection {
    /// `None` if the sink gets the table's rows as they are. A name that matches no column is passed over.
    pub fn of(rules: &Rules, layout: &TableLayout) -> Result<Option<Self>, Error> {
        let selection = rules.select(&layout.name, layout.details.lineage());
        rules
            .is_reshaping(&selection)
            .then(|| Self::new(rules, &selection, layout))
            .transpose()
    }

    pub(super) fn new(
        rules: &Rules,
        selection: &Selection,
        layout: &TableLayout,
    ) -> Result<Self, Error> {
        let names = names_in(rules, layout);
        let chosen: Vec<_> = selection
            .withholding
            .iter()
            .map(|&at| &rules.rules[at])
            .collect();
        let mut treatments = treatments(&chosen, &names);
        // A list of columns names each that it wants, computed or not.
        if chosen.iter().all(|it| it.columns.is_none()) {
            withhold_computed(&mut treatments, layout, &names.folded);
        }
        let own = selection.own.map(|at| &rules.rules[at]);
        if let Some(rule) = chosen
            .first()
            .copied()
            .or(own)
            .filter(|_| !layout.is_hidden())
        {
            require_fit(rule, layout, &treatments)?;
        }
        let (mut test, mut tested) = (None, Vec::new());
        if let Some((rule, condition)) = chosen
            .iter()
            .find_map(|it| Some((it, it.condition.as_ref()?)))
            .filter(|_| !layout.is_hidden())
        {
            tested = condition.columns.iter().map(|it| names.find(it)).collect();
            if let Some(column) = tested
                .iter()
                .flatten()
                .map(|&at| &layout.columns[at])
                .find(|it| it.presence != Presence::Shown)
            {
                return Err(rule.refuse(
                    &format!(
                        "tests `{}`, which --exclude-column keeps out of the log",
                        column.name
                    ),
                    "Withhold it with the rule's exclude-columns instead",
                ));
            }
            let subjects: Vec<_> = tested
                .iter()
                .map(|it| it.map(|at| names.subject(at)))
                .collect();
            test = Some(condition.bind(&subjects).map_err(|why| {
                rule.refuse(
                    &format!("has a `where` that, in {}, {why}", layout.name),
                    "Correct the rule",
                )
            })?);
        }
        let origin = own
            .and_then(|it| it.origin_column.as_deref())
            .map(|name| Column {
                not_null: true,
                ..text_column(name, Some(ORIGIN_LENGTH as u32))
            });
        let projected = project(layout, &treatments, origin.as_ref());
        if let Some((rule, origin)) = own.zip(origin.as_ref())
            && projected
                .columns
                .iter()
                .filter(|it| same_name(&it.name, &origin.name))
                .count()
                > 1
        {
            return Err(rule.refuse(
                &format!(
                    "has the origin-column `{}`, which {} has already",
                    origin.name, layout.name
                ),
                "Choose another name",
            ));
        }
        Ok(Self {
            treatments,
            test,
            tested,
            origin,
            layout: projected,
        })
    }

    /// The index in the source's layout of each column that the sink gets, but for the origin column.
    pub fn sources(&self) -> impl Iterator<Item = usize> {
        (0..self.treatments.len()).filter(|&at| self.treatments[at] != Treatment::Dropped)
    }

    pub fn has_origin(&self) -> bool {
        self.origin.is_some()
    }

    /// Whether the sink gets the source's column as it is.
    pub fn keeps(&self, column: usize) -> bool {
        self.treatments[column] == Treatment::Kept
    }

    /// The column's index in what the sink gets.
    pub(super) fn place_of(&self, column: usize) -> Option<usize> {
        self.sources().position(|it| it == column)
    }
}

fn names_in<'a>(rules: &'a Rules, layout: &'a TableLayout) -> Names<'a> {
    let folded = Vec::from_iter(layout.columns.iter().map(|it| fold_case(&it.name)));
    let mut renames = rules
        .column_renames
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    let is_withheld = |name: &String| {
        rules
            .rules
            .iter()
            .flat_map(Rule::names)
            .any(|it| it.1 == name)
    };
    let own = layout
        .details
        .lineage()
        .columns
        .iter()
        .filter(|it| !it.is_doubtful && is_withheld(&it.was));
    renames.extend(own.map(|it| [it.was.clone(), it.now.clone()]));
    let borrowed = renames
        .iter()
        .filter_map(|[was, now]| Some((was.clone(), folded.iter().position(|it| it == now)?)));
    Names {
        layout,
        borrowed: borrowed.collect(),
        folded,
        known: rules.known_columns(&layout.name).map(|it| &**it),
    }
}

/// Whether a rule's name stands for a column of the layout, or, outside a `where`, did.
pub(super) fn matches_column(
    rules: &Rules,
    layout: &TableLayout,
    (key, name): (&str, &str),
) -> bool {
    names_in(rules, layout).find(name).is_some()
        || key != "where" && layout.details.lineage().has_had(name)
}

/// Refuses a table that lacks a column of its own rule, unless that is explained. `timestamp` is that of its change.
pub(super) fn require_names(
    rules: &Rules,
    selection: &Selection,
    layout: &TableLayout,
    timestamp: u32,
) -> Result<(), Error> {
    let Some((index, rule)) = selection.own.map(|at| (at, &rules.rules[at])) else {
        return Ok(());
    };
    let is_history = rules
        .known
        .get()
        .is_some_and(|it| u64::from(timestamp) <= it.time);
    let is_explained = |&(key, name): &(&str, &String)| {
        let comes_later = || {
            is_history
                && rules.known_columns(&layout.name).is_some_and(|it| {
                    it.position(name).is_some()
                        || key != "where" && it.details.lineage().has_had(name)
                })
        };
        let is_of_another_table = || {
            key != "where"
                && !rule.pattern.is_literal()
                && rules
                    .known
                    .get()
                    .is_some_and(|it| it.matched.contains(&(index, name.clone())))
        };
        matches_column(rules, layout, (key, name)) || comes_later() || is_of_another_table()
    };
    match rule.names().find(|it| !is_explained(it)) {
        Some((key, name)) => Err(rule.unmatched(
            (key, name),
            &layout.name.to_string(),
            layout.columns.iter().map(|it| &*it.name),
        )),
        None => Ok(()),
    }
}

/// Where several rules bear on a column, the one that withholds the most wins.
fn treatments(rules: &[&Rule], names: &Names<'_>) -> Vec<Treatment> {
    let listed = rules
        .iter()
        .find_map(|it| it.columns.as_ref())
        .map(|list| Vec::from_iter(list.iter().filter_map(|it| names.find(it))));
    let treatment = |(index, column): (usize, &ColumnLayout)| {
        let is_unlisted = listed.as_ref().is_some_and(|it| !it.contains(&index))
            && names.layout.row_end() != Some(index);
        let is_excluded = rules
            .iter()
            .flat_map(|it| &it.excluded_columns)
            .any(|it| names.may_be(index, it));
        if is_unlisted || is_excluded || column.presence == Presence::Hidden {
            return Treatment::Dropped;
        }
        let masks = || rules.iter().flat_map(|it| &it.masks);
        // A mask under the column's present name beats those that it has inherited.
        let own = masks()
            .find(|it| it.0 == names.folded[index])
            .map(|it| it.1);
        own.or_else(|| {
            masks()
                .filter(|it| names.may_be(index, &it.0))
                .map(|it| it.1)
                .max()
        })
        .map_or(Treatment::Kept, Treatment::Masked)
    };
    names
        .layout
        .columns
        .iter()
        .enumerate()
        .map(treatment)
        .collect()
}

/// A column that is computed from a masked or an excluded one would give its values away.
fn withhold_computed(treatments: &mut [Treatment], layout: &TableLayout, folded: &[String]) {
    loop {
        let is_withheld = |name: &String| {
            folded
                .iter()
                .zip(&*treatments)
                .any(|(own, it)| own == name && *it != Treatment::Kept)
        };
        let reads_withheld =
            |index: usize| match layout.details.inputs.iter().find(|it| it.0 == index) {
                Some((_, inputs)) => inputs.iter().any(is_withheld),
                None => {
                    layout.columns[index].generated
                        && !matches!(
                            layout.columns[index].encoding,
                            Encoding::Timestamp { digits: 6 }
                        )
                        && folded.iter().any(is_withheld)
                }
            };
        match (0..treatments.len())
            .find(|&at| treatments[at] == Treatment::Kept && reads_withheld(at))
        {
            Some(index) => treatments[index] = Treatment::Dropped,
            None => return,
        }
    }
}

fn require_fit(rule: &Rule, layout: &TableLayout, treatments: &[Treatment]) -> Result<(), Error> {
    for (index, (column, treatment)) in layout.columns.iter().zip(treatments).enumerate() {
        let (name, table) = (&column.name, &layout.name);
        let is_string = matches!(
            column.encoding,
            Encoding::Char { .. } | Encoding::VarChar { .. } | Encoding::Blob { .. }
        );
        let is_binary = is_string
            && column.charset == Charset::Binary
            && !matches!(
                column.special,
                Some(Special::Uuid | Special::Inet4 | Special::Inet6)
            )
            || matches!(
                column.encoding,
                Encoding::Geometry { .. } | Encoding::Vector { .. }
            );
        let (what, remedy) = match (treatment, layout.key.contains(&index)) {
            (Treatment::Dropped, true) => (
                format!(
                    "leaves out `{name}`, or a column that it is computed from, and it is part of the key of {table}"
                ),
                r#"Deliver it, or mask it with "hash""#,
            ),
            (Treatment::Masked(mask @ (Mask::Last4 | Mask::Null)), true) => (
                format!("masks `{name}` with {mask}, which could make two keys of {table} equal"),
                r#"Use "hash" for a column of the key"#,
            ),
            (Treatment::Masked(Mask::Last4), _) if is_binary => (
                format!(
                    "masks `{name}` of {table} with last4, but it holds bytes and not characters"
                ),
                r#"Use "hash" or "null""#,
            ),
            _ => continue,
        };
        return Err(rule.refuse(&what, remedy));
    }
    match treatments.iter().all(|it| *it == Treatment::Dropped) {
        true => Err(rule.refuse(
            &format!("leaves {} no column", layout.name),
            "Leave the table out with exclude",
        )),
        false => Ok(()),
    }
}

fn project(source: &TableLayout, treatments: &[Treatment], origin: Option<&Column>) -> TableLayout {
    let laid_out = |column: Column| {
        layout_of(
            &TableName::default(),
            &Table {
                columns: vec![column],
                ..Table::default()
            },
            None,
        )
        .columns[0]
            .clone()
    };
    let columns = source
        .columns
        .iter()
        .zip(treatments)
        .filter_map(|(column, treatment)| match *treatment {
            Treatment::Dropped => None,
            Treatment::Kept => Some(column.clone()),
            Treatment::Masked(mask) => Some(ColumnLayout {
                presence: column.presence,
                generated: false,
                ..mask.column(column).map_or_else(
                    || ColumnLayout {
                        nullable: true,
                        ..column.clone()
                    },
                    laid_out,
                )
            }),
        });
    let columns: Arc<[_]> = columns.chain(origin.cloned().map(laid_out)).collect();
    let place = |&index: &usize| {
        treatments[..index]
            .iter()
            .filter(|it| **it != Treatment::Dropped)
            .count()
    };
    let joined = origin
        .filter(|_| !source.key.is_empty())
        .map(|_| columns.len() - 1);
    let kept = source.key.iter().filter(|&&at| {
        treatments
            .get(at)
            .is_some_and(|it| *it != Treatment::Dropped)
    });
    let is_kept = |at: &usize| treatments.get(*at) == Some(&Treatment::Kept);
    let inputs = source.details.inputs.iter().filter(|it| is_kept(&it.0));
    TableLayout {
        name: source.name.clone(),
        key: joined.into_iter().chain(kept.map(place)).collect(),
        columns,
        cascades: None,
        details: Arc::new(Details {
            inputs: inputs.map(|it| (place(&it.0), it.1.clone())).collect(),
            row_end: source.details.row_end.filter(is_kept).map(|at| place(&at)),
            lineage: source.details.lineage.clone(),
            ..Details::default()
        }),
    }
}

#[cfg(test)]
mod tests {
    use binspool_types::definition::{ColumnKind, Generated};

    use super::*;

    /// Two integers and `at`, without the first.
    fn projected(generated: Generated, inputs: Option<Vec<String>>, key: &[usize]) -> TableLayout {
        let at = Column {
            length: Some(6),
            generated: Some(generated),
            inputs,
            ..Column::new("at", ColumnKind::Timestamp)
        };
        let integer = |name: &str| Column::new(name, ColumnKind::BigInt);
        let table = Table {
            columns: vec![integer("a"), integer("b"), at],
            ..Table::default()
        };
        let source = TableLayout {
            key: key.to_vec(),
            ..layout_of(&TableName::new("d", "t"), &table, None)
        };
        let treatments = [Treatment::Dropped, Treatment::Kept, Treatment::Kept];
        project(&source, &treatments, None)
    }

    #[test]
    fn a_computed_timestamp_in_a_projected_key_is_no_row_end() {
        let inputs = vec!["b".to_owned()];
        let layout = projected(Generated::Expression, Some(inputs.clone()), &[2]);
        assert_eq!(layout.details.inputs, [(1, inputs)]);
        assert_eq!(layout.row_end(), None);
        assert_eq!(projected(Generated::RowEnd, None, &[2]).row_end(), Some(1));
    }

    #[test]
    fn a_table_without_a_key_has_its_row_end_under_any_name() {
        assert_eq!(projected(Generated::RowEnd, None, &[]).row_end(), Some(1));
        assert_eq!(projected(Generated::RowStart, None, &[]).row_end(), None);
    }
}
