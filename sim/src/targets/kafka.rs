//! A Kafka cluster with transactions and fencing, for one transactional id.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::Range;

use binspool_delivery::SpillFile;
use binspool_formats::Record;
use binspool_sinks::kafka::transport::{KafkaTransport, PartitionReader, Producer, ScannedRecord};
use binspool_types::error::Error;

use super::Routed;
use super::route::broken;
use crate::reach::Path;
use crate::story::{reached, tell};

pub const CHECKPOINT_TOPIC: &str = "_binspool.binspool";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub topic: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// The header that counts the `undo` markers before it.
    undos: u64,
    /// The header that names the copy during which it was sent.
    copy: Option<String>,
    /// The header that names its table.
    pub table: Option<String>,
}

/// A producer's requests identify it by its epoch.
#[derive(Clone, Debug)]
pub enum Request {
    HasTopic,
    Offsets,
    LastValue(i64),
    Topics,
    Scan(String),
    CreateTopic(String),
    InitProducer,
    Produce(u64, Vec<Message>),
    End { epoch: u64, commits: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Refused,
    Is(bool),
    Number(i64),
    Value(Option<Vec<u8>>),
    Names(BTreeSet<String>),
    Records(Vec<Message>),
}

#[derive(Clone, Default)]
pub struct Cluster {
    topics: BTreeSet<String>,
    epoch: u64,
    /// In the order in which they were sent, whatever their topics.
    pub committed: Vec<Message>,
    open: Vec<Message>,
    /// The checkpoint's topic, by offset. Markers and aborted records have no value.
    checkpoints: Vec<Option<Vec<u8>>>,
    late: VecDeque<Request>,
    pub journal: Option<Vec<(Request, Answer)>>,
}

impl Cluster {
    pub fn new(keeps_journal: bool) -> Self {
        Self {
            journal: keeps_journal.then(Vec::new),
            ..Self::default()
        }
    }

    pub fn deliver_late(&mut self) -> bool {
        let late = self
            .late
            .pop_front()
            .inspect(|_| tell!("target: a late request arrives"));
        late.map(|request| self.apply(request)).is_some()
    }

    /// The committed values, without the tombstones.
    pub fn lines(&self) -> Result<Vec<u8>, &'static str> {
        let (mut lines, mut markers) = (Vec::new(), 0);
        let mut messages = self
            .committed
            .iter()
            .filter(|it| it.topic != CHECKPOINT_TOPIC);
        while let Some(Message {
            topic,
            key,
            value,
            undos,
            ..
        }) = messages.next()
        {
            if *undos != markers {
                return Err("a record miscounts the undo markers before it");
            }
            let Some(value) = value else { continue };
            let is_tombstone =
                |next: &Message| (&next.topic, &next.key, &next.value) == (topic, key, &None);
            if value.starts_with(br#"{"op":"d","#) && !messages.next().is_some_and(is_tombstone) {
                return Err("a delete has no tombstone");
            }
            markers += u64::from(value.starts_with(br#"{"op":"undo""#));
            lines.extend_from_slice(value);
            lines.push(b'\n');
        }
        Ok(lines)
    }

    /// For each topic, the keys whose last record has a value.
    pub fn keys(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut topics = BTreeMap::<_, BTreeSet<_>>::new();
        for message in self
            .committed
            .iter()
            .filter(|it| it.topic != CHECKPOINT_TOPIC)
        {
            let Some(key) = message.key.as_deref().map(String::from_utf8_lossy) else {
                continue;
            };
            let keys = topics.entry(message.topic.clone()).or_default();
            if message.value.is_some() {
                keys.insert(key.into_owned())
            } else {
                keys.remove(&*key)
            };
        }
        topics
    }

    fn apply(&mut self, request: Request) -> Answer {
        let kept = self.journal.is_some().then(|| request.clone());
        let answer = match request {
            Request::HasTopic => Answer::Is(self.topics.contains(CHECKPOINT_TOPIC)),
            Request::Offsets => Answer::Number(self.checkpoints.len() as i64),
            Request::LastValue(start) => Answer::Value(
                self.checkpoints
                    .iter()
                    .skip(start as usize)
                    .flatten()
                    .last()
                    .cloned(),
            ),
            Request::Topics => Answer::Names(self.topics.clone()),
            Request::Scan(topic) => Answer::Records(
                self.committed
                    .iter()
                    .filter(|it| it.topic == topic)
                    .cloned()
                    .collect(),
            ),
            Request::CreateTopic(name) => Answer::Is(self.topics.insert(name)),
            Request::InitProducer => {
                self.end(false);
                self.epoch += 1;
                Answer::Number(self.epoch as i64)
            }
            Request::Produce(epoch, _) | Request::End { epoch, .. } if epoch != self.epoch => {
                reached!(
                    Path::Fenced,
                    "target: refuses a writer that has been replaced"
                );
                Answer::Refused
            }
            Request::Produce(_, messages) => {
                assert!(
                    messages.iter().all(|it| self.topics.contains(&it.topic)),
                    "a topic was not created"
                );
                self.open.extend(messages);
                Answer::Done
            }
            Request::End { commits, .. } => {
                self.end(commits);
                Answer::Done
            }
        };
        if let Some((journal, request)) = self.journal.as_mut().zip(kept) {
            journal.push((request, answer.clone()));
        }
        answer
    }

    fn end(&mut self, commits: bool) {
        let before = self.checkpoints.len();
        for message in std::mem::take(&mut self.open) {
            if message.topic == CHECKPOINT_TOPIC {
                self.checkpoints
                    .push(message.value.clone().filter(|_| commits));
            }
            self.committed.extend(commits.then_some(message));
        }
        if self.checkpoints.len() > before {
            self.checkpoints.push(None);
        }
    }
}

impl Routed<Cluster> {
    fn ask(&self, request: Request) -> Result<Answer, Error> {
        match self.request(request, Cluster::apply, |cluster, request| {
            cluster.late.push_back(request)
        })? {
            Answer::Refused => Err(broken()),
            answer => Ok(answer),
        }
    }

