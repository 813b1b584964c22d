//! Requests and answers, for which a sink's decisions need no client.

use std::io::Read;

pub use hyper::body::Bytes;
pub use hyper::header::{self, HeaderValue};
pub use hyper::{HeaderMap, Method};

pub struct Request<'a> {
    pub method: Method,
    /// With its query, and escaped.
    pub path: &'a str,
    /// The client adds `Content-Length`, and `Host` unless it is here.
    pub headers: HeaderMap,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    Whole(Bytes),
    /// This many bytes, which are read while they are sent.
    Streamed(u64, &'a mut dyn Read),
}

#[derive(Default)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}
