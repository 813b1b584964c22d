//! The threads that drive sinks beside capture, each at its own pace.

mod print;
mod resume;
mod threads;
mod worker;

pub use self::print::{PrintJob, Printed, Printer};
pub use self::resume::resume;
pub use self::threads::SinkThreads;
