//! Serves `/metrics` and `/healthz`: one request a connection, and few connections at a time.

use std::collections::VecDeque;
use std::io;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use binspool_types::error::Error;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{self, JoinHandle};
use tokio::time::{sleep, timeout};

use super::{Board, metrics};
use crate::report;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    host: String,
    port: u16,
}

impl FromStr for Address {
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

pub async fn listen(Address { host, port }: &Address) -> Result<TcpListener, Error> {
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

pub(super) async fn serve(listener: TcpListener, board: Arc<Board>) {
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
        let answer = answer(stream, Arc::clone(&board), Arc::clone(&disk));
        clients.push_back(tokio::spawn(timeout(PATIENCE, answer)));
    }
}

async fn answer(mut stream: TcpStream, board: Arc<Board>, disk: Arc<Semaphore>) -> io::Result<()> {
    let request = read_request(&mut stream).await?;
    let (method, path) = request
        .as_ref()
        .map_or(("", ""), |(method, path)| (method, path));
    let (status, body) = match (method, path.split('?').next().unwrap_or_default()) {
        ("", _) => ("400 Bad Request", "this is an HTTP/1.1 server\n".to_owned()),
        ("GET" | "HEAD", "/metrics") => {
            let permit = disk.acquire_owned().await;
            let (page, _) = task::spawn_blocking(move || (metrics::render(&board), permit)).await?;
            ("200 OK", page)
        }
        ("GET" | "HEAD", "/healthz") => match board.view().stuck {
            None => ("200 OK", "ok\n".to_owned()),
            Some(why) => ("503 Service Unavailable", format!("{why}\n")),
        },
        ("GET" | "HEAD", _) => ("404 Not Found", "try /metrics or /healthz\n".to_owned()),
        _ => ("405 Method Not Allowed", "use GET\n".to_owned()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == "HEAD" { "" } else { &body }
    );
    stream.write_all(response.as_bytes()).await?;
    stream.shutdown().await
}

/// The method and the path, or `None` if it is no request.
async fn read_request(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let mut bytes = Vec::with_capacity(1024);
    while bytes.len() < MAX_REQUEST && stream.read_buf(&mut bytes).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                return Ok(request
                    .method
                    .map(str::to_owned)
                    .zip(request.path.map(str::to_owned)));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}
