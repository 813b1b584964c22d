//! What the records of one transaction share.

use std::sync::Arc;

use binspool_types::change::Transaction;
use binspool_types::gtid::Gtid;
use binspool_types::print::{Escape, Output, Snippet};
use binspool_types::value::Result;
use serde::Serializer;

use crate::connect::Preambles;
use crate::options::EncoderOptions;
use crate::record::{RecordWriter, topic};

pub struct ChangeContext {
    pub options: EncoderOptions,
    /// The source's name, as a JSON string.
    pub name: Snippet,
    /// The topic of the records that belong to no table.
    topic: Snippet,
    pub transaction: Transaction,
    /// A JSON string, or empty.
    pub gtid: Vec<u8>,
    /// A JSON string.
    pub file: Vec<u8>,
    /// The fields of `source` from `server_id` to the name of `pos`.
    pub origin: Vec<u8>,
    /// The preambles of the changes that are being written.
    pub preambles: Arc<Preambles>,
}

impl ChangeContext {
    pub fn new(options: EncoderOptions, escape: Escape) -> Self {
        let mut context = Self {
            name: Snippet::new(|out| out.string(&options.name, escape)),
            topic: topic(&options.name),
            options,
            transaction: Transaction::default(),
            gtid: Vec::new(),
            file: b"\"\"".to_vec(),
            origin: Vec::new(),
            preambles: Arc::default(),
        };
        context.begin(&Transaction::default());
        context
    }

    pub fn begin(&mut self, transaction: &Transaction) {
        let mut file = std::mem::take(&mut self.transaction.file);
        if file != transaction.file {
            file.clone_from(&transaction.file);
            set_string(&mut self.file, &file);
        }
        self.set_gtid(transaction.gtid.as_ref());
        self.transaction = Transaction {
            file,
            gtid: transaction.gtid.clone(),
            ..*transaction
        };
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
        if let (Some(Gtid::MySql { source, number }), Some(Gtid::MySql { source: known, .. })) =
            (gtid, &self.transaction.gtid)
            && source.cmp(known).is_eq()
            && let Some(colon) = self.gtid.iter().rposition(|&byte| byte == b':')
        {
            self.gtid.truncate(colon + 1);
            self.gtid
                .extend_from_slice(itoa::Buffer::new().format(*number).as_bytes());
            return self.gtid.push(b'"');
        }
        match gtid {
            Some(gtid) => set_string(&mut self.gtid, gtid),
            None => self.gtid.clear(),
        }
    }

    /// Writes a record that has no key and belongs to no table.
    pub fn notice(&self, records: &mut RecordWriter, value: impl FnOnce(&mut Output)) -> Result {
        self.keyed_notice(records, |_| {}, value)
    }

    pub fn keyed_notice(
        &self,
        records: &mut RecordWriter,
        key: impl FnOnce(&mut Output),
        value: impl FnOnce(&mut Output),
    ) -> Result {
        records.start(&self.topic);
        if records.is_keyed() {
            Preambles::enclose(&self.preambles.key, records.out, key);
        }
        records.end_key();
        Preambles::enclose(&self.preambles.value, records.out, value);
        records.end()
    }
}

fn set_string(json: &mut Vec<u8>, text: &impl std::fmt::Display) {
    json.clear();
    let written = serde_json::Serializer::new(json).collect_str(text);
    written.expect("a vector takes any text");
}
