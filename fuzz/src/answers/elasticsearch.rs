//! Elasticsearch's answers to a bulk request and to a scroll.

use std::time::Duration;

use binspool_sinks::elasticsearch::transport::{Bytes, HttpConnection, Method, Response};
use binspool_sinks::elasticsearch::{Bulk, Http, Scroll};
use binspool_types::error::Error;
use serde_json::Value;

use super::replies::Replies;

pub fn bulk(input: &[u8]) -> bool {
    let (mut http, mut bulk) = (connect(input), Bulk::default());
    for (id, document) in [("1", Some(&b"{}"[..])), ("2", None)] {
        let added = bulk.add(&mut http, "i", id, document);
        added.expect("two small items fit one request");
    }
    bulk.flush(&mut http).is_ok()
}

pub fn scroll(input: &[u8]) -> bool {
    read_pages(&mut connect(input)).is_ok()
}

fn read_pages(http: &mut Http) -> Result<(), Error> {
    let mut scroll = Scroll::start(http, "i", Value::Null, true)?;
    scroll.set_page_size(1);
    while let Some(hits) = scroll.next_page(http)? {
        hits.iter().try_for_each(|hit| hit.fields().map(drop))?;
    }
    Ok(())
}

fn connect(input: &[u8]) -> Http {
    Http {
        connection: Box::new(Replies::new(input)),
        is_broken: false,
    }
}

impl HttpConnection for Replies {
    fn exchange(&mut self, _: Method, _: &str, _: Bytes) -> Result<Response, Error> {
        self.take()
    }

    fn host_count(&self) -> usize {
        1
    }

    fn leave_host(&mut self) {}

    fn pause(&mut self, _: Duration) {}
}
