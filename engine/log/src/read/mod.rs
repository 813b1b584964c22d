//! Reads committed transactions from the log as typed changes. It knows no output format.

mod batch;
mod decoders;
mod eager;
mod entry;
mod left_out;
mod long_row;
mod preview;
mod reader;
mod replay_state;
mod seek;

pub use self::batch::RowBatch;
pub use self::eager::{Delivery, Eager, EagerStep};
pub use self::entry::Entry;
pub use self::reader::{ReadOptions, ReadStep, Reader};
pub use self::replay_state::ReplayState;
pub use self::seek::SeekFailure;
