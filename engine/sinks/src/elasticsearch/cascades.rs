//! Applies what a run of rows did to the documents of other tables.

use std::collections::{BTreeMap, BTreeSet};

use binspool_delivery::{Fills, OpenCopy};
use binspool_log::read::ReplayState;
use binspool_types::error::Error;
use binspool_types::row::{CascadeStep, Cascades, Effect, Holding, Reference, TableName};
use binspool_types::value::ParentChange;
use serde_json::json;
use serde_json::value::RawValue;

use super::child::{ChildIndex, is_plain};
use super::indexes::Indexes;
use super::mapping::{Fields, document_id, document_of, field_name};
use super::sink::SearchSession;

/// How many parents one search finds the children of. A query may have 1,024 clauses.
const MOST_PARENTS: usize = 50;
/// The types of fields in which a search finds every document that has a value.
const SEARCHABLE: [&str; 5] = ["long", "unsigned_long", "integer", "keyword", "double"];

impl SearchSession {
    /// A cascade can be repeated, but not after the next has begun, so the checkpoint counts them.
    pub fn cascade(
        &mut self,
        changes: &[ParentChange<String>],
        cascades: &Cascades,
        state: &ReplayState,
        fills: &mut Fills,
    ) -> Result<(), Error> {
        let done = self.steps_done();
        for (nth, parents) in ParentChange::groups(changes, MOST_PARENTS).enumerate() {
            let mut searchable = Vec::new();
            for reference in cascades
                .references
                .iter()
                .filter(|it| it.is_captured && fills.delivers(&it.child))
            {
                searchable.extend(self.can_search(reference)?.then_some(reference));
            }
            let mut plan = cascades.plan(&parents[0].effect, &mut |it| {
                if searchable.contains(&it) {
                    fills.holding(it, state)
                } else {
                    Holding::Unsearchable
                }
            });
            if nth > done && parents[0].effect.is_set() {
                self.store_steps(nth)?;
            }
            for step in &plan.steps {
                let referring = cascades.referring(parents, step.reference, &mut plan.stale);
                let referring: Vec<_> = referring
                    .into_iter()
                    .map(|values| values.into_iter().cloned().collect())
                    .collect();
                if nth >= done {
                    self.follow(
                        step,
                        &referring,
                        cascades,
                        fills.copy.as_ref(),
                        &mut plan.stale,
                    )?;
                }
            }
            fills.want_stale(plan.stale, cascades, state)?;
        }
        Ok(())
    }

