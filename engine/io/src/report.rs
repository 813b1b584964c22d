//! Standard error: notices, the one message of a failure, and the progress line below them.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use binspool_types::error::Error;
use serde::Serialize;

use crate::password::mask_password;

const ERASE_LINE: &str = "\r\x1b[K";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Plain,
    Json,
}

impl FromStr for LogFormat {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word.trim().to_ascii_lowercase().as_str() {
            "plain" => Ok(Self::Plain),
            "json" => Ok(Self::Json),
            _ => Err("expected plain or json"),
        }
    }
}

struct Terminal {
    format: LogFormat,
    /// What stands on the terminal's last line.
    progress: String,
}

fn terminal() -> MutexGuard<'static, Terminal> {
    static TERMINAL: Mutex<Terminal> = Mutex::new(Terminal {
        format: LogFormat::Plain,
        progress: String::new(),
    });
    TERMINAL.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Serialize)]
struct JsonLine<'a> {
    time: String,
    level: &'a str,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit: Option<u8>,
}

pub fn set_format(format: LogFormat) {
    terminal().format = format;
}

pub fn line(level: &str, text: &dyn Display) {
    log(level, &text.to_string(), None);
}

/// The last line of a command that fails.
pub fn failure(error: &Error) {
    log("error", &error.to_string(), Some(error.severity as u8));
}

fn log(level: &str, message: &str, exit: Option<u8>) {
    // Any message may quote an argument, and a URL given to the wrong option may hold a password.
    let words = message.split(' ').map(|word| {
        if word.contains("://") {
            mask_password(word)
        } else {
            word.to_owned()
        }
    });
    let message = &words.collect::<Vec<_>>().join(" ");
    let Terminal { format, progress } = &*terminal();
    let line = match format {
        LogFormat::Plain => format!("{level}: {}", printable(message)),
        LogFormat::Json => serde_json::to_string(&JsonLine {
            time: humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH))
                .to_string(),
            level,
            message,
            exit,
        })
        .expect("text and numbers are always JSON"),
    };
    let erase = if progress.is_empty() { "" } else { ERASE_LINE };
    write(&format!("{erase}{line}\n{progress}"));
}

/// Names and messages come from the server, and must neither start a line nor command a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_debug());
        } else {
            shown.push(character);
        }
    }
    shown
}

pub fn can_show_progress() -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    io::stderr().is_terminal() && !is_dumb && terminal().format == LogFormat::Plain
}

/// Replaces the progress line. An empty text removes it.
pub fn progress(text: &str) {
    let columns = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
    // A line that wraps cannot be erased.
    let room = usize::from(columns).checked_sub(1).unwrap_or(79);
    let text: String = printable(text).chars().take(room).collect();
    let mut terminal = terminal();
    if terminal.progress != text {
        write(&format!("{ERASE_LINE}{text}"));
        terminal.progress = text;
    }
}

/// One write, so that lines do not mix. A closed standard error must not end the capture.
fn write(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
