//! Reads the documents of an index page by page.

use binspool_types::error::Error;
use binspool_types::simulation::{self, RareStep};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::http::{Http, escaped, garbled};
use super::mapping::Fields;
use super::transport::Method;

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
pub struct Hit {
    #[serde(rename = "_id")]
    pub id: String,
    #[serde(rename = "_version")]
    pub version: u64,
    #[serde(rename = "_source")]
    source: Option<Box<RawValue>>,
}

impl Hit {
    pub fn source(&self) -> Result<&str, Error> {
        self.source
            .as_deref()
            .map(RawValue::get)
            .ok_or_else(garbled)
    }

    pub fn fields(&self) -> Result<Fields, Error> {
        serde_json::from_str(self.source()?).map_err(|_| garbled())
    }
}

pub struct Scroll {
    path: String,
    request: Value,
    /// A page that is not full is the last.
    size: usize,
    is_over: bool,
}

impl Scroll {
    /// Refreshes the index, so that the search finds all writes. With `has_sources` the hits hold their documents.
    pub fn start(
        http: &mut Http,
        alias: &str,
        query: Value,
        has_sources: bool,
    ) -> Result<Self, Error> {
        let index = escaped(alias);
        let refreshed = http.json(Method::POST, &format!("/{index}/_refresh"), &Value::Null)?;
        // A search that misses a shard would leave its documents behind.
        refreshed
            .filter(|it: &Refreshed| it.shards.failed == 0)
            .ok_or_else(garbled)?;
        let size = match has_sources {
            _ if simulation::takes(RareStep::Spill) => 3,
            true => 50,
            false => 5000,
        };
        Ok(Self {
            path: format!("/{index}/_search?scroll=5m"),
            request: json!({"size": size, "_source": has_sources, "version": true, "sort": ["_doc"], "query": query}),
            size,
            is_over: false,
        })
    }

    /// To be called before the first page.
    pub fn set_page_size(&mut self, size: usize) {
        (self.size, self.request["size"]) = (size, size.into());
    }

    pub fn next_page(&mut self, http: &mut Http) -> Result<Option<Vec<Hit>>, Error> {
        if self.is_over {
            return Ok(None);
        }
        let page = http.json(Method::POST, &self.path, &self.request)?;
        let page: SearchPage = page
            .filter(|page: &SearchPage| {
                !page.timed_out && page.shards.successful == page.shards.total
            })
            .ok_or_else(garbled)?;
        (self.path, self.request) = (
            "/_search/scroll".to_owned(),
            json!({"scroll": "5m", "scroll_id": page.scroll_id}),
        );
        if page.hits.hits.len() < self.size {
            self.end(http)?;
        }
        Ok(Some(page.hits.hits))
    }

    pub fn end(&mut self, http: &mut Http) -> Result<(), Error> {
        if !std::mem::replace(&mut self.is_over, true) {
            http.json::<Value>(
                Method::DELETE,
                &self.path,
                &json!({"scroll_id": self.request["scroll_id"]}),
            )?;
        }
        Ok(())
    }
}
