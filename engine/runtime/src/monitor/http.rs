//! Serves `/metrics` and `/healthz`: one request a connection, and few connections at a time.

use std::collections::VecDeque;
use std::io;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use binspool_io::report;
use binspool_types::error::Error;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{self, JoinHandle};
use tokio::time::{sleep, timeout};

use super::{MonitorState, metrics};

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenAddress {
    host: String,
    port: u16,
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected =
            "expected HOST:PORT, such as 127.0.0.1:9474, or 0.0.0.0:9474 for every interface";
        let (host, port) = text.trim().rsplit_once(':').ok_or(expected)?;
        if host.is_empty() || host.contains(['/', '@']) {
            return Err(expected);
        }
        Ok(Self {
            host: host.trim_matches(['[', ']']).to_owned(),
            port: port.parse().map_err(|_| expected)?,
        })
    }
}

pub async fn listen(ListenAddress { host, port }: &ListenAddress) -> Result<TcpListener, Error> {
    let unavailable = |error: io::Error| {
        // The port may be a predecessor's that is just ending.
        let severity = if error.kind() == io::ErrorKind::AddrInUse {
            Error::transient
        } else {
            Error::usage
        };
        severity(
            format!("cannot serve metrics on {host}, port {port}: {error}"),
            "Give --metrics an address of this machine, with a free port",
        )
    };
    let listener = TcpListener::bind((host.as_str(), *port))
        .await
        .map_err(unavailable)?;
    let address = listener.local_addr().map_err(unavailable)?;
    report::line("info", &format_args!("serving http://{address}/metrics"));
    Ok(listener)
}

pub(super) async fn serve(listener: TcpListener, state: Arc<MonitorState>) {
    let mut clients: VecDeque<JoinHandle<_>> = VecDeque::new();
    // Metrics read the disk. One that hangs must not collect a thread for each scrape.
    let disk = Arc::new(Semaphore::new(1));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Such as no file descriptor left, which trying again at once would not change.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        // The oldest makes room, so that silent clients cannot keep a health check out.
        if let Some(oldest) = (clients.len() == MAX_CONNECTIONS)
            .then(|| clients.pop_front())
            .flatten()
        {
            oldest.abort();
        }
        let answer = serve_client(stream, Arc::clone(&state), Arc::clone(&disk));
        clients.push_back(tokio::spawn(timeout(TIMEOUT, answer)));
    }
}

async fn serve_client(
    stream: TcpStream,
    state: Arc<MonitorState>,
    disk: Arc<Semaphore>,
) -> hyper::Result<()> {
    let service = service_fn(|request| answer(request, Arc::clone(&state), Arc::clone(&disk)));
    let mut server = http1::Builder::new();
    // A client may close its half as soon as it has sent the request.
    server
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST);
    server.serve_connection(TokioIo::new(stream), service).await
}

async fn answer(
    request: Request<Incoming>,
    state: Arc<MonitorState>,
    disk: Arc<Semaphore>,
) -> io::Result<Response<Full<Bytes>>> {
    let is_get = matches!(*request.method(), Method::GET | Method::HEAD);
    let (status, body) = match request.uri().path() {
        _ if !is_get => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".to_owned()),
        "/metrics" => {
            let permit = disk.acquire_owned().await;
            let (page, _) = task::spawn_blocking(move || (metrics::render(&state), permit)).await?;
            (StatusCode::OK, page)
        }
        "/healthz" => match state.view().trouble() {
            None => (StatusCode::OK, "ok\n".to_owned()),
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        },
        _ => (
            StatusCode::NOT_FOUND,
            "try /metrics or /healthz\n".to_owned(),
        ),
    };
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
        .header(ALLOW, "GET, HEAD");
    response.body(body.into()).map_err(io::Error::other)
}
