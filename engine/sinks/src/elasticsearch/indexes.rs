//! Making, rebuilding, sweeping and removing the index of a table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use binspool_delivery::rules::Rules;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::bulk::Bulk;
use super::fence::{CHECKPOINTS, Fence};
use super::http::{Http, escaped};
use super::mapping::{document_of, index_name};
use super::routes::{IndexRoute, own_documents};
use super::scroll::Scroll;
use super::transport::{Method, SearchTransport};

/// In an index's `_meta`: whose it is, and the type that binspool chose for each field.
const OWNER: &str = "binspool";
const TYPES: &str = "binspool_types";
const FIELD_LIMIT: &str = "index.mapping.total_fields.limit";
const USUAL_FIELD_LIMIT: usize = 1000;
/// The settings that the cluster gives an index itself.
const OWN_SETTINGS: [&str; 7] = [
    "uuid",
    "creation_date",
    "version",
    "provided_name",
    "history",
    "resize",
    "routing",
];

pub struct Indexes {
    pub http: Http,
    pub bulk: Bulk,
    pub fence: Fence,
    pub source_name: String,
    pub rules: Arc<Rules>,
}

/// An index as the cluster has it.
#[derive(Deserialize)]
pub struct FoundIndex {
    /// Its own name. The table's may be an alias of it.
    #[serde(skip)]
    pub name: String,
    /// What the table's alias says, if a rule has sent it here.
    #[serde(skip)]
    pub route: Option<IndexRoute>,
    #[serde(default)]
    aliases: Map<String, Value>,
    #[serde(default)]
    mappings: Value,
    #[serde(default)]
    settings: Value,
}

impl FoundIndex {
    pub fn owner(&self) -> Option<TableName> {
        TableName::deserialize(&self.mappings["_meta"][OWNER]).ok()
    }

    pub fn fields(&self) -> Map<String, Value> {
        self.mappings["properties"]
            .as_object()
            .cloned()
            .unwrap_or_default()
    }

    /// The fields that binspool chose a type for, as another index can take them, which may lack its analyzers.
    pub fn chosen_fields(&self) -> Map<String, Value> {
        let chosen = |(name, field): (String, Value)| {
            let chosen = self.mappings["_meta"][TYPES].get(&name)?;
            let is_plain = *chosen == field["type"] && field.get("analyzer").is_none();
            Some((
                name,
                if is_plain {
                    field
                } else {
                    json!({"type": chosen})
                },
            ))
        };
        self.fields().into_iter().filter_map(chosen).collect()
    }

    /// The fields whose type binspool chose, for another type of column than `fields` are for.
    pub fn outdated<'a>(&self, fields: &'a Map<String, Value>) -> Vec<&'a String> {
        let is_outdated = |(name, field): &(&String, &Value)| {
            let chosen = &self.mappings["_meta"][TYPES][name];
            chosen.is_string()
                && *chosen != field["type"]
                && *chosen == self.mappings["properties"][name]["type"]
        };
        fields
            .iter()
            .filter(is_outdated)
            .map(|(name, _)| name)
            .collect()
    }

    fn field_limit(&self) -> usize {
        let limit = self.settings["index"]["mapping"]["total_fields"]["limit"].as_str();
        limit
            .and_then(|it| it.parse().ok())
            .unwrap_or(USUAL_FIELD_LIMIT)
    }

    /// Its mappings with the fields that it lacks, and with those in `replaced` as `fields` have them.
    fn mappings_with(
        &self,
        table: &TableName,
        fields: &Map<String, Value>,
        replaced: &[&String],
    ) -> Value {
        let mut mappings = self.mappings.clone();
        *entry(&mut mappings, &["_meta", OWNER]) = json!(table);
        for (name, field) in fields {
            if replaced.contains(&name) || self.mappings["properties"][name].is_null() {
                *entry(&mut mappings, &["properties", name.as_str()]) = field.clone();
            }
            *entry(&mut mappings, &["_meta", TYPES, name.as_str()]) = field["type"].clone();
        }
        mappings
    }
}

