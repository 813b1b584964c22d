//! Where an encoder's records go: into lines, or to a caller one by one.

use binspool_types::error::Error;
use binspool_types::print::{Output, Snippet};
use binspool_types::value::Result;

use crate::template::topic_name;

/// The key and the value are JSON or Avro, or `None` for null.
#[derive(Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

pub type EachRecord<'a> = dyn FnMut(Record<'_>) -> std::result::Result<(), Error> + 'a;

pub enum Destination<'a, 'writer> {
    /// A line for each record. After an error the output holds no part of the failed line, unless
    /// that line had outgrown it.
    Lines(&'a mut Output<'writer>),
    /// Each record is held whole. The encoder's options must be keyed.
    Records(&'a mut EachRecord<'a>),
}

/// Frames records. For each, call `start`, write the key if [`is_keyed`](Self::is_keyed), call
/// `end_key`, write the value, and call `end`. A key or a value that is not written is null.
pub struct RecordWriter<'a, 'writer> {
    pub out: &'a mut Output<'writer>,
    framing: Framing<'a>,
    /// The output's position before the key, and before the value.
    starts: [usize; 2],
}

enum Framing<'a> {
    Lines,
    KeyedLines,
    Records(&'a mut EachRecord<'a>),
}

impl<'a, 'writer> RecordWriter<'a, 'writer> {
    pub fn lines(out: &'a mut Output<'writer>, is_keyed: bool) -> Self {
        let framing = if is_keyed {
            Framing::KeyedLines
        } else {
            Framing::Lines
        };
        Self {
            out,
            framing,
            starts: [0; 2],
        }
    }

    /// `buffer` must be a growing output.
    pub fn records(buffer: &'a mut Output<'writer>, each: &'a mut EachRecord<'a>) -> Self {
        buffer.clear();
        Self {
            out: buffer,
            framing: Framing::Records(each),
            starts: [0; 2],
        }
    }

    #[inline(always)]
    pub fn is_keyed(&self) -> bool {
        !matches!(self.framing, Framing::Lines)
    }

    #[inline]
    pub fn start(&mut self, topic: &Snippet) {
        match self.framing {
            Framing::Lines => return,
            Framing::KeyedLines => {
                self.out.fixed(b"{\"topic\":\"");
                self.out.snippet(topic);
                self.out.fixed(b"\",\"key\":");
            }
            Framing::Records(_) => self.out.snippet(topic),
        }
        self.starts[0] = self.out.position();
    }

    #[inline]
    pub fn end_key(&mut self) {
        if let Framing::KeyedLines = self.framing {
            self.null_if_empty(self.starts[0]);
            self.out.fixed(b",\"value\":");
        }
        self.starts[1] = self.out.position();
    }

    #[inline]
    pub fn end(&mut self) -> Result {
        match &mut self.framing {
            Framing::Lines => {}
            Framing::KeyedLines => {
                self.null_if_empty(self.starts[1]);
                self.out.byte(b'}');
            }
            Framing::Records(each) => {
                let (head, value) = self.out.buffered().split_at(self.starts[1]);
                let (topic, key) = head.split_at(self.starts[0]);
                let [key, value] = [key, value].map(|json| (!json.is_empty()).then_some(json));
                let topic = str::from_utf8(topic).expect("a topic's name is ASCII");
                each(Record { topic, key, value })?;
                self.out.clear();
                return Ok(());
            }
        }
        self.out.end_line()
    }

    fn null_if_empty(&mut self, start: usize) {
        if self.out.position() == start {
            self.out.null();
        }
    }
}

pub fn topic(name: &str) -> Snippet {
    Snippet::new(|out| out.bytes(topic_name(name).as_bytes()))
}
