//! Stands before OpenSearch, whose build here has no security: it demands TLS and a login, and it plays
//! a busy cluster. Of three bulk requests, one is refused whole, and one loses its first item.
//! Or it plays a host that is out of order.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use binspool_tests::{Certificates, PASSWORD};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

pub struct Gateway {
    pub port: u16,
    bulks: Arc<AtomicUsize>,
}

pub fn tls_config(certificates: &Certificates) -> Arc<ServerConfig> {
    let chain = vec![CertificateDer::from_pem_file(certificates.path("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(certificates.path("leaf.key")).unwrap();
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Arc::new(config.unwrap())
}

impl Gateway {
    pub fn start(node: u16, certificates: &Certificates) -> Self {
        let config = tls_config(certificates);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let gateway = Self {
            port: listener.local_addr().unwrap().port(),
            bulks: Arc::default(),
        };
        let bulks = Arc::clone(&gateway.bulks);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let connection = ServerConnection::new(Arc::clone(&config)).unwrap();
                let mut client = BufReader::new(StreamOwned::new(connection, socket));
                let bulks = Arc::clone(&bulks);
                thread::spawn(move || while serve(&mut client, node, &bulks).is_ok() {});
            }
        });
        gateway
    }

    pub fn refusals(&self) -> usize {
        self.bulks.load(Ordering::Relaxed) * 2 / 3
    }
}

/// Answers 503 to each request whose first line holds `word`, and passes the others on. Returns its port.
pub fn failing_host(node: u16, word: &'static str) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = move |client: &mut BufReader<TcpStream>| {
        let request = Request::read(client)?;
        let (status, reply) = match request.line.contains(word) {
            true => ("503".into(), json!({})),
            false => request.forward(node, &request.body)?,
        };
        answer(client.get_mut(), &status, &reply)
    };
    thread::spawn(move || {
        for mut client in listener.incoming().flatten().map(BufReader::new) {
            thread::spawn(move || while serve(&mut client).is_ok() {});
        }
    });
    port
}

pub struct Request {
    pub line: String,
    headers: Vec<String>,
    pub body: String,
}

impl Request {
    pub fn read(client: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = client
            .lines()
            .take_while(|line| !matches!(line.as_deref(), Ok("")));
        let mut request = Self {
            line: lines.next().ok_or(io::ErrorKind::UnexpectedEof)??,
            headers: lines.collect::<io::Result<_>>()?,
            body: String::new(),
        };
        let length = request
            .header("content-length: ")
            .map_or(0, |it| it.parse().unwrap());
        request.body = io::read_to_string(client.take(length))?;
        Ok(request)
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|line| line.strip_prefix(name))
    }

    /// Returns the node's status and reply.
    fn forward(&self, node: u16, body: &str) -> io::Result<(String, Value)> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, node))?;
        let (line, kind) = (
            self.line.replace("HTTP/1.1", "HTTP/1.0"),
            self.header("content-type: ").unwrap(),
        );
        let head = format!(
            "{line}\r\nContent-Type: {kind}\r\ncontent-length: {}",
            body.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        let reply = io::read_to_string(stream)?;
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Ok((head[9..12].to_owned(), serde_json::from_str(body)?))
    }
}

fn serve(
    client: &mut BufReader<impl Read + Write>,
    node: u16,
    bulks: &AtomicUsize,
) -> io::Result<()> {
    let request = Request::read(client)?;
    let Request { line, body, .. } = &request;
    let forward = |body: &str| request.forward(node, body);
    let login = STANDARD.encode(format!("writer:{PASSWORD}"));
    let turn = line
        .contains("_bulk")
        .then(|| bulks.fetch_add(1, Ordering::Relaxed) % 3);
    let busy = json!({"status": 429, "error": {"type": "rejected_execution_exception"}});
    let (status, reply) = match turn {
        _ if request.header("authorization: Basic ") != Some(&login) => ("401".into(), json!({})),
        Some(0) => ("429".into(), busy),
        Some(1) => {
            let lines = if body.starts_with(r#"{"index""#) {
                2
            } else {
                1
            };
            let mut items = vec![json!({"index": busy})];
            match body.splitn(lines + 1, '\n').last().unwrap() {
                "" => {}
                rest => items.append(forward(rest)?.1["items"].as_array_mut().unwrap()),
            }
            ("200".into(), json!({"items": items}))
        }
        _ => forward(body)?,
    };
    answer(client.get_mut(), &status, &reply)
}

pub fn answer(client: &mut impl Write, status: &str, reply: &Value) -> io::Result<()> {
    let reply = reply.to_string();
    let head = format!("HTTP/1.1 {status} -\r\ncontent-length: {}", reply.len());
    client.write_all(format!("{head}\r\n\r\n{reply}").as_bytes())?;
    client.flush()
}