impl Indexes {
    /// The result can only read until `fence` is replaced with a writer's.
    pub fn open(
        transport: &dyn SearchTransport,
        source_name: &str,
        rules: &Arc<Rules>,
    ) -> Result<Self, Error> {
        Ok(Self {
            http: Http::open(transport)?,
            bulk: Bulk::default(),
            fence: Fence::new(source_name, 0),
            source_name: source_name.to_owned(),
            rules: Arc::clone(rules),
        })
    }

    pub fn route(&self, table: &TableName) -> Option<IndexRoute> {
        IndexRoute::of(&self.rules, &self.source_name, table)
    }

    fn owner_of(&self, table: &TableName) -> TableName {
        self.route(table)
            .map_or_else(|| table.clone(), |it| it.owner())
    }

    /// An index that the table had under another rule does not count.
    pub fn find(&mut self, table: &TableName) -> Result<Option<FoundIndex>, Error> {
        let route = self.route(table);
        Ok(self.find_own(table)?.filter(|it| it.route == route))
    }

    fn find_own(&mut self, table: &TableName) -> Result<Option<FoundIndex>, Error> {
        let found = self.find_any(table)?;
        match found.as_ref().and_then(|it| {
            it.route
                .as_ref()
                .map(|it| it.table.clone())
                .or_else(|| it.owner())
        }) {
            Some(owner) if owner != *table => Err(Error::needs_person(
                format!(
                    "{table} and {owner} would share the index {}",
                    index_name(&self.source_name, table)
                ),
                "Leave one out with exclude= in the sink, or delete the index if its table is gone",
            )),
            _ => Ok(found),
        }
    }

    /// The index that has the table's name, whoever owns it.
    pub fn find_any(&mut self, table: &TableName) -> Result<Option<FoundIndex>, Error> {
        let name = index_name(&self.source_name, table);
        let found = self.get(&escaped(&name))?.pop();
        Ok(found.map(|it| FoundIndex {
            route: it.aliases.get(&name).and_then(IndexRoute::of_alias),
            ..it
        }))
    }

    fn get(&mut self, path: &str) -> Result<Vec<FoundIndex>, Error> {
        let found: Option<BTreeMap<String, FoundIndex>> =
            self.http
                .json(Method::GET, &format!("/{path}"), &Value::Null)?;
        Ok(found
            .into_iter()
            .flatten()
            .map(|(name, index)| FoundIndex { name, ..index })
            .collect())
    }

    /// The names of this source's indexes and of their aliases.
    pub fn names(&mut self) -> Result<BTreeSet<String>, Error> {
        let found = self.get(&format!("{}*/_alias", escaped(&self.fence.prefix)))?;
        Ok(found
            .into_iter()
            .flat_map(|it| {
                it.aliases
                    .into_iter()
                    .map(|(name, _)| name)
                    .chain([it.name])
            })
            .collect())
    }

    /// The tables that have an index, of one database or of all.
    pub fn tables(&mut self, db: Option<&str>) -> Result<BTreeSet<TableName>, Error> {
        let start = db.map_or(self.fence.prefix.clone(), |db| {
            index_name(&self.source_name, &TableName::new(db, ""))
        });
        let found = self.get(&format!(
            "{}*/_mapping?filter_path=*.mappings._meta.{OWNER}",
            escaped(&start)
        ))?;
        let is_own = |index: &FoundIndex, table: &TableName| {
            index.name == index_name(&self.source_name, table)
                || index.name.starts_with(&self.rebuilt_prefix(table))
        };
        let owners = found
            .iter()
            .filter_map(|index| index.owner().filter(|table| is_own(index, table)));
        let mut owners: Vec<_> = owners.collect();
        for index in self.get(&format!("{}*/_alias", escaped(&start)))? {
            let routes = index
                .aliases
                .iter()
                .filter_map(|(name, alias)| Some((name, IndexRoute::of_alias(alias)?.table)));
            owners.extend(
                routes
                    .filter(|(name, table)| **name == index_name(&self.source_name, table))
                    .map(|it| it.1),
            );
        }
        Ok(owners
            .into_iter()
            .filter(|table| db.is_none_or(|db| table.db == db))
            .collect())
    }

