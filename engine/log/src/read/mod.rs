//! Reads committed transactions from the log as typed changes. It knows no output format.

mod batch;
mod decoders;
mod eager;
mod entry;
mod group_reader;
mod history;
mod left_out;
mod long_row;
mod options;
mod preview;
mod reader;
mod records;
mod replay_state;
mod seek;
mod stage;

pub use self::batch::RowBatch;
pub use self::eager::{Delivery, Eager, EagerStep};
pub use self::entry::Entry;
pub use self::group_reader::GroupReader;
pub use self::history::{History, Listed};
pub use self::options::ReadOptions;
pub use self::reader::{ReadStep, Reader};
pub use self::replay_state::ReplayState;
pub use self::seek::{SeekFailure, first_txn, txns_within};
pub use self::stage::{EachRun, NewStage, Stage};
