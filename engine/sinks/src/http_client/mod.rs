//! The HTTP/1.1 client that the sinks share, and its requests and answers.

mod body;
mod client;
mod message;

pub use self::client::{AnswerLimit, HttpClient, basic_authorization};
pub use self::message::{Body, Bytes, HeaderMap, HeaderValue, Method, Request, Response, header};