    /// Gives the table an index with these fields. Returns the alias to write to. A new one takes after `model`.
    pub fn provide(
        &mut self,
        table: &TableName,
        fields: &Map<String, Value>,
        model: Option<&FoundIndex>,
    ) -> Result<String, Error> {
        let (route, mut found) = (self.route(table), self.find_own(table)?);
        if found.take_if(|it| it.route != route).is_some() {
            self.remove(table)?;
        }
        if let (None, Some(route)) = (&found, &route) {
            found = self.join(route)?;
        }
        let provided = match found {
            None => self.create(table, fields, model),
            Some(found)
                if let (
                    Some(field),
                    Some(IndexRoute {
                        origin: Some(_), ..
                    }),
                ) = (found.outdated(fields).first(), &route) =>
            {
                Err(Error::needs_person(
                    format!(
                        "its shards share {}, whose field {field} has another type",
                        found.name
                    ),
                    "Once all shards are alike, delete that index. It is then filled again",
                ))
            }
            Some(found) if found.outdated(fields).is_empty() => self.extend(table, fields, &found),
            Some(found) => self.rebuild(table, fields, &found),
        };
        provided.map_err(|error| Error {
            cause: format!("cannot make the index for {table}: {}", error.cause),
            ..error
        })
    }

    /// Gives an index that is there already the table's alias.
    fn join(&mut self, route: &IndexRoute) -> Result<Option<FoundIndex>, Error> {
        let Some(found) = self.get(&escaped(&route.index))?.pop() else {
            return Ok(None);
        };
        if let Some(owner) = found
            .owner()
            .filter(|it| route.origin.is_none() || *it != route.owner())
        {
            return Err(Error::needs_person(
                format!(
                    "the index {} holds the documents of {owner}, from this source or another",
                    route.index
                ),
                "Give the rules of all its tables the same origin-column, or delete it if nothing else writes there any more",
            ));
        }
        let mut action = route.alias();
        (action["index"], action["alias"]) = (
            json!(found.name),
            json!(index_name(&self.source_name, &route.table)),
        );
        self.fence
            .change(&mut self.http, vec![json!({"add": action})])?;
        self.find_any(&route.table)
    }

    fn create(
        &mut self,
        table: &TableName,
        fields: &Map<String, Value>,
        model: Option<&FoundIndex>,
    ) -> Result<String, Error> {
        let blank = FoundIndex {
            name: String::new(),
            route: None,
            aliases: Map::new(),
            mappings: json!({"date_detection": false}),
            settings: Value::Null,
        };
        let (mut name, model) = (
            index_name(&self.source_name, table),
            model.unwrap_or(&blank),
        );
        let mut body = json!({"mappings": model.mappings_with(&self.owner_of(table), fields, &model.outdated(fields))});
        if let Some(route) = self.route(table) {
            body["aliases"][&name] = route.alias();
            name = route.index;
        }
        if let Some(analysis) = model.settings["index"].get("analysis") {
            body["settings"]["analysis"] = analysis.clone();
        }
        let limit = model.field_limit().max(count_fields(&body["mappings"]));
        if limit > USUAL_FIELD_LIMIT {
            body["settings"][FIELD_LIMIT] = json!(limit);
        }
        // How long a delete keeps a late request from reviving its document.
        let mut wishes = json!({"index.gc_deletes": "10m"});
        // On a single node a replica has no place, but counts towards the limit on shards.
        if self
            .get(CHECKPOINTS)?
            .iter()
            .any(|it| it.settings["index"]["number_of_replicas"] == "0")
        {
            (wishes["number_of_replicas"], wishes["auto_expand_replicas"]) =
                (json!(0), json!("0-1"));
        }
        self.create_index(&name, body, &wishes).map_err(|error| {
            match error.cause.contains("resource_already_exists") {
                true => {
                    Error::transient(error.cause, "Another shard's process has made it meanwhile")
                }
                false => error,
            }
        })?;
        self.fence.attach(&mut self.http, &name)
    }

    fn create_index(&mut self, name: &str, body: Value, wishes: &Value) -> Result<(), Error> {
        match self.http.create_index(name, body.clone(), wishes) {
            Err(error) if lacks_unsigned(&error) => {
                self.http.create_index(name, without_unsigned(body), wishes)
            }
            result => result,
        }
    }

