//! Reports what capture has to tell.

use binspool_capture::notice::{Level, Notice};
use binspool_io::report::line;

pub fn report(notice: &Notice) {
    match notice.level() {
        Level::Debug => {}
        Level::Info => line("info", notice),
        Level::Warning => line("warning", notice),
    }
}
