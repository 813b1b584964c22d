//! Making, emptying and moving the index of a table.

use std::collections::BTreeMap;

use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::bulk::Bulk;
use super::http::{Http, escaped, garbled};
use super::mapping::index_name;
use super::transport::Method;

pub struct Indexes<'a> {
    pub http: &'a mut Http,
    pub bulk: &'a mut Bulk,
    pub source_name: &'a str,
}

#[derive(Deserialize)]
struct IndexInfo {
    mappings: Mappings,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mappings {
    #[serde(rename = "_meta")]
    meta: Map<String, Value>,
    properties: Map<String, Value>,
}

#[derive(Deserialize)]
struct SearchPage {
    #[serde(rename = "_scroll_id")]
    scroll_id: String,
    timed_out: bool,
    #[serde(rename = "_shards")]
    shards: Shards,
    hits: Hits,
}

#[derive(Deserialize)]
struct Shards {
    total: u64,
    successful: u64,
    failed: u64,
}

#[derive(Deserialize)]
struct Refreshed {
    #[serde(rename = "_shards")]
    shards: Shards,
}

#[derive(Deserialize)]
struct Hits {
    hits: Vec<Hit>,
}

#[derive(Deserialize)]
struct Hit {
    #[serde(rename = "_id")]
    id: String,
    #[serde(rename = "_source")]
    source: Option<Box<RawValue>>,
}

impl Mappings {
    fn owner(&self) -> Option<TableName> {
        TableName::deserialize(self.meta.get("binspool")?).ok()
    }
}

impl Indexes<'_> {
    /// Makes the index, or adds the fields that it lacks. Returns its name.
    pub fn prepare(
        &mut self,
        table: &TableName,
        fields: Map<String, Value>,
    ) -> Result<String, Error> {
        self.prepare_with(table, fields, &Value::Null)
    }

    /// `analysis` defines the analyzers that the fields name, if any.
    fn prepare_with(
        &mut self,
        table: &TableName,
        mut fields: Map<String, Value>,
        analysis: &Value,
    ) -> Result<String, Error> {
        let name = index_name(self.source_name, table);
        let path = format!("/{}", escaped(&name));
        let (path, body) = match self.mappings(table)? {
            None => {
                let mappings = json!({"_meta": {"binspool": table}, "date_detection": false, "properties": fields});
                // How long a delete keeps a late request from reviving its document.
                let mut settings = json!({"index.gc_deletes": "10m"});
                if !analysis.is_null() {
                    settings["analysis"] = analysis.clone();
                }
                (path, json!({"settings": settings, "mappings": mappings}))
            }
            Some(mut known) => {
                fields.retain(|name, _| !known.properties.contains_key(name));
                if known.meta.insert("binspool".into(), json!(table)).is_some() && fields.is_empty()
                {
                    return Ok(name);
                }
                (
                    path + "/_mapping",
                    json!({"_meta": known.meta, "properties": fields}),
                )
            }
        };
        let made = self
            .http
            .request(Method::PUT, &path, body.to_string().into());
        made.and_then(|reply| reply.parse::<Value>())
            .map(|_| name)
            .map_err(|error| Error {
                cause: format!("cannot make the index for {table}: {}", error.cause),
                ..error
            })
    }

    /// Deletes each document with a version of its own, which no later document is below.
    pub fn empty(&mut self, table: &TableName) -> Result<(), Error> {
        match self.mappings(table)? {
            Some(_) => self.scan(&index_name(self.source_name, table), None),
            None => Ok(()),
        }
    }

    pub fn remove(&mut self, table: &TableName) -> Result<(), Error> {
        self.bulk.flush(self.http)?;
        if self.mappings(table)?.is_some() {
            let path = format!("/{}", escaped(&index_name(self.source_name, table)));
            self.http
                .json::<Value>(Method::DELETE, &path, &Value::Null)?;
        }
        Ok(())
    }

