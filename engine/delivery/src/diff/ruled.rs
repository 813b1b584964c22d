//! The source as a sink's rules leave it, which is what that sink's copy has to equal.

use std::sync::Arc;

use binspool_log::read::{NewStage, Stage};
use binspool_mysql::key::Key;
use binspool_mysql::schema::{CopyPlan, Selected};
use binspool_mysql::wire::ResultRow;
use binspool_types::change::{Changes, Content};
use binspool_types::error::{Error, Malformed};
use binspool_types::row::Presence;
use binspool_types::value::Side;

use super::reader::{EachRows, RowStream, SourceReader};
use crate::rules::{Projection, Rules};

pub struct RuledPlan {
    rules: Arc<Rules>,
    pub source: CopyPlan,
    /// The table as the sink has it. No query can be made of this.
    pub shown: CopyPlan,
    projection: Option<Projection>,
}

struct RuledSource<'a> {
    inner: &'a mut dyn SourceReader,
    plan: &'a RuledPlan,
    stage: Box<dyn Stage>,
}

impl RuledPlan {
    pub fn new(rules: &Arc<Rules>, source: CopyPlan) -> Result<Self, Error> {
        let (projection, mut shown) = (Projection::of(rules, &source.layout)?, source.clone());
        if let Some(Projection { layout, .. }) = &projection {
            let selected = (0..layout.columns.len())
                .filter(|&at| layout.columns[at].presence == Presence::Shown);
            shown.selected = selected
                .map(|index| Selected {
                    index,
                    expression: String::new(),
                })
                .collect();
            shown.layout = layout.clone();
        }
        Ok(Self {
            rules: Arc::clone(rules),
            source,
            shown,
            projection,
        })
    }

    /// Gives `work` a source whose scans pass the rules.
    pub fn over<T>(
        &self,
        inner: &mut dyn SourceReader,
        work: impl FnOnce(&mut dyn SourceReader) -> T,
    ) -> T {
        match self.rules.is_empty() {
            true => work(inner),
            false => work(&mut RuledSource {
                inner,
                plan: self,
                stage: Arc::clone(&self.rules).stage(false),
            }),
        }
    }

    /// The names of the key's columns that have a mask.
    pub fn masked_key(&self) -> Vec<&str> {
        let layout = &self.source.layout;
        let masked = layout
            .key
            .iter()
            .filter(|&&at| self.projection.as_ref().is_some_and(|it| !it.keeps(at)));
        masked.map(|&at| &*layout.columns[at].name).collect()
    }

    /// The source's key for one of the sink's. `None` if a mask hides it.
    pub fn source_key(&self, key: Key) -> Option<Key> {
        let Some(projection) = &self.projection else {
            return Some(key);
        };
        let literals = key.literals().skip(projection.has_origin().into());
        Key::of_literals(literals.map(|it| Some(it.to_owned())))
            .filter(|_| self.masked_key().is_empty())
    }
}

impl SourceReader for RuledSource<'_> {
    fn server(&mut self) -> &mut dyn RowStream {
        self.inner.server()
    }

    fn is_reshaped(&self) -> bool {
        self.plan.projection.is_some()
    }

    fn scan(&mut self, _: &CopyPlan, each: EachRows<'_>) -> Result<(), Error> {
        self.inner.scan(&self.plan.source, &mut |changes, _| {
            let (transaction, Content::Rows(rows)) = (changes.transaction, &mut changes.content)
            else {
                return Ok(());
            };
            self.stage.rows(
                rows.reborrow(),
                changes.ordinal,
                &mut |mut rows, ordinal, _| {
                    let table = rows.table;
                    let key = rows
                        .cursor()
                        .next_row()?
                        .and_then(|mut row| Key::of_row(&mut row, Side::First, &table.layout.key));
                    each(
                        &mut Changes {
                            transaction,
                            ordinal,
                            content: Content::Rows(rows.reborrow()),
                        },
                        &key.ok_or(Malformed("a row has no key"))?,
                    )
                },
            )
        })
    }

    fn chunk_rows(&self) -> u64 {
        self.inner.chunk_rows()
    }

    fn has_rate(&self) -> bool {
        self.inner.has_rate()
    }

    fn pass_chunk(&mut self, rows: u64, bytes: u64) {
        self.inner.pass_chunk(rows, bytes);
    }

    fn stream(
        &mut self,
        sql: &str,
        each: &mut dyn FnMut(ResultRow) -> Result<u64, Error>,
    ) -> Result<(), Error> {
        self.inner.stream(sql, each)
    }
}
