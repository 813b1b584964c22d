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
use crate::model::table::{CAPTURED_DB, Table};
use crate::model::tape::Tape;
use crate::reach::Path;
use crate::story::{self, reached, tell};

const CHECKPOINTS: &str = "binspool-checkpoints";
/// Fewer than were asked for, so that a scroll has several pages.
const PAGE: usize = 7;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub body: String,
}

/// A status and a body.
pub type Answer = (u16, String);
type Hit = (String, Rc<str>);

#[derive(Default)]
struct Index {
    mappings: Value,
    /// A deleted document keeps its version.
    documents: BTreeMap<String, (u64, Option<Rc<str>>)>,
    searchable: Vec<Hit>,
}

#[derive(Default)]
pub struct Cluster {
    indexes: BTreeMap<String, Index>,
    /// With its sequence number.
    checkpoint: Option<(u64, String)>,
    scrolls: Vec<VecDeque<Hit>>,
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
            .filter_map(|(id, (_, source))| Some((id.clone(), source.clone()?)))
    }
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
        let tables = self.indexes.iter().filter(|(name, _)| *name != CHECKPOINTS);
        tables
            .map(|(name, index)| (name.clone(), index.hits().collect()))
            .collect()
    }

    /// A snapshot fills the table that it leaves out.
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
                let action = json!({"index": {"_index": name, "_id": item.id.to_string(), "version": 1, "version_type": "external"}});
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
        let answer = match (
            request.method.as_str(),
            name,
            action,
            self.indexes.get_mut(name),
        ) {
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
            ("GET", _, "_mapping", Some(index)) => {
                (200, json!({name: {"mappings": index.mappings}}).to_string())
            }
            ("GET", _, "_settings", _) => (200, json!({name: {"settings": {}}}).to_string()),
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
                self.scrolls.push(index.searchable.clone().into());
                self.page(self.scrolls.len() - 1)
            }
            _ => panic!(
                "the cluster cannot follow {} {}",
                request.method, request.path
            ),
        };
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
            // An item makes the index that it names.
            let index = self.indexes.entry(text("_index")).or_insert_with(|| Index {
                mappings: json!({}),
                ..Index::default()
            });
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
        let left = &mut self.scrolls[scroll];
        let hits = left.drain(..left.len().min(PAGE));
        let hits: Vec<_> = hits
            .map(|(id, source)| format!(r#"{{"_id":{},"_source":{source}}}"#, json!(id)))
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
        })
    }

    fn host_count(&self) -> usize {
        1
    }

    fn leave_host(&mut self) {}

    fn pause(&mut self, _: Duration) {}
}
