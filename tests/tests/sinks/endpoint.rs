//! An HTTP endpoint on loopback whose answers a test decides. It keeps each batch once, by its key.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use binspool_tests::Certificates;
use rustls::{ServerConnection, StreamOwned};
use tempfile::NamedTempFile;

use crate::gateway::tls_config;

pub struct Request {
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    pub at: Instant,
}

pub enum Reply {
    Accept,
    /// Keeps the batch, and never answers.
    AcceptInSilence,
    /// Keeps the batch, and answers 200 with a body that has no end.
    AcceptEndlessly,
    /// Does not keep it. The text has the status, and may go on with headers, an empty line and a body.
    Refuse(String),
}

pub struct Received {
    /// Without their bodies.
    pub requests: Vec<Request>,
    pub repeats: usize,
    /// A longer body gets status 413, and the connection is closed without reading it.
    pub most_bytes: u64,
    /// It answers 200 before it reads the body.
    pub answers_early: bool,
    /// The checksum of each body by its key, and whether it was kept.
    bodies: BTreeMap<String, (u32, bool)>,
    has_ambiguous_key: bool,
    lines: NamedTempFile,
    decide: Box<dyn FnMut(&Request) -> Reply + Send>,
}

#[derive(Clone)]
pub struct Endpoint {
    /// Its scheme, host and port.
    pub origin: String,
    received: Arc<Mutex<Received>>,
}

impl Endpoint {
    pub fn start(certificates: Option<&Certificates>) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (tls, address) = (certificates.map(tls_config), listener.local_addr().unwrap());
        let endpoint = Self {
            origin: format!("http{}://{address}", if tls.is_some() { "s" } else { "" }),
            received: Arc::new(Mutex::new(Received {
                requests: Vec::new(),
                repeats: 0,
                most_bytes: u64::MAX,
                answers_early: false,
                bodies: BTreeMap::new(),
                has_ambiguous_key: false,
                lines: NamedTempFile::new().unwrap(),
                decide: Box::new(|_| Reply::Accept),
            })),
        };
        let serving = endpoint.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (serving, tls) = (serving.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serving.serve(StreamOwned::new(
                        ServerConnection::new(tls).unwrap(),
                        socket,
                    )),
                    None => serving.serve(socket),
                });
            }
        });
        endpoint
    }

    pub fn decide(&self, decide: impl FnMut(&Request) -> Reply + Send + 'static) {
        self.received().decide = Box::new(decide);
    }

    pub fn received(&self) -> MutexGuard<'_, Received> {
        self.received.lock().unwrap()
    }

    /// The batches that it has kept, joined.
    pub fn reader(&self) -> BufReader<File> {
        let received = self.received();
        assert!(!received.has_ambiguous_key, "one key had two bodies");
        BufReader::new(received.lines.reopen().unwrap())
    }

    pub fn lines(&self) -> String {
        io::read_to_string(self.reader()).unwrap()
    }

    fn serve(&self, client: impl Read + Write) -> io::Result<()> {
        let client = &mut BufReader::new(client);
        loop {
            let mut request = Request::read_head(client)?;
            let length = request.length();
            if length > self.received().most_bytes {
                return answer(client.get_mut(), "413 -");
            }
            let answers_early = self.received().answers_early;
            if answers_early {
                answer(client.get_mut(), "200 -")?;
            }
            request.body.resize(length as usize, 0);
            client.read_exact(&mut request.body)?;
            let reply = self.received().take(request);
            match reply {
                _ if answers_early => {}
                Reply::Accept => answer(client.get_mut(), "202 -")?,
                Reply::AcceptInSilence => {}
                Reply::AcceptEndlessly => {
                    client.get_mut().write_all(b"HTTP/1.1 200 -\r\n\r\n")?;
                    io::copy(&mut io::repeat(b'x'), client.get_mut())?;
                }
                Reply::Refuse(text) => answer(client.get_mut(), &text)?,
            }
        }
    }
}

impl Request {
    fn read_head(client: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = client.lines();
        let mut next = || lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
        let (line, mut headers) = (next()?, BTreeMap::new());
        while let Some((name, value)) = next()?.split_once(": ") {
            headers.insert(name.to_lowercase(), value.to_owned());
        }
        Ok(Self {
            line,
            headers,
            body: Vec::new(),
            at: Instant::now(),
        })
    }

    pub fn length(&self) -> u64 {
        self.headers["content-length"].parse().unwrap()
    }

    pub fn key(&self) -> &str {
        &self.headers["idempotency-key"]
    }
}

impl Received {
    fn take(&mut self, mut request: Request) -> Reply {
        let (reply, checksum) = ((self.decide)(&request), crc32fast::hash(&request.body));
        let known = self.bodies.entry(request.key().to_owned());
        let (first_checksum, is_kept) = known.or_insert((checksum, false));
        self.has_ambiguous_key |= *first_checksum != checksum;
        match reply {
            Reply::Refuse(_) => {}
            _ if std::mem::replace(is_kept, true) => self.repeats += 1,
            _ => self.lines.write_all(&request.body).unwrap(),
        }
        request.body = Vec::new();
        self.requests.push(request);
        reply
    }
}

fn answer(client: &mut impl Write, text: &str) -> io::Result<()> {
    let (head, body) = text.split_once("\r\n\r\n").unwrap_or((text, ""));
    let length = body.len();
    client.write_all(
        format!("HTTP/1.1 {head}\r\ncontent-length: {length}\r\n\r\n{body}").as_bytes(),
    )?;
    client.flush()
}
