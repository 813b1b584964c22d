//! Bulk requests. Each item has a version, so the order in which they take effect does not matter.

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use binspool_types::error::Error;
use serde::Deserialize;
use serde_json::Value;

use super::fence::index_of_alias;
use super::http::{Http, garbled};
use super::transport::{Bytes, Method};

const MOST_BYTES: usize = 4 << 20;
const MOST_ITEMS: usize = 10_000;
const PATH: &str = "/_bulk?filter_path=items.*.status,items.*.error.type,items.*.error.reason";
/// Before each further attempt at the items that the cluster was too busy for.
const PAUSES_MS: [u64; 6] = [50, 100, 200, 400, 800, 1600];

#[derive(Default)]
pub struct Bulk {
    body: Vec<u8>,
    items: Vec<Range<usize>>,
    /// The version of the last item that was added.
    pub version: u64,
}

#[derive(Deserialize)]
struct BulkResults {
    items: Vec<BulkItem>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum BulkItem {
    Index(ItemResult),
    Delete(ItemResult),
}

#[derive(Deserialize)]
struct ItemResult {
    status: u16,
    error: Option<Value>,
}

impl Bulk {
    /// Indexes the document, or deletes it if there is none.
    pub fn add(
        &mut self,
        http: &mut Http,
        index: &str,
        id: &str,
        document: Option<&[u8]>,
    ) -> Result<(), Error> {
        let size = document.map_or(0, <[u8]>::len);
        if self.body.len() + size > MOST_BYTES || self.items.len() == MOST_ITEMS {
            self.flush(http)?;
        }
        self.version = self.version.saturating_add(1);
        let start = self.body.len();
        let verb = if document.is_some() {
            "index"
        } else {
            "delete"
        };
        let (id, version) = (Value::from(id), self.version);
        // An index's name needs no escapes.
        let _ = writeln!(
            self.body,
            r#"{{"{verb}":{{"_index":"{index}","_id":{id},"version":{version},"version_type":"external"}}}}"#
        );
        if let Some(document) = document {
            self.body.reserve(size + 1);
            self.body.extend_from_slice(document);
            self.body.push(b'\n');
        }
        self.items.push(start..self.body.len());
        Ok(())
    }

    pub fn flush(&mut self, http: &mut Http) -> Result<(), Error> {
        let mut pauses = PAUSES_MS.iter();
        while !self.items.is_empty() {
            let body = Bytes::from(std::mem::take(&mut self.body));
            let items = std::mem::take(&mut self.items);
            let (busy, why) = send(http, &body, items)?;
            for item in busy {
                let start = self.body.len();
                self.body.extend_from_slice(&body[item]);
                self.items.push(start..self.body.len());
            }
            if let Some(why) = why {
                http.connection
                    .pause(Duration::from_millis(*pauses.next().ok_or(why)?));
            }
        }
        Ok(())
    }
}

/// Returns the items that the cluster was too busy for, and what it said.
fn send(
    http: &mut Http,
    body: &Bytes,
    items: Vec<Range<usize>>,
) -> Result<(Vec<Range<usize>>, Option<Error>), Error> {
    let response = http.request(Method::POST, PATH, body.clone())?;
    match (response.status, items.iter().max_by_key(|item| item.len())) {
        (429, _) => return Ok((items, Some(response.failure()))),
        (413, Some(largest)) => {
            return Err(Error::needs_person(
                format!(
                    "a request of {} bytes, with {}, is too large",
                    body.len(),
                    subject(&body[largest.clone()])
                ),
                "Raise http.max_content_length on the cluster, or leave the table out with exclude= in the sink",
            ));
        }
        _ => {}
    }
    let results: BulkResults = response.parse()?;
    if results.items.len() != items.len() {
        return Err(garbled());
    }
    let (mut busy, mut why) = (Vec::new(), None);
    for (item, result) in items.into_iter().zip(results.items) {
        let (BulkItem::Index(ItemResult { status, error })
        | BulkItem::Delete(ItemResult { status, error })) = result;
        let Some(error) = error else { continue };
        let cause = || {
            format!(
                "the cluster refused {} with status {status}: {:.400}",
                subject(&body[item.clone()]),
                error.to_string()
            )
        };
        match status {
            // The document has a later version already.
            409 => {}
            // The writer's alias is gone, with its index or with the writer's right.
            _ if matches!(
                error["type"].as_str(),
                Some("invalid_index_name_exception" | "index_not_found_exception")
            ) =>
            {
                return Err(Error::transient(
                    format!("{} has no index to go to", subject(&body[item])),
                    "Wait",
                ));
            }
            429 | 500.. => {
                why.get_or_insert_with(|| {
                    Error::transient(cause(), "Look at the cluster, if this goes on")
                });
                busy.push(item);
            }
            _ => {
                return Err(Error::needs_person(
                    cause(),
                    "Mend the index's mapping or settings, or leave the table out with exclude= in the sink",
                ));
            }
        }
    }
    Ok((busy, why))
}

fn subject(item: &[u8]) -> String {
    let action = item.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let action: Value = serde_json::from_slice(action).unwrap_or_default();
    let action = action.get("index").unwrap_or(&action["delete"]);
    format!(
        "the document {} of {}",
        action["_id"],
        index_of_alias(action["_index"].as_str().unwrap_or_default())
    )
}
