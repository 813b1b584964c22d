//! Lets `object_store` send its requests through the sinks' HTTP client, and so under the same rules for TLS.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::mpsc;
use std::time::Duration;

use binspool_io::url::{ServerUrl, UrlScheme};
use binspool_types::error::Error;
use binspool_types::server::Role;
use http_body_util::BodyExt;
use hyper::Uri;
use hyper::http::request::Parts;
use object_store::client::{
    HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use tokio::sync::oneshot;

use super::local::LARGEST_READ;
use crate::http_client::{AnswerLimit, Body, Bytes, HttpClient, Request, Response};

pub const TIMEOUT: Duration = Duration::from_secs(60);

/// A request, the `ssl-` parameters for its server, and where its answer goes.
type Job = (
    Parts,
    Bytes,
    String,
    oneshot::Sender<Result<Response, Error>>,
);

/// The HTTP client blocks, so it runs on its own thread, which ends when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct HttpBridge {
    jobs: mpsc::Sender<Job>,
    /// For `https`.
    tls_parameters: String,
    allows_plain: bool,
}

/// The server of an absolute URI. `parameters` are a URL's `ssl-` ones.
pub fn server_of(uri: &Uri, parameters: &str) -> Result<ServerUrl, Error> {
    let has_tls = uri.scheme_str() == Some("https");
    let scheme = UrlScheme {
        name: if has_tls { "https" } else { "http" },
        role: Role::Sink,
        port: if has_tls { 443 } else { 80 },
        ssl_mode: has_tls.then_some("verify_identity"),
    };
    let (server, others) = ServerUrl::parse(
        &scheme,
        &format!(
            "://{}?{parameters}",
            uri.authority().map_or("", |it| it.as_str())
        ),
    )?;
    others.finish().map(|()| server)
}

impl HttpBridge {
    pub fn start(tls_parameters: String) -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            let mut clients = BTreeMap::new();
            for (head, body, parameters, answer) in queue {
                let _ = answer.send(send(&mut clients, head, body, &parameters));
            }
        });
        Self {
            jobs,
            tls_parameters,
            allows_plain: false,
        }
    }
}

fn send(
    clients: &mut BTreeMap<String, HttpClient>,
    head: Parts,
    body: Bytes,
    parameters: &str,
) -> Result<Response, Error> {
    let client = match clients.entry(format!(
        "{:?} {:?} {parameters}",
        head.uri.scheme(),
        head.uri.authority()
    )) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(HttpClient::new(
            &server_of(&head.uri, parameters)?,
            TIMEOUT,
            AnswerLimit::Whole(LARGEST_READ as usize),
        )?),
    };
    client.send(Request {
        method: head.method,
        path: head.uri.path_and_query().map_or("/", |it| it.as_str()),
        headers: head.headers,
        body: Body::Whole(body),
    })
}

impl HttpConnector for HttpBridge {
    fn connect(
        &self,
        options: &ClientOptions,
    ) -> object_store::Result<object_store::client::HttpClient> {
        let allows_plain = options
            .get_config_value(&ClientConfigKey::AllowHttp)
            .is_some_and(|it| it == "true");
        Ok(object_store::client::HttpClient::new(Self {
            allows_plain,
            ..self.clone()
        }))
    }
}

#[async_trait::async_trait]
impl HttpService for HttpBridge {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let parameters = match (head.uri.scheme_str(), self.allows_plain) {
            (Some("https"), _) => &self.tls_parameters,
            (_, true) => "ssl-mode=disabled",
            (_, false) => "",
        };
        let (job, answer) = oneshot::channel();
        // If the thread is gone, the answer says so.
        let _ = self.jobs.send((
            head,
            body.collect().await?.to_bytes(),
            parameters.to_owned(),
            job,
        ));
        let answer = answer
            .await
            .map_err(|why| HttpError::new(HttpErrorKind::Unknown, why))?;
        let answer = answer.map_err(|why| HttpError::new(HttpErrorKind::Interrupted, why))?;
        let mut response = hyper::Response::builder()
            .status(answer.status)
            .body(answer.body.into())
            .map_err(|why| HttpError::new(HttpErrorKind::Decode, why))?;
        *response.headers_mut() = answer.headers;
        Ok(response)
    }
}
