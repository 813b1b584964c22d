//! An Elasticsearch cluster, with versions, conditional writes, and searches that see only what was refreshed.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use binspool_sinks::elasticsearch::transport::{
    Bytes, HttpConnection, Method, Response, SearchTransport,
};
use binspool_types::error::Error;
use serde_json::{Value, json};

use super::Routed;
use crate::model::contents::Database;
use crate::model::table::STOCK;
use crate::model::table::{CAPTURED_DB, Table};
use crate::model::tape::Tape;
use crate::oracle::tables::document_id;
use crate::reach::Path;
use crate::story::count;
use crate::story::{self, reached, tell};

const CHECKPOINTS: &str = "binspool-checkpoints";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub body: String,
}

/// A status and a body.
pub type Answer = (u16, String);
/// An id, a version and a document.
type Hit = (String, u64, Rc<str>);

#[derive(Default)]
struct Index {
    mappings: Value,
    /// Each alias with its filter, which the model stores but does not apply.
    aliases: BTreeMap<String, Value>,
    /// A deleted document keeps its version.
    documents: BTreeMap<String, (u64, Option<Rc<str>>)>,
    searchable: Vec<Hit>,
}

#[derive(Default)]
pub struct Cluster {
    indexes: BTreeMap<String, Index>,
    /// The checkpoint's sequence number and document.
    checkpoint: Option<(u64, String)>,
    /// Each scroll's remaining hits and its page size.
    scrolls: Vec<(VecDeque<Hit>, usize)>,
    late: VecDeque<Request>,
    pub journal: Option<Vec<(Request, Answer)>>,
}

pub fn index_name(table: &Table) -> String {
    format!("binspool.{}.{}", table.db, table.name)
}

impl Index {
    fn hits(&self) -> impl Iterator<Item = Hit> {
        self.documents
            .iter()
            .filter_map(|(id, (version, source))| Some((id.clone(), *version, source.clone()?)))
    }
}

/// Of all queries, only a `term` leaves documents out.
fn is_found(document: &str, query: &Value) -> bool {
    query["term"].as_object().is_none_or(|terms| {
        let fields: Value = document.parse().expect("a document is JSON");
        terms.iter().all(|(name, value)| fields[name] == *value)
    })
}

