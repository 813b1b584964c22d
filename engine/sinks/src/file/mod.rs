//! The `file:` sink: numbered files of lines, and a checkpoint that says where they end.

mod client;
mod session;
mod sink;

use std::path::PathBuf;
use std::time::Duration;

use binspool_delivery::Sink;
use binspool_formats::EncoderOptions;
use binspool_io::units;
use binspool_io::url::Parameters;
use binspool_types::error::Error;
use percent_encoding::percent_decode_str;

pub(crate) use self::client::LocalDirectory;
pub use self::session::Rotation;
pub use self::sink::{FileSink, FileTransport};
use crate::spec::{Connector, RunOptions, SinkSpec};

const DEFAULT_ROTATION: Rotation = Rotation {
    bytes: 256 << 20,
    time: Duration::from_secs(3600),
};

struct FileConnector {
    directory: LocalDirectory,
    rotation: Rotation,
    format: EncoderOptions,
}

/// Reads `:DIR?PARAMETERS`, which follows the scheme `kind`.
pub(crate) fn directory_of(kind: &str, rest: &str) -> Result<(PathBuf, Parameters), Error> {
    let (path, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    let parameters = Parameters::of_sink(kind, parameters);
    let path = path.strip_prefix(':').unwrap_or(path);
    let path = percent_decode_str(path.strip_prefix("//").unwrap_or(path)).decode_utf8();
    // The path is made absolute, so that the cursor is the same from any working directory.
    let path = path.ok().and_then(|path| std::path::absolute(&*path).ok());
    let path: PathBuf = path
        .ok_or_else(|| {
            parameters.invalid("names no directory", &format!("Write it as {kind}:DIR"))
        })?
        .components()
        .collect();
    Ok((path, parameters))
}

/// Reads what follows `file`.
pub fn parse(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    let (path, mut parameters) = directory_of("file", rest)?;
    let bytes = parameters.take("rotate-bytes", units::parse_size)?;
    let time = parameters.take("rotate-time", units::parse_time)?;
    let rotation = Rotation {
        bytes: bytes.unwrap_or(DEFAULT_ROTATION.bytes),
        time: time.unwrap_or(DEFAULT_ROTATION.time),
    };
    let mode = parameters.take("mode", parse_mode)?;
    let (name, format) = (
        format!("file:{}", path.display()),
        run.format_for(&mut parameters)?,
    );
    let connector = FileConnector {
        directory: LocalDirectory { path, mode },
        rotation,
        format: format.clone(),
    };
    SinkSpec::feed(name, &format, run, parameters, connector)
}

fn parse_mode(text: &str) -> Result<u32, &'static str> {
    let mode = u32::from_str_radix(text, 8)
        .ok()
        .filter(|mode| mode & !0o177 == 0o600);
    mode.map(|mode| mode & 0o666).ok_or("expected the files' permissions in octal, such as 640, with which their owner may read and write")
}

impl Connector for FileConnector {
    fn sink(&self, _: &str) -> Box<dyn Sink> {
        Box::new(FileSink {
            transport: Box::new(self.directory.clone()),
            rotation: self.rotation,
            format: self.format.clone(),
        })
    }

    fn check(&self) -> Result<(), Error> {
        self.directory.check()
    }
}
