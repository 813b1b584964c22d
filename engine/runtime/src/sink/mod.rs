//! The threads that drive sinks beside capture, each at its own pace.

mod board;
mod lease;
mod print;
mod resume;
mod threads;
mod worker;

pub use self::board::WishBoard;
pub use self::lease::LeaseOptions;
pub use self::print::{PrintJob, Printed};
pub use self::resume::{has_begun, resume, warn_of_idle_cursors};
pub use self::threads::SinkThreads;