    fn can_search(&mut self, reference: &Reference) -> Result<bool, Error> {
        if self.indexes.rules.route(&reference.child).origin.is_some() {
            return Ok(false);
        }
        if !self.children.contains_key(&reference.child) {
            let Some(found) = self.indexes.find(&reference.child)? else {
                return Ok(false);
            };
            let alias = self
                .indexes
                .fence
                .attach(&mut self.indexes.http, &found.name)?;
            self.children.insert(
                reference.child.clone(),
                ChildIndex {
                    alias,
                    fields: found.fields(),
                    plain: BTreeMap::new(),
                },
            );
        }
        let Some(child) = self.children.get_mut(&reference.child) else {
            return Ok(false);
        };
        for name in reference
            .columns
            .iter()
            .map(|it| field_name(it).into_owned())
        {
            let kind = child
                .fields
                .get(&name)
                .filter(|it| it["index"] != false)
                .and_then(|it| it["type"].as_str());
            if !kind.is_some_and(|it| SEARCHABLE.contains(&it)) {
                return Ok(false);
            }
            if reference.ignores_case && kind == Some("keyword") && !child.plain.contains_key(&name)
            {
                let mut odd = self.indexes.scroll(
                    &child.alias,
                    json!({"regexp": {&name: ".*[^ -~].*|.* "}}),
                    false,
                )?;
                child.plain.insert(
                    name.clone(),
                    odd.next_page(&mut self.indexes.http)?
                        .is_none_or(|hits| hits.is_empty()),
                );
                odd.end(&mut self.indexes.http)?;
            }
            if reference.ignores_case && child.plain.get(&name) == Some(&false) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Changes the lowest documents first, so that a repeat still finds its way to those that are left.
    fn follow<'a>(
        &mut self,
        step: &CascadeStep<'a, String>,
        referring: &[Vec<String>],
        cascades: &'a Cascades,
        copy: Option<&OpenCopy>,
        stale: &mut BTreeSet<&'a TableName>,
    ) -> Result<(), Error> {
        let reference = step.reference;
        let Some(child) = self
            .children
            .get(&reference.child)
            .filter(|_| !referring.is_empty())
        else {
            return Ok(());
        };
        if reference.ignores_case && !referring.iter().flatten().all(|it| is_plain(it.as_bytes())) {
            stale.extend(cascades.reach(reference));
        }
        let term = |(column, json): (&String, &String)| {
            let name = field_name(column).into_owned();
            // As text, a number keeps every digit.
            let mut term = json!({"value": text_of(json)});
            if reference.ignores_case && child.fields[&name]["type"] == "keyword" {
                term["case_insensitive"] = json!(true);
            }
            json!({"term": {name: term}})
        };
        let each: Vec<_> = referring.iter().map(|values| json!({"bool": {"filter": reference.columns.iter().zip(values).map(term).collect::<Vec<_>>()}})).collect();
        let alias = child.alias.clone();
        let mut scroll = self
            .indexes
            .scroll(&alias, json!({"bool": {"should": each}}), true)?;
        // A document that the copy has yet to name must keep the version by which it is swept.
        let unnamed_up_to = copy
            .filter(|it| it.table == reference.child && step.effect.is_set())
            .map(|it| it.mark);
        while let Some(hits) = scroll.next_page(&mut self.indexes.http)? {
            let mut found = Vec::new();
            for hit in hits
                .into_iter()
                .filter(|it| Some(it.version) > unnamed_up_to)
            {
                let fields = hit.fields()?;
                let is_equal = |own: &String, value: &String| {
                    own == value || reference.ignores_case && own.eq_ignore_ascii_case(value)
                };
                if values_of(&fields, &reference.columns).is_some_and(|own| {
                    referring
                        .iter()
                        .any(|values| own.iter().zip(values).all(|(own, it)| is_equal(own, it)))
                }) {
                    found.push((hit.id, fields));
                }
            }
            for below in &step.below {
                let referring: Vec<_> = found
                    .iter()
                    .filter_map(|(_, fields)| values_of(fields, &below.reference.parent_columns))
                    .collect();
                self.follow(below, &referring, cascades, copy, stale)?;
            }
            // The documents below must have changed before those that lead to them do.
            self.indexes.bulk.flush(&mut self.indexes.http)?;
            self.apply(step, &alias, found)?;
        }
        Ok(())
    }

    fn apply(
        &mut self,
        step: &CascadeStep<'_, String>,
        alias: &str,
        found: Vec<(String, Fields)>,
    ) -> Result<(), Error> {
        let (Indexes { http, bulk, .. }, mut gone) = (&mut self.indexes, Vec::new());
        for (id, mut fields) in found {
            let Effect::Set(values) = &step.effect else {
                gone.push(id);
                continue;
            };
            for (column, value) in values {
                let json = RawValue::from_string(value.as_deref().unwrap_or("null").to_owned())
                    .expect("the encoder writes JSON");
                fields.insert(field_name(column).into_owned(), json);
            }
            let new_id = match values_of(&fields, &step.reference.child_key)
                .filter(|_| step.reference.moves_child())
                .as_deref()
            {
                None => id.clone(),
                Some([only]) => document_id(&text_of(only)).into_owned(),
                Some(key) => document_id(&format!("[{}]", key.join(","))).into_owned(),
            };
            let document = document_of(&fields);
            if let Some(child) = self
                .children
                .get_mut(&step.reference.child)
                .filter(|_| !is_plain(document.as_bytes()))
            {
                child.plain.clear();
            }
            bulk.add(http, alias, &new_id, Some(document.as_bytes()))?;
            gone.extend((new_id != id).then_some(id));
        }
        // A document that moves is deleted only once it is in its new place.
        bulk.flush(http)?;
        gone.iter()
            .try_for_each(|id| bulk.add(http, alias, id, None))
    }
}

/// `None` if one is NULL.
fn values_of(fields: &Fields, columns: &[String]) -> Option<Vec<String>> {
    let value = |column: &String| {
        fields
            .get(&*field_name(column))
            .map(|it| it.get().to_owned())
            .filter(|it| it != "null")
    };
    columns.iter().map(value).collect()
}

fn text_of(json: &str) -> String {
    serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())
}
