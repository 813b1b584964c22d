//! A server's answers, in the order of the requests. Each is three digits of status and a body, and a zero byte separates them.

use std::cell::RefCell;
use std::collections::VecDeque;

use binspool_sinks::http_client::{Bytes, Response};
use binspool_types::error::Error;

pub struct Replies(RefCell<VecDeque<Response>>);

impl Replies {
    pub fn new(input: &[u8]) -> Self {
        let responses = input.split(|&byte| byte == 0).map_while(response);
        Self(RefCell::new(responses.collect()))
    }

    /// Fails after the last answer, which ends every loop of requests.
    pub fn take(&self) -> Result<Response, Error> {
        let response = self.0.borrow_mut().pop_front();
        response.ok_or_else(|| Error::transient("the server does not answer", "Wait"))
    }
}

pub fn response(reply: &[u8]) -> Option<Response> {
    let (status, body) = reply.split_at_checked(3)?;
    Some(Response {
        status: str::from_utf8(status).ok()?.parse().ok()?,
        body: Bytes::copy_from_slice(body),
        ..Response::default()
    })
}
