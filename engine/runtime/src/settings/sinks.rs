//! The `[sinks.NAME]` sections of the config file.

use std::ops::Range;

use binspool_delivery::rules::RuleText;
use binspool_sinks::SinkSection;
use binspool_types::error::Error;

use super::entry::Entry;

pub const SINKS: &str = "sinks";
const SINK_KEYS: [&str; 5] = ["url", "include", "exclude", "tables", "name"];
const RULE_KEYS: [&str; 8] = [
    "match",
    "to",
    "origin-column",
    "where",
    "columns",
    "exclude-columns",
    "mask",
    "partition",
];
const LONGEST_NAME: usize = 64;

pub fn read(sinks: Entry<'_>) -> Result<Vec<SinkSection>, Error> {
    sinks
        .entries("Write [sinks.NAME], or list URLs under the key `sink`")?
        .into_iter()
        .map(sink)
        .collect()
}

fn sink(section: Entry<'_>) -> Result<SinkSection, Error> {
    let name = section.key.get_ref();
    if !(1..=LONGEST_NAME).contains(&name.len())
        || name.starts_with('-')
        || !name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    {
        return Err(section.refuse(
            "is no name for a sink",
            "Use up to 64 letters, digits, - and _",
        ));
    }
    let [url, include, exclude, tables, source_name] =
        section.known(SINK_KEYS, "Write [sinks.NAME], and its url below that")?;
    let rules = tables.map(|tables| match tables.value.as_array() {
        Some(items) => items
            .iter()
            .map(|it| {
                rule(
                    Entry {
                        value: it.get_ref(),
                        ..tables
                    },
                    it.span(),
                )
            })
            .collect(),
        None => Err(tables.refuse(
            "is not a list of rules",
            &format!("Start each rule with [[sinks.{name}.tables]], in double brackets"),
        )),
    });
    Ok(SinkSection {
        name: Some(name.to_string()),
        url: url
            .ok_or_else(|| {
                section.refuse(
                    "names a sink without a url",
                    r#"Add url = "..." to its section"#,
                )
            })?
            .text()?,
        source_name: source_name
            .map(Entry::text)
            .transpose()?
            .filter(|it| !it.is_empty()),
        include: include.map_or(Ok(Vec::new()), Entry::texts)?,
        exclude: exclude.map_or(Ok(Vec::new()), Entry::texts)?,
        rules: rules.transpose()?.unwrap_or_default(),
    })
}

fn rule(section: Entry<'_>, span: Range<usize>) -> Result<RuleText, Error> {
    let [
        pattern,
        to,
        origin_column,
        condition,
        columns,
        excluded_columns,
        masks,
        partition,
    ] = section.known(RULE_KEYS, "Start each rule with [[sinks.NAME.tables]]")?;
    let unmatched = || {
        Error::usage(
            format!("the rule in {} has no `match`", section.file.place(span)),
            r#"Add match = "db.table""#,
        )
    };
    let masks = masks.map_or(Ok(Vec::new()), |it| {
        it.entries(r#"Write it as mask = { email = "hash" }"#)
    })?;
    Ok(RuleText {
        pattern: pattern.ok_or_else(unmatched)?.text()?,
        to: to.map(Entry::text).transpose()?,
        origin_column: origin_column.map(Entry::text).transpose()?,
        condition: condition.map(Entry::text).transpose()?,
        partition: partition.map(Entry::text).transpose()?,
        columns: columns.map(Entry::texts).transpose()?,
        excluded_columns: excluded_columns.map_or(Ok(Vec::new()), Entry::texts)?,
        masks: masks
            .into_iter()
            .map(|it| Ok((it.key.get_ref().to_string(), it.text()?)))
            .collect::<Result<_, Error>>()?,
    })
}
