//! What the records of one transaction share.

use binspool_types::change::Transaction;
use binspool_types::gtid::{Gtid, Source};
use binspool_types::value::Result;
use serde::Serializer;

use super::options::Options;
use super::output::{Output, Snippet};
use super::{dialect, plan};

pub struct Context {
    pub options: Options,
    /// The source's name, as a JSON string.
    pub name: Snippet,
    /// A keyed record that belongs to no table, up to its key.
    topic: Snippet,
    pub txn: u64,
    pub xid: Option<u64>,
    pub timestamp: u32,
    pub begin_position: u64,
    pub commit_position: u64,
    /// A JSON string, or empty.
    pub gtid: Vec<u8>,
    /// Whose MySQL GTID that is.
    gtid_source: Option<Source>,
    /// A JSON string.
    pub file: Vec<u8>,
    unescaped_file: String,
    /// The fields of `source` from `server_id` to the name of `pos`.
    pub origin: Vec<u8>,
}

impl Context {
    pub fn new(options: Options) -> Self {
        let mut context = Self {
            name: Snippet::new(|out| out.string(&options.name, dialect::escape(options.format))),
            topic: plan::topic(&options.name),
            options,
            txn: 0,
            xid: None,
            timestamp: 0,
            begin_position: 0,
            commit_position: 0,
            gtid: Vec::new(),
            gtid_source: None,
            file: b"\"\"".to_vec(),
            unescaped_file: String::new(),
            origin: Vec::new(),
        };
        context.begin(&Transaction::default());
        context
    }

    pub fn begin(&mut self, transaction: &Transaction) {
        self.txn = transaction.txn;
        self.xid = transaction.xid;
        self.timestamp = transaction.timestamp;
        self.begin_position = transaction.begin_position;
        self.commit_position = transaction.commit_position;
        if self.unescaped_file != transaction.file {
            self.unescaped_file.clone_from(&transaction.file);
            set_string(&mut self.file, &transaction.file);
        }
        self.set_gtid(transaction.gtid.as_ref());
        self.origin.clear();
        for part in [
            &b"\"server_id\":"[..],
            itoa::Buffer::new().format(transaction.server_id).as_bytes(),
            b",\"gtid\":",
            if self.gtid.is_empty() {
                b"null"
            } else {
                &self.gtid
            },
            b",\"file\":",
            &self.file,
            b",\"pos\":",
        ] {
            self.origin.extend_from_slice(part);
        }
    }

    /// From one transaction to the next, mostly the number alone changes.
    fn set_gtid(&mut self, gtid: Option<&Gtid>) {
        if let (Some(Gtid::MySql { source, number }), Some(known)) = (gtid, &self.gtid_source)
            && source.cmp(known).is_eq()
            && let Some(colon) = self.gtid.iter().rposition(|&byte| byte == b':')
        {
            self.gtid.truncate(colon + 1);
            self.gtid
                .extend_from_slice(itoa::Buffer::new().format(*number).as_bytes());
            return self.gtid.push(b'"');
        }
        self.gtid_source = match gtid {
            Some(Gtid::MySql { source, .. }) => Some(source.clone()),
            _ => None,
        };
        match gtid {
            Some(gtid) => set_string(&mut self.gtid, gtid),
            None => self.gtid.clear(),
        }
    }

    /// Writes a line that belongs to no table's topic.
    pub fn notice(
        &self,
        out: &mut Output,
        key: impl FnOnce(&mut Output),
        value: impl FnOnce(&mut Output),
    ) -> Result {
        if self.options.keyed {
            out.snippet(&self.topic);
            key(out);
            out.fixed(b",\"value\":");
        }
        value(out);
        out.prefix(b"}", usize::from(self.options.keyed));
        out.end_line()
    }
}

fn set_string(json: &mut Vec<u8>, text: &impl std::fmt::Display) {
    json.clear();
    let written = serde_json::Serializer::new(json).collect_str(text);
    written.expect("a vector takes any text");
}
