//! The lease's document, beside the checkpoint's.

use binspool_delivery::{Checkpoint, LeaseStore, Renewal};
use binspool_types::error::Error;
use serde_json::{Value, json};

use super::fence::CHECKPOINTS;
use super::http::{Http, escaped};
use super::transport::{Method, SearchTransport};

pub struct SearchLease {
    transport: Box<dyn SearchTransport>,
    source_name: String,
    http: Option<Http>,
}

impl SearchLease {
    pub fn new(transport: Box<dyn SearchTransport>, source_name: String) -> Self {
        Self {
            transport,
            source_name,
            http: None,
        }
    }

    /// Gives the document that is read, as text. A connection that has failed is not used again.
    fn request(
        &mut self,
        method: Method,
        suffix: &str,
        body: &Value,
    ) -> Result<Option<String>, Error> {
        let mut http = self
            .http
            .take()
            .map_or_else(|| Http::open(&*self.transport), Ok)?;
        let path = format!(
            "/{CHECKPOINTS}/_doc/{}",
            escaped(&format!("{}{suffix}", self.source_name))
        );
        let reply: Option<Value> = http.json(method, &path, body)?;
        self.http = Some(http);
        Ok(reply.map(|it| it["_source"].to_string()))
    }
}

const LEASE: &str = " lease";

impl LeaseStore for SearchLease {
    fn checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.request(Method::GET, "", &Value::Null)?
            .map(|json| Checkpoint::decode(json.as_bytes()))
            .transpose()
    }

    fn renewal(&mut self) -> Result<Option<Renewal>, Error> {
        Ok(self
            .request(Method::GET, LEASE, &Value::Null)?
            .and_then(|json| Renewal::decode(&json)))
    }

    fn renew(&mut self, renewal: &Renewal) -> Result<(), Error> {
        self.request(Method::PUT, LEASE, &json!(renewal)).map(drop)
    }
}