fn failure(status: u16, kind: &str) -> Answer {
    (status, format!(r#"{{"error":{{"type":"{kind}"}}}}"#))
}

fn done() -> Answer {
    (200, "{}".into())
}

impl Cluster {
    pub fn new(keeps_journal: bool) -> Self {
        Self {
            journal: keeps_journal.then(Vec::new),
            ..Self::default()
        }
    }

    /// Each table's index, with its documents by id.
    pub fn documents(&self) -> BTreeMap<String, BTreeMap<String, Rc<str>>> {
        let tables = self
            .indexes
            .iter()
            .filter(|(name, _)| !name.starts_with(CHECKPOINTS));
        tables
            .map(|(name, index)| {
                // An index that has replaced another has the table's name as an alias.
                let name = index
                    .aliases
                    .keys()
                    .find(|it| !it.contains(".W"))
                    .unwrap_or(name);
                (
                    name.clone(),
                    index.hits().map(|(id, _, source)| (id, source)).collect(),
                )
            })
            .collect()
    }

    /// Each index's name and then its aliases, with its documents.
    pub fn named_documents(&self) -> impl Iterator<Item = (Vec<&str>, Vec<&str>)> {
        self.indexes.iter().map(|(name, index)| {
            let names = [name].into_iter().chain(index.aliases.keys());
            let documents = index.documents.values().filter_map(|it| it.1.as_deref());
            (names.map(String::as_str).collect(), documents.collect())
        })
    }

    pub fn delete_stock(&mut self) -> bool {
        let Some(name) = self.indexes.keys().find(|name| name.contains(STOCK)) else {
            return false;
        };
        self.apply(
            Request {
                method: Method::DELETE,
                path: format!("/{name}"),
                body: String::new(),
            },
            || false,
        )
        .0 == 200
    }

    /// The index that has this name or alias, or else the name.
    fn resolve(&self, name: &str) -> String {
        self.indexes
            .iter()
            .find(|(_, it)| it.aliases.contains_key(name))
            .map_or(name, |(own, _)| own)
            .to_owned()
    }

    /// `part` is empty for all that is known of each index.
    fn describe(&self, pattern: &str, part: &str) -> Answer {
        let matches = |name: &String| {
            pattern
                .strip_suffix('*')
                .map_or(name == pattern, |start| name.starts_with(start))
        };
        let found = self
            .indexes
            .iter()
            .filter(|(name, index)| matches(name) || index.aliases.keys().any(matches));
        let described = found.map(|(name, index)| {
        let aliases = Value::from_iter(index.aliases.clone());
        (name.clone(), match part {
            "_alias" => json!({"aliases": aliases}),
            "_mapping" => json!({"mappings": {"_meta": {"binspool": index.mappings["_meta"]["binspool"]}}}),
            _ => json!({"aliases": aliases, "mappings": index.mappings}),
        })
    });
        (200, Value::from_iter(described).to_string())
    }

    /// Takes all the actions, or none.
    fn change_aliases(&mut self, actions: &[Value]) -> Answer {
        let actions = || {
            actions
                .iter()
                .flat_map(Value::as_object)
                .flatten()
                .map(|(verb, it)| {
                    (
                        &**verb,
                        it["index"].as_str().unwrap_or_default(),
                        it["alias"].as_str().unwrap_or_default(),
                        it.get("filter"),
                    )
                })
        };
        if actions().any(|(_, index, ..)| !self.indexes.contains_key(index)) {
            reached!(
                Path::Fenced,
                "target: refuses to change the aliases of an index that is gone"
            );
            return failure(404, "index_not_found_exception");
        }
        for (verb, name, alias, filter) in actions() {
            match (verb, self.indexes.get_mut(name)) {
                ("add", Some(index)) => {
                    if !alias.contains(".W") {
                        count(match name.contains(".r-") {
                            true => Path::IndexRebuilt,
                            false => Path::IndexJoined,
                        });
                    }
                    let body = filter.map_or(json!({}), |it| json!({"filter": it}));
                    index.aliases.insert(alias.into(), body);
                }
                ("remove", Some(index)) => drop(index.aliases.remove(alias)),
                _ => drop(self.indexes.remove(name)),
            }
        }
        done()
    }

    /// Loads a dump, without the tables that a snapshot fills.
    pub fn load(&mut self, database: &Database) {
        for contents in database
            .iter()
            .filter(|it| it.table.db == CAPTURED_DB && !it.table.is_stock() && !it.items.is_empty())
        {
            let name = index_name(&contents.table);
            // Without a mapping, the types of the fields would be guessed.
            let fields = contents
                .table
                .columns
                .iter()
                .map(|it| (it.name.clone(), json!({"type": "object", "enabled": false})));
            let body =
                json!({"mappings": {"properties": fields.collect::<serde_json::Map<_, _>>()}});
            self.apply(
                Request {
                    method: Method::PUT,
                    path: format!("/{name}"),
                    body: body.to_string(),
                },
                || false,
            );
            let mut body = Tape::default();
            for item in contents.items.values() {
                let action = json!({"index": {"_index": name, "_id": document_id(&contents.table, item), "version": 1, "version_type": "external"}});
                body.put(format!("{action}\n").as_bytes());
                contents.row(item).put_image(0, 1, &mut body);
                body.put(b"\n");
            }
            let body = String::from_utf8(body.bytes).expect("JSON is text");
            self.apply(
                Request {
                    method: Method::POST,
                    path: "/_bulk".into(),
                    body,
                },
                || false,
            );
        }
    }

    pub fn deliver_late(&mut self) -> bool {
        let late = self
            .late
            .pop_front()
            .inspect(|it| tell!("target: a late {} {} arrives", it.method, it.path));
        late.map(|request| self.apply(request, || false)).is_some()
    }

    fn apply(&mut self, request: Request, is_busy: impl Fn() -> bool) -> Answer {
        let (path, query) = request.path[1..]
            .split_once('?')
            .unwrap_or((&request.path[1..], ""));
        let (name, action) = path.split_once('/').unwrap_or((path, ""));
        let body = || serde_json::from_str::<Value>(&request.body).expect("the body is JSON");
        let own = self.resolve(name);
        let answer = match (
            request.method.as_str(),
            name,
            action,
            self.indexes.get_mut(&own),
        ) {
            ("POST", "_aliases", "", _) => {
                self.change_aliases(body()["actions"].as_array().expect("they are a list"))
            }
            ("GET", ..) if name.ends_with('*') => self.describe(name, action),
            // The journal is for a real cluster, which would not be busy.
            ("POST", "_bulk", "", _) if self.journal.is_some() => {
                self.bulk(&request.body, || false)
            }
            ("POST", "_bulk", "", _) => self.bulk(&request.body, is_busy),
            ("POST", "_search", "scroll", _) => self.page(
                body()["scroll_id"]
                    .as_str()
                    .and_then(|id| id.parse().ok())
                    .expect("it was given out"),
            ),
            ("DELETE", "_search", "scroll", _) => done(),
            ("GET", CHECKPOINTS, "_doc/binspool", _) => match &self.checkpoint {
                Some((number, source)) => (
                    200,
                    format!(r#"{{"_seq_no":{number},"_primary_term":1,"_source":{source}}}"#),
                ),
                None => failure(404, "not_found"),
            },
            ("PUT", CHECKPOINTS, "_doc/binspool", _) => self.store_checkpoint(query, &request.body),
            ("PUT", _, "", Some(_)) => failure(400, "resource_already_exists_exception"),
            ("PUT", _, "", None) => {
                self.indexes.insert(
                    name.into(),
                    Index {
                        mappings: body()["mappings"].take(),
                        aliases: serde_json::from_value(body()["aliases"].take())
                            .unwrap_or_default(),
                        ..Index::default()
                    },
                );
                done()
            }
            (.., None) => failure(404, "index_not_found_exception"),
            ("DELETE", _, "", _) => {
                self.indexes.remove(name);
                done()
            }
            ("GET", _, "", _) => self.describe(name, ""),
            ("PUT", _, "_mapping", Some(index)) => {
                let mut body = body();
                index.mappings["_meta"] = body["_meta"].take();
                for (field, mapping) in body["properties"].as_object().into_iter().flatten() {
                    index.mappings["properties"][field] = mapping.clone();
                }
                done()
            }
            ("POST", _, "_refresh", Some(index)) => {
                index.searchable = index.hits().collect();
                (
                    200,
                    r#"{"_shards":{"total":1,"successful":1,"failed":0}}"#.into(),
                )
            }
            ("POST", _, "_search", Some(index)) => {
                let query = body()["query"].take();
                let hits = index.searchable.iter().filter(|it| is_found(&it.2, &query));
                self.scrolls.push((
                    hits.cloned().collect(),
                    body()["size"].as_u64().expect("it is a number") as usize,
                ));
                self.page(self.scrolls.len() - 1)
            }
            _ => panic!(
                "the cluster cannot follow {} {}",
                request.method, request.path
            ),
        };
        if request.method != Method::GET {
            tell!(
                "target: answers {} to {} {} {:.600}",
                answer.0,
                request.method,
                request.path,
                request.body.replace('\n', " ")
            );
        }
        if let Some(journal) = &mut self.journal {
            journal.push((request, answer.clone()));
        }
        answer
    }

    fn store_checkpoint(&mut self, condition: &str, source: &str) -> Answer {
        let (number, wanted) = match &self.checkpoint {
            Some((last, _)) => (last + 1, format!("if_seq_no={last}&if_primary_term=1")),
            None => (0, "op_type=create".into()),
        };
        if !condition.is_empty() && condition != wanted {
            reached!(
                Path::Fenced,
                "target: refuses a writer that has been replaced"
            );
            return failure(409, "version_conflict_engine_exception");
        }
        self.checkpoint = Some((number, source.into()));
        (
            if number == 0 { 201 } else { 200 },
            format!(r#"{{"_seq_no":{number},"_primary_term":1}}"#),
        )
    }

    fn bulk(&mut self, body: &str, is_busy: impl Fn() -> bool) -> Answer {
        let (mut lines, mut items) = (body.lines(), Vec::new());
        while let Some(line) = lines.next() {
            let action: BTreeMap<&str, Value> =
                serde_json::from_str(line).expect("an action is JSON");
            let (&verb, action) = action.first_key_value().expect("it has a verb");
            let source =
                (verb == "index").then(|| Rc::from(lines.next().expect("a document follows")));
            let text = |field: &str| action[field].as_str().expect("it is text").to_owned();
            let version = action["version"]
                .as_u64()
                .expect("the sink gives each item a version");
            let name = self.resolve(&text("_index"));
            let Some(index) = self.indexes.get_mut(&name) else {
                assert!(name.contains(".W"), "an item would make the index {name}");
                items.push(format!(r#"{{"{verb}":{{"status":400,"error":{{"type":"invalid_index_name_exception"}}}}}}"#));
                continue;
            };
            let document = index.documents.entry(text("_id")).or_default();
            let (status, error) = match (&document.1, &source) {
                _ if is_busy() => (
                    429,
                    r#","error":{"type":"es_rejected_execution_exception"}"#,
                ),
                _ if document.0 >= version => (
                    409,
                    r#","error":{"type":"version_conflict_engine_exception"}"#,
                ),
                (None, Some(_)) => (201, ""),
                (None, None) => (404, ""),
                (Some(_), _) => (200, ""),
            };
            if error.is_empty() {
                *document = (version, source);
            }
            items.push(format!(r#"{{"{verb}":{{"status":{status}{error}}}}}"#));
        }
        (200, format!(r#"{{"items":[{}]}}"#, items.join(",")))
    }

    fn page(&mut self, scroll: usize) -> Answer {
        let (left, size) = &mut self.scrolls[scroll];
        let hits = left.drain(..left.len().min(*size));
        let hits: Vec<_> = hits
            .map(|(id, version, source)| {
                format!(
                    r#"{{"_id":{},"_version":{version},"_source":{source}}}"#,
                    json!(id)
                )
            })
            .collect();
        let shards = r#""_shards":{"total":1,"successful":1,"failed":0}"#;
        (
            200,
            format!(
                r#"{{"_scroll_id":"{scroll}","timed_out":false,{shards},"hits":{{"hits":[{}]}}}}"#,
                hits.join(",")
            ),
        )
    }
}

impl SearchTransport for Routed<Cluster> {
    fn connect(&self) -> Result<Box<dyn HttpConnection>, Error> {
        Ok(Box::new(self.clone()))
    }

    fn wall_clock(&self) -> u64 {
        story::wall_clock().as_secs()
    }
}

impl HttpConnection for Routed<Cluster> {
    fn exchange(&mut self, method: Method, path: &str, body: Bytes) -> Result<Response, Error> {
        let body = String::from_utf8(body.into()).expect("JSON is text");
        let (status, body) = self.request(
            Request {
                method,
                path: path.into(),
                body,
            },
            |cluster, request| cluster.apply(request, || self.route.fails()),
            |cluster, request| cluster.late.push_back(request),
        )?;
        Ok(Response {
            status,
            body: body.into(),
            ..Response::default()
        })
    }

    fn host_count(&self) -> usize {
        1
    }

    fn leave_host(&mut self) {}

    fn pause(&mut self, _: Duration) {}
}
