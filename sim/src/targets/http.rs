//! An HTTP endpoint that drops repeats by their key, and the sink's outbox on a faulty disk of its own.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::rc::Rc;
use std::time::Duration;

use binspool_log::disk::Disk;
use binspool_sinks::http::transport::{Answer, HttpTransport};
use binspool_types::error::Error;

use super::files::Folder;
use super::route::broken;
use super::{Routed, Shared};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{self, count, reached};

/// A key and a body.
type Request = (String, Vec<u8>);

pub struct Endpoint {
    pub outbox: Shared<Folder>,
    /// The sink's `batch-bytes`.
    pub batch_bytes: usize,
    /// It answers 413 to a larger body, unless that holds so few lines that they may be one change.
    most_bytes: usize,
    pub lines: Vec<u8>,
    /// The checksum of each body that it has seen, by key.
    seen: BTreeMap<String, u32>,
    late: VecDeque<Request>,
}

/// One process's transport.
pub struct Client {
    endpoint: Routed<Endpoint>,
    /// When its last `Retry-After` ends.
    quiet_until: Cell<Duration>,
}

impl Endpoint {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            outbox: Rc::new(RefCell::new(Folder::new(rng))),
            batch_bytes: rng.pick(&[600, 2000, 8000, 1 << 20]),
            most_bytes: rng.pick(&[1500, usize::MAX]),
            lines: Vec::new(),
            seen: BTreeMap::new(),
            late: VecDeque::new(),
        }
    }

    /// Returns the status.
    fn take(&mut self, (key, body): Request) -> u16 {
        assert!(body.ends_with(b"\n"), "a batch holds whole lines");
        // In NiFi's format, a change may come with a `begin` and a `commit`.
        let may_be_one_change = memchr::memchr_iter(b'\n', &body).count() <= 3;
        if body.len() > self.batch_bytes {
            assert!(may_be_one_change, "a batch is larger than batch-bytes");
            count(Path::ChangeSentAlone);
        }
        let checksum = crc32fast::hash(&body);
        let earlier = self.seen.insert(key, checksum);
        assert!(
            earlier.is_none_or(|it| it == checksum),
            "one key has two bodies"
        );
        if body.len() > self.most_bytes && !may_be_one_change {
            reached!(Path::BatchShrunk, "endpoint: the body is too large");
            return 413;
        }
        match earlier {
            Some(_) => reached!(Path::BatchRepeated, "endpoint: drops a repeat"),
            None => self.lines.extend(body),
        }
        204
    }

    pub fn deliver_late(&mut self) -> bool {
        self.late.pop_front().map(|it| self.take(it)).is_some()
    }
}

impl Client {
    pub fn new(endpoint: Routed<Endpoint>) -> Self {
        Self {
            endpoint,
            quiet_until: Cell::default(),
        }
    }
}

impl HttpTransport for Client {
    fn open_outbox(&self) -> Option<Box<dyn Disk>> {
        self.create_outbox().ok()
    }

    fn create_outbox(&self) -> Result<Box<dyn Disk>, Error> {
        let Routed { target, route } = &self.endpoint;
        Ok(Box::new(route.to(&target.borrow().outbox)))
    }

    fn post(&self, key: &str, length: u64, body: &mut dyn Read) -> Result<Answer, Error> {
        let (route, mut bytes) = (&self.endpoint.route, vec![0; length as usize]);
        body.read_exact(&mut bytes).map_err(|_| broken())?;
        assert!(
            self.wall_clock() >= self.quiet_until.get(),
            "a request comes before its Retry-After has passed"
        );
        let outbox = self.endpoint.target.borrow().outbox.clone();
        assert!(
            !outbox
                .borrow()
                .disk
                .directory
                .may_forget(|name| !name.ends_with(".new")),
            "a power loss could take back the batch that is sent"
        );
        let is_busy = route.fails();
        // A gateway may give up on a request that the endpoint behind it carries out.
        let is_passed_on = !is_busy || route.rng.borrow_mut().one_in(2);
        let status = self.endpoint.request(
            (key.to_owned(), bytes),
            |endpoint, request| {
                if is_passed_on {
                    endpoint.take(request)
                } else {
                    0
                }
            },
            |endpoint, request| endpoint.late.push_back(request),
        )?;
        if !is_busy {
            return Ok(Answer {
                status,
                ..Answer::default()
            });
        }
        let seconds = route.rng.borrow_mut().pick(&[0, 1, 8]);
        reached!(Path::RetryAfter, "endpoint: is busy for {seconds} s");
        self.quiet_until
            .set(self.wall_clock() + Duration::from_secs(seconds));
        Ok(Answer {
            status: if is_passed_on { 504 } else { 429 },
            retry_after: Some(seconds.to_string()),
            ..Answer::default()
        })
    }

    fn wall_clock(&self) -> Duration {
        story::wall_clock()
    }
}