    fn number(&self, request: Request) -> Result<i64, Error> {
        match self.ask(request)? {
            Answer::Number(number) => Ok(number),
            other => unreachable!("{other:?} is no number"),
        }
    }
}

impl KafkaTransport for Routed<Cluster> {
    fn reader(&self, topic: &str) -> Result<Box<dyn PartitionReader>, Error> {
        assert_eq!(topic, CHECKPOINT_TOPIC);
        Ok(Box::new(self.clone()))
    }

    fn spill_file(&self) -> io::Result<Box<dyn SpillFile>> {
        Ok(Box::new(io::Cursor::new(Vec::new())))
    }

    fn producer(&self, _: &str) -> Result<Box<dyn Producer>, Error> {
        let epoch = self.number(Request::InitProducer)? as u64;
        Ok(Box::new(ModelProducer {
            cluster: self.clone(),
            epoch,
            unsent: Vec::new(),
            is_in_transaction: false,
        }))
    }
}

impl PartitionReader for Routed<Cluster> {
    /// The model has one writer at a time.
    fn await_other_writers(&mut self, _: &str) -> Result<(), Error> {
        Ok(())
    }

    fn has_topic(&mut self) -> Result<bool, Error> {
        Ok(self.ask(Request::HasTopic)? == Answer::Is(true))
    }

    fn topics(&mut self) -> Result<BTreeSet<String>, Error> {
        match self.ask(Request::Topics)? {
            Answer::Names(names) => Ok(names),
            other => unreachable!("{other:?} has no names"),
        }
    }

    fn scan(
        &mut self,
        topic: &str,
        _: &str,
        each: &mut dyn FnMut(ScannedRecord<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Answer::Records(messages) = self.ask(Request::Scan(topic.into()))? else {
            unreachable!("a scan gives records")
        };
        messages.iter().try_for_each(|it| {
            each(ScannedRecord {
                key: it.key.as_deref(),
                value: it.value.as_deref(),
                header: it.copy.as_deref().map(str::as_bytes),
                table: it.table.as_deref().map(str::as_bytes),
            })
        })
    }

    fn offsets(&mut self) -> Result<Range<i64>, Error> {
        Ok(0..self.number(Request::Offsets)?)
    }

    fn last_value(&mut self, start: i64) -> Result<Option<Vec<u8>>, Error> {
        match self.ask(Request::LastValue(start))? {
            Answer::Value(value) => Ok(value),
            other => unreachable!("{other:?} is no value"),
        }
    }
}

struct ModelProducer {
    cluster: Routed<Cluster>,
    epoch: u64,
    unsent: Vec<Message>,
    is_in_transaction: bool,
}

impl Producer for ModelProducer {
    fn create_topic(
        &mut self,
        name: &str,
        _: Option<i32>,
        _: &[(&str, &str)],
    ) -> Result<bool, Error> {
        Ok(self.cluster.ask(Request::CreateTopic(name.into()))? == Answer::Is(true))
    }

    fn begin(&mut self) -> Result<(), Error> {
        assert!(
            !std::mem::replace(&mut self.is_in_transaction, true),
            "a transaction begins inside another"
        );
        Ok(())
    }

    fn send(
        &mut self,
        record: &Record<'_>,
        _: Option<i32>,
        headers: &[(&str, &str)],
    ) -> Result<(), Error> {
        assert!(
            self.is_in_transaction,
            "a record is sent outside a transaction"
        );
        let [key, value] = [record.key, record.value].map(|bytes| bytes.map(<[u8]>::to_vec));
        let header = |name| headers.iter().find(|it| it.0 == name).map(|it| it.1);
        self.unsent.push(Message {
            copy: header("binspool-copy").map(String::from),
            table: header("binspool-table").map(String::from),
            topic: record.topic.into(),
            key,
            value,
            undos: header("binspool-undos")
                .map_or(0, |count| count.parse().expect("it is a number")),
        });
        let is_due = self.cluster.route.rng.borrow_mut().one_in(6);
        if is_due { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Error> {
        match std::mem::take(&mut self.unsent) {
            messages if messages.is_empty() => Ok(()),
            messages => self
                .cluster
                .ask(Request::Produce(self.epoch, messages))
                .map(drop),
        }
    }

    fn commit(&mut self) -> Result<(), Error> {
        self.flush()?;
        self.is_in_transaction = false;
        self.cluster
            .ask(Request::End {
                epoch: self.epoch,
                commits: true,
            })
            .map(drop)
    }

    fn abort(&mut self) {
        // A late record of the transaction would otherwise follow its end.
        let is_own = |request: &Request| matches!(request, Request::Produce(epoch, _) if *epoch == self.epoch);
        self.cluster
            .target
            .borrow_mut()
            .late
            .retain(|request| !is_own(request));
        let _ = self.cluster.ask(Request::End {
            epoch: self.epoch,
            commits: false,
        });
    }
}
