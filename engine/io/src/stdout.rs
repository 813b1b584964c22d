//! Standard output.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use binspool_types::error::{ChangeError, Error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How many bytes this process has written to standard output.
static WRITTEN: AtomicU64 = AtomicU64::new(0);

/// Standard output without the standard library's line buffer.
pub struct Stdout(File);

pub fn raw_stdout() -> Result<Stdout, Error> {
    let descriptor = io::stdout().as_fd().try_clone_to_owned();
    descriptor
        .map(|it| Stdout(it.into()))
        .map_err(|error| unwritable(&error))
}

impl Stdout {
    pub fn written(&self) -> u64 {
        WRITTEN.load(Ordering::Acquire)
    }

    /// How many of the written bytes have left the pipe, or all if it is no pipe. No write may be under way.
    pub fn taken(&self) -> io::Result<u64> {
        let is_pipe = self.0.metadata()?.file_type().is_fifo();
        let unread = if is_pipe {
            rustix::io::ioctl_fionread(&self.0)?
        } else {
            0
        };
        Ok(self.written().saturating_sub(unread))
    }

    /// Waits this long for the pipe's reader to leave, and says whether it has.
    pub fn is_closed_within(&self, time: Duration) -> bool {
        let timeout = Timespec::try_from(time).unwrap_or_default();
        poll(
            &mut [PollFd::new(&self.0, PollFlags::empty())],
            Some(&timeout),
        )
        .is_ok_and(|ready| ready > 0)
    }

    /// If it is a file, a cursor must not outlive the lines before it in a power loss.
    pub fn sync(&self) -> io::Result<()> {
        if self.0.metadata()?.is_file() {
            self.0.sync_data()
        } else {
            Ok(())
        }
    }
}

impl Write for &Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = loop {
            match (&self.0).write(bytes) {
                // Any process that shares the pipe can make it non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?;
                }
                result => break result?,
            }
        };
        WRITTEN.fetch_add(count as u64, Ordering::AcqRel);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn unwritable(error: &io::Error) -> Error {
    Error::transient(
        format!("cannot write the output: {error}"),
        "Check where it goes, and that there is space",
    )
}

/// For a command's few lines of data. A closed pipe ends it quietly.
pub fn print_text(text: &str) -> Result<(), Error> {
    match raw_stdout()?.write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(unwritable(&error)),
        _ => Ok(()),
    }
}

/// The same for any amount. What was written before a failure is printed.
pub fn print(write: impl FnOnce(&mut dyn Write) -> Result<(), ChangeError>) -> Result<(), Error> {
    const WRITE_SIZE: usize = 64 << 10;
    let mut out = BufWriter::with_capacity(WRITE_SIZE, raw_stdout()?);
    match write(&mut out).and(out.flush().map_err(ChangeError::Output)) {
        Err(ChangeError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(ChangeError::Output(error)) => {
            Err(error.downcast().unwrap_or_else(|it| unwritable(&it)))
        }
        result => result.map_err(|error| error.with_remedy("Run `binspool verify`")),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;
    use std::thread;

    use rustix::fs::{OFlags, fcntl_setfl};

    use super::*;

    #[test]
    fn a_full_non_blocking_pipe_is_waited_for() {
        let (mut reader, writer) = io::pipe().unwrap();
        fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
        let slow = thread::spawn(move || {
            thread::sleep(Duration::from_millis(50));
            let mut bytes = Vec::new();
            reader.read_to_end(&mut bytes).unwrap();
            bytes
        });
        let sent: Vec<u8> = (0..=250).cycle().take(2 << 20).collect();
        let mut out = Stdout(OwnedFd::from(writer).into());
        out.write_all(&sent).unwrap();
        drop(out);
        assert!(slow.join().unwrap() == sent, "other bytes");
    }
}
