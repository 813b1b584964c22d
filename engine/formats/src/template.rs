//! How a table's topic is named.

use std::str::FromStr;

use binspool_types::row::TableName;
use sha2::{Digest, Sha256};

const LONGEST_TOPIC: usize = 249;
const USUAL: &str = "{name}.{db}.{table}";
const PLACEHOLDERS: [&str; 3] = ["{name}", "{db}", "{table}"];

/// Ends each key in a topic that tables share. Debezium's topic router has the same field.
pub const TABLE_FIELD: &str = "__dbz__physicalTableIdentifier";

/// A topic's name, in which `{name}`, `{db}` and `{table}` stand for those of the source and the table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicTemplate(String);

impl Default for TopicTemplate {
    fn default() -> Self {
        Self(USUAL.to_owned())
    }
}

impl FromStr for TopicTemplate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let sample = PLACEHOLDERS
            .iter()
            .fold(text.to_owned(), |text, it| text.replace(it, "x"));
        if topic_name(&sample) != sample {
            return Err("expected letters, digits, '.', '_', '-', {name}, {db} and {table}");
        }
        if sample.is_empty() || sample.starts_with(['_', '.']) || sample.len() > LONGEST_TOPIC {
            return Err("expected 1 to 249 characters, of which the first is neither '_' nor '.'");
        }
        Ok(Self(text.to_owned()))
    }
}

impl TopicTemplate {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_usual(&self) -> bool {
        self.0 == USUAL
    }

    /// Whether tables share a topic.
    pub fn is_shared(&self) -> bool {
        !self.0.contains("{table}")
    }

    /// Whether two sources get different topics.
    pub fn names_source(&self) -> bool {
        self.0.contains("{name}")
    }

    /// Where `_` would stand for letters, or the name is too long, a digest tells topics apart.
    pub fn topic(&self, source_name: &str, table: &TableName) -> String {
        let plain = self.plain_topic(source_name, table);
        let is_ascii = |placeholder, text: &str| text.is_ascii() || !self.0.contains(placeholder);
        if is_ascii("{db}", &table.db)
            && is_ascii("{table}", &table.table)
            && plain.len() <= LONGEST_TOPIC
        {
            return plain;
        }
        self.distinct_topic(source_name, table)
    }

    /// A name for a table's topic that no other topic gets.
    pub fn distinct_topic(&self, source_name: &str, table: &TableName) -> String {
        let mut name = self.plain_topic(source_name, table);
        let parts = match self.is_shared() {
            true if self.0.contains("{db}") => [&*table.db, ""],
            true => ["", ""],
            false => [&*table.db, &*table.table],
        };
        name.truncate(LONGEST_TOPIC - 17);
        Sha256::digest(parts.join("\0"))[..8]
            .iter()
            .fold(name + "-", |name, byte| format!("{name}{byte:02x}"))
    }

    /// The name without any digest.
    pub fn plain_topic(&self, source_name: &str, table: &TableName) -> String {
        // The values lose their braces first, so none of them passes for a placeholder.
        let values = [source_name, &table.db, &table.table].map(topic_name);
        let pairs = PLACEHOLDERS.iter().zip(values);
        pairs.fold(self.0.clone(), |text, (it, value)| text.replace(it, &value))
    }
}

/// Kafka allows few characters in a topic's name.
pub fn topic_name(name: &str) -> String {
    name.replace(
        |it: char| !it.is_ascii_alphanumeric() && !matches!(it, '.' | '-'),
        "_",
    )
}

/// A table's topic under the usual template.
pub fn table_topic(source_name: &str, table: &TableName) -> String {
    TopicTemplate::default().topic(source_name, table)
}

/// Tells a table from every other in a topic: `NAME.db.table`, with a digest where that could mean another.
pub fn table_id(source_name: &str, table: &TableName) -> String {
    let is_plain = |name: &str| !name.contains('.') && topic_name(name) == name;
    match is_plain(&table.db) && is_plain(&table.table) {
        true => table_topic(source_name, table),
        false => TopicTemplate::default().distinct_topic(source_name, table),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(template: &str, db: &str, table: &str) -> String {
        let template: TopicTemplate = template.parse().unwrap();
        template.topic("src", &TableName::new(db, table))
    }

    #[test]
    fn names_stay_text_and_only_those_in_use_count() {
        assert_eq!(topic("cdc-{db}_{table}", "{table}", "t"), "cdc-_table__t");
        assert_eq!(topic("{name}", "订单", "用户"), "src");
        assert_eq!(topic("{db}", "订单", "a"), topic("{db}", "订单", "b"));
        assert_ne!(topic("{db}", "订单", "a"), topic("{db}", "用户", "a"));
    }

    #[test]
    fn refuses_what_is_no_topic() {
        for text in ["", "a b", "{tabel}", "{db", "_binspool.{name}", ".."] {
            assert!(text.parse::<TopicTemplate>().is_err(), "{text}");
        }
    }

    #[test]
    fn no_two_tables_have_one_id() {
        let names = [("a", "b_c"), ("a", "b c"), ("a", "b.c"), ("a.b", "c")];
        let ids = names.map(|(db, table)| table_id("s", &TableName::new(db, table)));
        assert_eq!(ids[0], "s.a.b_c");
        assert_eq!(std::collections::BTreeSet::from(ids).len(), 4);
    }
}
