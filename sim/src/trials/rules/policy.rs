//! The rules that an operator writes, and what they mean for the model's tables. None of it uses the engine's rules.

use std::collections::{BTreeMap, BTreeSet};

use binspool_delivery::rules::RuleText;
use ring::hmac;

use crate::model::contents::{Contents, Database, Item};
use crate::model::table::{CAPTURED_DB, Column, Table};
use crate::model::value::Value;
use crate::model::workload::shards::{SECRET_COLUMN, SHARD, SOLE, first_name};
use crate::rng::Rng;

pub const SOURCE_NAME: &str = "binspool";
const ORIGIN_COLUMN: &str = "shard";
const MERGED: [&str; 2] = ["dw.orders", "dw.sales"];

/// The text of each cell that is not NULL, by its column's name.
pub type Row = BTreeMap<String, String>;

/// What a table, an index or a topic holds.
#[derive(Debug, Default)]
pub struct Place {
    pub columns: BTreeSet<String>,
    pub rows: Vec<Row>,
    pub sources: Vec<String>,
}

/// A `where`, and whether it is true of `id`, `tenant` and `amount`.
type Condition = (&'static str, fn([Option<i128>; 3]) -> bool);

const CONDITIONS: [Condition; 5] = [
    ("tenant >= 0", |[_, tenant, _]| tenant >= Some(0)),
    ("id BETWEEN -3 AND 12", |[id, ..]| {
        matches!(id, Some(-3..=12))
    }),
    ("tenant NOT IN (0, -1)", |[_, tenant, _]| {
        !matches!(tenant, None | Some(0 | -1))
    }),
    ("tenant IS NULL OR amount < 1", |[_, tenant, amount]| {
        tenant.is_none() || matches!(amount, Some(..1))
    }),
    ("NOT (tenant < 0 AND amount < 0)", |[_, tenant, amount]| {
        tenant >= Some(0) || amount >= Some(0)
    }),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Treatment {
    Kept,
    Excluded,
    Hash,
    Last4,
    Null,
}

/// Each column that a rule may name, with what it may do to it.
const TREATMENTS: [(&str, &[Treatment]); 3] = {
    use Treatment::{Excluded, Hash, Kept, Last4, Null};
    [
        (SECRET_COLUMN, &[Hash, Hash, Last4, Null, Excluded]),
        ("card", &[Kept, Hash, Last4]),
        ("note", &[Kept, Excluded]),
    ]
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Rule {
    to: Option<&'static str>,
    /// An index into [`CONDITIONS`].
    condition: Option<usize>,
    treatments: BTreeMap<&'static str, Treatment>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// The rule of the sole table, and the rule of the shards.
    rules: [Rule; 2],
    pub mask_key: [u8; 1],
}

impl Rule {
    fn is_merging(&self) -> bool {
        self.to.is_some_and(|it| MERGED.contains(&it))
    }

    fn treatment(&self, column: &Column) -> Treatment {
        let found = self.treatments.get(first_name(column));
        found.copied().unwrap_or(Treatment::Kept)
    }

    fn admits(&self, table: &Table, item: &Item) -> bool {
        let number = |name| {
            let at = table.columns.iter().position(|it| first_name(it) == name)?;
            match item.values[at] {
                Value::Number(number) => Some(number),
                _ => None,
            }
        };
        self.condition
            .is_none_or(|it| CONDITIONS[it].1(["id", "tenant", "amount"].map(number)))
    }

    fn text(&self, pattern: String) -> RuleText {
        let mut text = RuleText {
            pattern,
            to: self.to.map(String::from),
            origin_column: self.is_merging().then(|| ORIGIN_COLUMN.into()),
            condition: self.condition.map(|it| CONDITIONS[it].0.into()),
            ..RuleText::default()
        };
        for (&column, treatment) in &self.treatments {
            match treatment {
                Treatment::Kept => {}
                Treatment::Excluded => text.excluded_columns.push(column.into()),
                mask => text
                    .masks
                    .push((column.into(), format!("{mask:?}").to_lowercase())),
            }
        }
        text
    }
}

impl Policy {
    const PARTS: usize = 2 + TREATMENTS.len();

    pub fn draw(rng: &mut Rng) -> Self {
        let mut policy = Self::default();
        for nth in 0..2 * Self::PARTS {
            policy.draw_part(nth / Self::PARTS, nth % Self::PARTS, rng);
        }
        policy
    }

    /// Draws up to three parts anew. The policy may come out the same.
    pub fn change(&mut self, rng: &mut Rng) {
        for _ in 0..rng.range(1..=3) {
            match rng.index(Self::PARTS + 1) {
                Self::PARTS => self.mask_key[0] ^= 1,
                part => self.draw_part(rng.pick(&[0, 1, 1]), part, rng),
            }
        }
    }

    fn draw_part(&mut self, index: usize, part: usize, rng: &mut Rng) {
        let [orders, sales] = MERGED.map(Some);
        let places: [&[_]; 2] = [
            &[None, Some("dw.persons"), Some("dw.*")],
            &[None, Some("dw.*"), orders, orders, orders, orders, sales],
        ];
        let rule = &mut self.rules[index];
        match part {
            0 => rule.to = rng.pick(places[index]),
            1 => rule.condition = rng.index(CONDITIONS.len() + 2).checked_sub(2),
            _ => {
                let (column, choices) = TREATMENTS[part - 2];
                rule.treatments.insert(column, rng.pick(choices));
            }
        }
    }

    pub fn texts(&self) -> [RuleText; 2] {
        let [sole, shards] = &self.rules;
        [
            sole.text(format!("{CAPTURED_DB}.{SOLE}")),
            shards.text(format!("{CAPTURED_DB}.{SHARD}*")),
        ]
    }

    pub fn routes_like(&self, other: &Self) -> bool {
        (0..2).all(|at| self.rules[at].to == other.rules[at].to)
    }

    /// What the target must hold. `usual_prefix` comes before the name of a table that no `to` names.
    pub fn apply(&self, database: &Database, usual_prefix: &str) -> BTreeMap<String, Place> {
        let mut places = BTreeMap::<_, Place>::new();
        for (nth, contents) in database.iter().enumerate() {
            let (Contents { table, items }, rule) = (&**contents, &self.rules[nth.min(1)]);
            let source = format!("{SOURCE_NAME}.{}.{}", table.db, table.name);
            // A table that a rename has taken out of its rule's pattern keeps all of the rule but its route.
            let is_matched = table.name == SOLE || table.name.starts_with(SHARD);
            let name = match rule.to.filter(|_| is_matched) {
                Some(to) => to.replace('*', &table.name),
                None => format!("{usual_prefix}{}.{}", table.db, table.name),
            };
            let origin = (is_matched && rule.is_merging())
                .then(|| (ORIGIN_COLUMN.to_owned(), source.clone()));
            let place = places.entry(name).or_default();
            let columns = table.columns.iter();
            place.columns.extend(
                columns
                    .filter(|it| rule.treatment(it) != Treatment::Excluded)
                    .map(|it| it.name.clone())
                    .chain(origin.iter().map(|it| it.0.clone())),
            );
            for item in items.values().filter(|it| rule.admits(table, it)) {
                let cell = |(column, value): (&Column, &Value)| {
                    let text = String::from_utf8(value.stored(column.kind)?).expect("it is text");
                    Some((
                        column.name.clone(),
                        self.treat(rule.treatment(column), text)?,
                    ))
                };
                let cells = table.columns.iter().zip(&*item.values).filter_map(cell);
                place.rows.push(cells.chain(origin.clone()).collect());
            }
            place.sources.push(source);
        }
        places
    }

    fn treat(&self, treatment: Treatment, text: String) -> Option<String> {
        match treatment {
            Treatment::Kept => Some(text),
            Treatment::Excluded | Treatment::Null => None,
            Treatment::Hash => {
                let key = hmac::Key::new(hmac::HMAC_SHA256, &self.mask_key);
                let tag = hmac::sign(&key, text.as_bytes());
                Some(tag.as_ref().iter().map(|it| format!("{it:02x}")).collect())
            }
            Treatment::Last4 => {
                let hidden = text.chars().count().saturating_sub(4);
                Some("*".repeat(hidden) + &String::from_iter(text.chars().skip(hidden)))
            }
        }
    }
}
