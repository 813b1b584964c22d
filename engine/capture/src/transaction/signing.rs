//! The open transaction's signature, which tells it from another one with the same GTID.

use binspool_mysql::binlog::RowsSigner;
use binspool_mysql::signature::Signature;

#[derive(Default)]
pub(super) struct Signing {
    /// Only a transaction with a GTID is signed.
    has_gtid: bool,
    signature: Option<Signature>,
    /// Set while the current rows event is being signed.
    signer: Option<RowsSigner>,
    /// Another server may have cut the rows from here on into other events.
    is_past_start: bool,
}

impl Signing {
    pub fn new(has_gtid: bool) -> Self {
        Self {
            has_gtid,
            ..Self::default()
        }
    }

    /// Goes on in mid-transaction: after a restart, or after a rollback, whose rows a replica need not log.
    pub fn resume(&mut self, signature: Option<Signature>) {
        (self.signature, self.signer, self.is_past_start) = (signature, None, true);
    }

    /// Keeps the current signature, if there is one: events after a savepoint may be rolled back.
    pub fn fix(&mut self) {
        self.is_past_start |= self.signature.is_some();
    }

    pub fn signature(&self) -> Option<Signature> {
        self.signature
    }

    /// Signs the first rows event. A later one replaces it only if it adds row values that the signature lacks.
    #[inline]
    pub fn start_event(&mut self, has_values: bool, signer: impl FnOnce(bool) -> RowsSigner) {
        let has_values = has_values && !self.is_past_start;
        let is_better = self
            .signature
            .is_none_or(|earlier| earlier.is_of_statement() || has_values && earlier.row == 0);
        self.signer = (is_better && self.has_gtid).then(|| signer(has_values));
    }

    #[inline]
    pub fn push(&mut self, rows: &[u8]) {
        if let Some(signer) = &mut self.signer {
            signer.push(rows);
        }
    }

    pub fn end_event(&mut self) {
        self.signature = self
            .signer
            .take()
            .map(|signer| signer.signature())
            .or(self.signature);
    }

    pub fn drop_event(&mut self) {
        self.signer = None;
    }

    /// For a transaction that has no rows so far.
    pub fn sign_statement(&mut self, time: u32) {
        self.signature = self.has_gtid.then(|| Signature::of_statement(time));
    }
}
