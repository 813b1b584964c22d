//! All the rules of one sink, and which of them a table has.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use binspool_log::read::NewStage;
use binspool_types::definition::Lineage;
use binspool_types::error::Error;
use binspool_types::filter::{Pattern, originals};
use binspool_types::row::TableName;

use super::known::{KnownColumns, KnownTables};
use super::mask::MaskKey;
use super::route::Route;
use super::rule::{Rule, RuleText};

/// A rule's `match` and its digest, as a checkpoint has them.
pub type StoredRule = (String, u32);

#[derive(Debug, Default)]
pub struct Rules {
    pub(super) rules: Vec<Rule>,
    pub(super) key: Option<MaskKey>,
    /// `--name`.
    source_name: String,
    pub(super) known: OnceLock<KnownTables>,
    /// Each column's old name with its new one, in any table that has passed. A new shard has only the new one.
    pub(super) column_renames: Mutex<BTreeSet<[String; 2]>>,
}

/// The rules of one table, by their indexes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The first that matches its name.
    pub own: Option<usize>,
    /// `own` and the rules of the table's other names, if they withhold anything. The first that has a `where` or a list decides.
    pub withholding: Vec<usize>,
}

impl Rules {
    pub fn parse(
        texts: &[RuleText],
        key: Option<MaskKey>,
        source_name: &str,
    ) -> Result<Self, Error> {
        let rules: Vec<_> = texts
            .iter()
            .map(|it| Rule::parse(it, key.as_ref()))
            .collect::<Result<_, _>>()?;
        let mut patterns = BTreeSet::new();
        if let Some(rule) = rules.iter().find(|it| !patterns.insert(it.pattern.key())) {
            return Err(rule.refuse(
                "is given twice, and only the first would apply",
                "Join the two",
            ));
        }
        Ok(Self {
            rules,
            key,
            source_name: source_name.to_owned(),
            known: OnceLock::new(),
            column_renames: Mutex::default(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// For a sink whose target has no partitions.
    pub fn forbid_partitions(&self) -> Result<(), Error> {
        let rule = self.rules.iter().find(|it| it.partition.is_some());
        rule.map_or(Ok(()), |it| {
            Err(it.refuse(
                "has a `partition`, which only an Iceberg sink takes",
                "Leave it out",
            ))
        })
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.rules.iter().map(|it| &it.pattern)
    }

    fn position(&self, table: &TableName) -> Option<usize> {
        self.patterns().position(|it| it.matches_table(table))
    }

    /// A table goes by its present name alone.
    pub fn route(&self, table: &TableName) -> Route {
        let rule = self.position(table).map(|at| &self.rules[at]);
        rule.map(|it| Route::new(it, &self.source_name, table))
            .unwrap_or_default()
    }

    /// Whether some tables of this database may go elsewhere, or share their target.
    pub fn routes_database(&self, db: &str) -> bool {
        self.rules.iter().any(|it| {
            (it.to.is_some() || it.origin_column.is_some()) && it.pattern.matches_database(db)
        })
    }

    /// What makes a reader apply them. `None` if there are none.
    pub fn stage_for_reader(self: &Arc<Self>) -> Option<Arc<dyn NewStage>> {
        (!self.is_empty()).then(|| Arc::clone(self) as _)
    }

    /// What a rule withholds stays withheld after a rename, and in the working copies of online schema changes.
    pub(super) fn select(&self, table: &TableName, lineage: &Lineage) -> Selection {
        let copied = originals(&table.table).map(|it| TableName::new(&table.db, it));
        let (own, mut withholding) = (self.position(table), Vec::new());
        let others = copied.chain(
            lineage
                .tables
                .iter()
                .chain(self.later_names(table))
                .cloned(),
        );
        let mut indexes: Vec<_> = own
            .into_iter()
            .chain(others.filter_map(|it| self.position(&it)))
            .collect();
        // A rule for many tables must not loosen the narrower one that a table brings along.
        indexes.sort_by_key(|&at| (Some(at) != own || !self.rules[at].pattern.is_literal(), at));
        for index in indexes {
            if self.rules[index].withholds() && !withholding.contains(&index) {
                withholding.push(index);
            }
        }
        Selection { own, withholding }
    }

    /// Whether the table has other rows or columns than the source's.
    pub fn reshapes(&self, table: &TableName, lineage: &Lineage) -> bool {
        self.is_reshaping(&self.select(table, lineage))
    }

    pub(super) fn is_reshaping(&self, selection: &Selection) -> bool {
        !selection.withholding.is_empty()
            || selection
                .own
                .is_some_and(|at| self.rules[at].origin_column.is_some())
    }

    pub(super) fn known_columns(&self, table: &TableName) -> Option<&Arc<KnownColumns>> {
        let columns = &self.known.get()?.columns;
        [table]
            .into_iter()
            .chain(self.later_names(table))
            .find_map(|it| columns.get(it))
    }

    /// The known tables that once had this name, which none has now.
    fn later_names(&self, table: &TableName) -> &[TableName] {
        self.known
            .get()
            .and_then(|it| it.successors.get(table))
            .map_or(&[], Vec::as_slice)
    }

    pub fn stored(&self) -> Vec<StoredRule> {
        self.rules
            .iter()
            .map(|it| (it.pattern.text().to_owned(), it.digest))
            .collect()
    }

    /// The patterns of the tables that may have had another rule under `earlier`.
    pub fn changed_since(&self, earlier: &[StoredRule]) -> BTreeSet<String> {
        let now = self.stored();
        let kept = |from: &[StoredRule], other: &[StoredRule]| {
            Vec::from_iter(from.iter().filter(|it| other.contains(it)).cloned())
        };
        let (was, is) = (kept(earlier, &now), kept(&now, earlier));
        let is_in_place = |rule: &StoredRule| {
            was.iter()
                .zip(&is)
                .any(|(one, other)| one == rule && other == rule)
        };
        earlier
            .iter()
            .chain(&now)
            .filter(|it| !is_in_place(it))
            .map(|it| it.0.clone())
            .collect()
    }

    /// Whether the rules were verified on a catalog in which no renamed table has or had this name.
    pub fn lacks_renamed(&self, table: &TableName) -> bool {
        let known = self.known.get();
        known.is_some_and(|it| it.renamed.iter().flatten().all(|name| name != table))
    }

    /// The other names of the tables that have had one which `pattern` matches.
    pub fn once_named(&self, pattern: &str) -> Vec<TableName> {
        let (Ok(pattern), Some(known)) = (Pattern::of_table("match", pattern), self.known.get())
        else {
            return Vec::new();
        };
        let matching = known
            .renamed
            .iter()
            .filter(|[_, was]| pattern.matches_table(was));
        let tables: BTreeSet<_> = matching.map(|[now, _]| now).collect();
        // A sink that is behind still gets their rows under an earlier name.
        let earlier = known
            .renamed
            .iter()
            .filter(|[now, was]| tables.contains(now) && !pattern.matches_table(was));
        (tables.iter().copied().chain(earlier.map(|[_, was]| was)))
            .cloned()
            .collect()
    }
}