    /// Adds the fields that the index lacks, and makes it the table's.
    pub fn extend(
        &mut self,
        table: &TableName,
        fields: &Map<String, Value>,
        found: &FoundIndex,
    ) -> Result<String, Error> {
        let alias = self.fence.attach(&mut self.http, &found.name)?;
        let mappings = found.mappings_with(&self.owner_of(table), fields, &[]);
        if count_fields(&mappings) > found.field_limit() {
            self.put(
                &alias,
                "_settings",
                &json!({FIELD_LIMIT: count_fields(&mappings)}),
            )?;
        }
        if mappings != found.mappings {
            let known = found.fields();
            let added: Map<_, _> = fields
                .clone()
                .into_iter()
                .filter(|(name, _)| !known.contains_key(name))
                .collect();
            let body = json!({"_meta": mappings["_meta"], "properties": added});
            match self.put(&alias, "_mapping", &body) {
                Err(error) if lacks_unsigned(&error) => {
                    self.put(&alias, "_mapping", &without_unsigned(body))?
                }
                result => result?,
            }
        }
        Ok(alias)
    }

    fn put(&mut self, alias: &str, part: &str, body: &Value) -> Result<(), Error> {
        self.http
            .request(
                Method::PUT,
                &format!("/{}/{part}", escaped(alias)),
                body.to_string().into(),
            )?
            .parse::<Value>()
            .map(drop)
    }

    fn rebuilt_prefix(&self, table: &TableName) -> String {
        let name = index_name(&self.source_name, table);
        format!("{}.r-", &name[..name.floor_char_boundary(230)])
    }