    pub fn remove_database(&mut self, db: &str) -> Result<(), Error> {
        let any = TableName {
            db: db.to_owned(),
            table: String::new(),
        };
        let pattern = escaped(&index_name(self.source_name, &any)) + "*";
        let owners = self.all_mappings(&pattern)?.into_iter();
        let mut owners = owners.filter_map(|(name, index)| Some((name, index.mappings.owner()?)));
        owners.try_for_each(|(name, table)| {
            let is_own = table.db == db && name == index_name(self.source_name, &table);
            if is_own { self.remove(&table) } else { Ok(()) }
        })
    }

    /// Gives `to` the documents of `from`, and no others.
    pub fn copy(&mut self, from: &TableName, to: &TableName) -> Result<(), Error> {
        self.remove(to)?;
        if let Some(mappings) = self.mappings(from)? {
            let from = index_name(self.source_name, from);
            let path = format!("/{}/_settings", escaped(&from));
            let found =
                self.http
                    .json::<BTreeMap<String, Value>>(Method::GET, &path, &Value::Null)?;
            let (_, index) = found
                .and_then(|mut found| found.pop_first())
                .unwrap_or_default();
            let analysis = &index["settings"]["index"]["analysis"];
            let to = self.prepare_with(to, mappings.properties, analysis)?;
            self.scan(&from, Some(&to))?;
        }
        Ok(())
    }

    fn mappings(&mut self, table: &TableName) -> Result<Option<Mappings>, Error> {
        let name = index_name(self.source_name, table);
        let found = self.all_mappings(&escaped(&name))?.pop_first();
        let mappings = found.map(|(_, index)| index.mappings);
        match mappings.as_ref().and_then(Mappings::owner) {
            Some(owner) if owner != *table => Err(Error::needs_person(
                format!("{table} and {owner} would share the index {name}"),
                "Leave one out with exclude= in the sink, or delete the index if its table is gone",
            )),
            _ => Ok(mappings),
        }
    }

    fn all_mappings(&mut self, pattern: &str) -> Result<BTreeMap<String, IndexInfo>, Error> {
        let found = self
            .http
            .json(Method::GET, &format!("/{pattern}/_mapping"), &Value::Null);
        found.map(Option::unwrap_or_default)
    }

    /// Copies each document to the index `to`, or else deletes it.
    fn scan(&mut self, name: &str, to: Option<&str>) -> Result<(), Error> {
        self.bulk.flush(self.http)?;
        let index = escaped(name);
        let refreshed =
            self.http
                .json(Method::POST, &format!("/{index}/_refresh"), &Value::Null)?;
        // A search that misses a shard would leave its documents behind.
        refreshed
            .filter(|it: &Refreshed| it.shards.failed == 0)
            .ok_or_else(garbled)?;
        let size = if to.is_some() { 50 } else { 5000 };
        let mut path = format!("/{index}/_search?scroll=5m");
        let mut query = json!({"size": size, "_source": to.is_some(), "sort": ["_doc"]});
        loop {
            let page = self.http.json(Method::POST, &path, &query)?;
            let page: SearchPage = page
                .filter(|page: &SearchPage| {
                    !page.timed_out && page.shards.successful == page.shards.total
                })
                .ok_or_else(garbled)?;
            path = "/_search/scroll".to_owned();
            if page.hits.hits.is_empty() {
                let query = json!({"scroll_id": page.scroll_id});
                self.http.json::<Value>(Method::DELETE, &path, &query)?;
                return self.bulk.flush(self.http);
            }
            for hit in page.hits.hits {
                let document = to
                    .map(|_| hit.source.as_ref().ok_or_else(garbled))
                    .transpose()?;
                let document = document.map(|source| source.get().as_bytes());
                self.bulk
                    .add(self.http, to.unwrap_or(name), &hit.id, document)?;
            }
            query = json!({"scroll": "5m", "scroll_id": page.scroll_id});
        }
    }
}
