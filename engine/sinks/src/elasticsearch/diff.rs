//! Compares an index with its table.

use std::sync::Arc;

use binspool_delivery::diff::{
    CopyReader, EachTouch, FieldDigests, Held, RowPairs, SourceReader, TableReading, Touch,
    key_from_json,
};
use binspool_delivery::rules::Rules;
use binspool_formats::{DocumentEncoder, KeyedDocument};
use binspool_mysql::key::Key;
use binspool_mysql::schema::CopyPlan;
use binspool_types::change::{Changes, Content};
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::TableName;
use serde_json::{Value, json};

use super::indexes::Indexes;
use super::mapping::{HASHED_ID, document_id, field_name, has_reserved_names, with_field_names};
use super::routes::own_documents;
use super::transport::SearchTransport;

const PAGE_BYTES: usize = 4 << 20;
/// What the cluster sends around each document.
const HIT_OVERHEAD: usize = 800;

pub struct SearchCopy {
    indexes: Indexes,
    documents: DocumentEncoder,
}

impl SearchCopy {
    pub fn open(
        transport: &dyn SearchTransport,
        source_name: &str,
        rules: &Arc<Rules>,
    ) -> Result<Self, Error> {
        Ok(Self {
            indexes: Indexes::open(transport, source_name, rules)?,
            documents: DocumentEncoder::default(),
        })
    }

    fn each_document(
        &mut self,
        changes: &mut Changes<'_>,
        each: &mut impl FnMut(&[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<(), ChangeError> {
        let Content::Rows(rows) = &mut changes.content else {
            return Ok(());
        };
        self.documents
            .encode(rows, &mut |KeyedDocument { id, body }| {
                each(
                    document_id(id.unwrap_or_default()).as_bytes(),
                    body.unwrap_or_default(),
                )
            })
    }
}

impl CopyReader for SearchCopy {
    fn tables(&mut self) -> Result<Vec<TableName>, Error> {
        Ok(self.indexes.tables(None)?.into_iter().collect())
    }

    fn read(
        &mut self,
        plan: &CopyPlan,
        source: &mut dyn SourceReader,
        pairs: &mut RowPairs<'_>,
    ) -> Result<TableReading, Error> {
        let layout = &plan.layout;
        if layout.key.is_empty() {
            return Ok(TableReading::NotComparable(
                "it has no key, so it has no index",
            ));
        }
        let names: Vec<_> = plan
            .selected
            .iter()
            .map(|it| field_name(&layout.columns[it.index].name))
            .collect();
        let (mut fields, mut largest) = (FieldDigests::new(names.iter().map(|it| &**it)), 0);
        let is_renamed = has_reserved_names(layout);
        source.scan(plan, &mut |changes, key| {
            self.each_document(changes, &mut |id, body| {
                largest = largest.max(body.len());
                let cells = if is_renamed {
                    fields.of_object(&with_field_names(body))
                } else {
                    fields.of_object(body)
                };
                pairs.add_source(id, key.clone(), cells)
            })
        })?;
        if let Some(index) = self.indexes.find(&layout.name)? {
            let mut scroll = self.indexes.scroll(
                &index.name,
                own_documents(self.indexes.route(&layout.name).as_ref()),
                true,
            )?;
            // Without a row in the source, nothing tells how large the documents are.
            if largest > 0 {
                scroll.set_page_size((PAGE_BYTES / (largest + HIT_OVERHEAD)).max(1));
            }
            while let Some(hits) = scroll.next_page(&mut self.indexes.http)? {
                for hit in hits {
                    pairs.add_target(
                        hit.id.as_bytes(),
                        Held::Row(fields.of_object(hit.source()?.as_bytes())),
                    )?;
                }
            }
        }
        Ok(TableReading::Compared {
            cells: fields.names,
            unlike_columns: Vec::new(),
            has_usable_key: true,
        })
    }

    fn touches(
        &mut self,
        changes: &mut Changes<'_>,
        each: EachTouch<'_>,
    ) -> Result<(), ChangeError> {
        self.each_document(changes, &mut |id, _| each(id, Touch::Row))
    }

    fn key_of(&self, plan: &CopyPlan, id: &str) -> Option<Key> {
        let values = match plan.layout.key.len() {
            _ if id.starts_with(HASHED_ID) => return None,
            1 => json!([id]),
            _ => id.parse::<Value>().ok()?,
        };
        key_from_json(&plan.layout, true, |nth, _| values.get(nth).cloned())
    }
}