    /// A field's type cannot change, so a new index takes the old one's documents, settings and aliases, and then
    /// its name as one more alias. The documents lack the outdated fields until they come again.
    fn rebuild(
        &mut self,
        table: &TableName,
        fields: &Map<String, Value>,
        old: &FoundIndex,
    ) -> Result<String, Error> {
        let (prefix, outdated) = (self.rebuilt_prefix(table), old.outdated(fields));
        let unfinished = self
            .get(&format!("{}*/_mapping", escaped(&prefix)))?
            .into_iter()
            .filter(|it| it.name != old.name && it.owner().as_ref() == Some(table));
        self.fence.change(
            &mut self.http,
            unfinished
                .map(|it| json!({"remove_index": {"index": it.name}}))
                .collect(),
        )?;
        self.bulk.version += 1;
        let name = format!("{prefix}{:x}", self.bulk.version);
        let mut settings = old.settings["index"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        settings.retain(|setting, _| !OWN_SETTINGS.contains(&&**setting));
        let mut body = json!({"settings": {"index": settings}, "mappings": old.mappings_with(table, fields, &outdated)});
        if count_fields(&body["mappings"]) > old.field_limit() {
            let limit = json!(count_fields(&body["mappings"]));
            let path = ["settings", "index", "mapping", "total_fields", "limit"];
            *entry(&mut body, &path) = limit;
        }
        self.create_index(&name, body, &Value::Null)?;
        let [from, to] = [
            self.fence.attach(&mut self.http, &old.name)?,
            self.fence.attach(&mut self.http, &name)?,
        ];
        self.copy_documents(&from, &to, &outdated)?;
        let mut aliases = old.aliases.clone();
        aliases.retain(|alias, _| !Fence::is_writers(alias));
        aliases
            .entry(index_name(&self.source_name, table))
            .or_insert(json!({}));
        aliases.extend(self.route(table).map(|it| (it.index, json!({}))));
        let moved = aliases.into_iter().map(|(alias, mut action)| {
            *entry(&mut action, &["index"]) = json!(name);
            *entry(&mut action, &["alias"]) = json!(alias);
            json!({"add": action})
        });
        self.fence.change(
            &mut self.http,
            [json!({"remove_index": {"index": old.name}})]
                .into_iter()
                .chain(moved)
                .collect(),
        )?;
        Ok(to)
    }

    /// Sends the pending items first, so that the search finds them.
    pub fn scroll(
        &mut self,
        alias: &str,
        query: Value,
        has_sources: bool,
    ) -> Result<Scroll, Error> {
        self.bulk.flush(&mut self.http)?;
        Scroll::start(&mut self.http, alias, query, has_sources)
    }

    pub fn copy_documents(
        &mut self,
        from: &str,
        to: &str,
        without: &[&String],
    ) -> Result<(), Error> {
        let mut scroll = self.scroll(from, json!({"match_all": {}}), true)?;
        while let Some(hits) = scroll.next_page(&mut self.http)? {
            for hit in hits {
                let mut document = hit.source()?.to_owned();
                if !without.is_empty() {
                    let mut fields = hit.fields()?;
                    fields.retain(|name, _| !without.contains(&name));
                    document = document_of(&fields);
                }
                self.bulk
                    .add(&mut self.http, to, &hit.id, Some(document.as_bytes()))?;
            }
        }
        self.bulk.flush(&mut self.http)
    }

    /// Deletes the table's documents that were last written with this version or an earlier one.
    pub fn sweep(&mut self, table: &TableName, alias: &str, version: u64) -> Result<(), Error> {
        self.sweep_by(own_documents(self.route(table).as_ref()), alias, version)
    }

    fn sweep_by(&mut self, query: Value, alias: &str, version: u64) -> Result<(), Error> {
        let mut scroll = self.scroll(alias, query, false)?;
        while let Some(hits) = scroll.next_page(&mut self.http)? {
            for hit in hits.iter().filter(|it| it.version <= version) {
                self.bulk.add(&mut self.http, alias, &hit.id, None)?;
            }
        }
        self.bulk.flush(&mut self.http)
    }

    /// `None` if the table has no index.
    pub fn alias(&mut self, table: &TableName) -> Result<Option<String>, Error> {
        self.find(table)?
            .map(|found| self.fence.attach(&mut self.http, &found.name))
            .transpose()
    }

    pub fn remove(&mut self, table: &TableName) -> Result<(), Error> {
        self.bulk.flush(&mut self.http)?;
        let Some(found) = self.find_own(table)? else {
            return Ok(());
        };
        let action = match found.route.as_ref().filter(|it| it.origin.is_some()) {
            None => json!({"remove_index": {"index": found.name}}),
            shard => {
                let alias = self.fence.attach(&mut self.http, &found.name)?;
                self.sweep_by(own_documents(shard), &alias, u64::MAX)?;
                json!({"remove": {"index": found.name, "alias": index_name(&self.source_name, table)}})
            }
        };
        self.fence.change(&mut self.http, vec![action])
    }
}

/// The value at `path` in JSON from the cluster. What is not an object on the way is replaced, where indexing would panic.
fn entry<'a>(mut value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    for key in path {
        if !value.is_object() {
            *value = json!({});
        }
        value = &mut value[*key];
    }
    value
}

fn count_fields(mappings: &Value) -> usize {
    mappings["properties"].as_object().map_or(0, Map::len)
}

/// OpenSearch has had that type only since 2.8.
fn lacks_unsigned(error: &Error) -> bool {
    error.cause.contains("unsigned_long")
}

fn without_unsigned(body: Value) -> Value {
    let text = body
        .to_string()
        .replace(r#"{"type":"unsigned_long"}"#, r#"{"type":"keyword"}"#);
    text.parse().unwrap_or(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_that_are_not_objects_are_replaced() {
        let table = TableName::new("shop", "orders");
        let fields = Map::from_iter([("id".to_owned(), json!({"type": "long"}))]);
        let expected =
            json!({"_meta": {OWNER: table, TYPES: {"id": "long"}}, "properties": fields});
        for odd in [json!("text"), json!(1), json!([1])] {
            for mappings in [
                json!({"_meta": odd}),
                json!({"_meta": {TYPES: odd}}),
                json!({"properties": odd}),
                odd,
            ] {
                let found: FoundIndex =
                    serde_json::from_value(json!({"mappings": mappings})).unwrap();
                assert_eq!(found.mappings_with(&table, &fields, &[]), expected);
            }
        }
    }
}
