//! Named sinks and their rules.

mod conditions;
mod copies;
mod masks;
mod refusals;
mod shards;

use std::fs;

use binspool_tests::{Capture, Finished, Process};

const KEY: &str = "sesame key";

/// A data directory with a config file beside it.
pub struct Configured(pub Capture);

impl Configured {
    /// `sections` follow the line that names the mask key.
    pub fn write(&self, sections: &str) -> &Self {
        let key = self.0.scratch().join("key");
        fs::write(&key, format!("{KEY} \r\n\r\n")).unwrap();
        fs::write(self.path(), format!("mask-key-file = {key:?}\n{sections}")).unwrap();
        self
    }

    fn path(&self) -> String {
        self.0.scratch().join("binspool.toml").display().to_string()
    }

    fn start(&self) -> Process {
        self.0.start(&["--config", &self.path()])
    }

    #[track_caller]
    pub fn run(&self) -> Finished {
        self.0.run_to_end(&["--config", &self.path()])
    }

    #[track_caller]
    pub fn diff(&self, arguments: &[&str]) -> Finished {
        self.0
            .diff(&[&["--config", &self.path()], arguments].concat())
    }
}

/// A sink's section. Each rule is its keys, one to a line.
pub fn section(name: &str, url: &str, rules: &[impl AsRef<str>]) -> String {
    let rules = rules
        .iter()
        .map(|it| format!("[[sinks.{name}.tables]]\n{}\n", it.as_ref()));
    format!(
        "[sinks.{name}]\nurl = {url:?}\n{}",
        rules.collect::<String>()
    )
}

/// The `hash` mask as the server computes it.
pub fn hmac(expression: &str) -> String {
    let padded = |pad: u8| {
        String::from_iter(
            KEY.bytes()
                .chain([0; 64])
                .take(64)
                .map(|it| format!("{:02x}", it ^ pad)),
        )
    };
    format!(
        "SHA2(CONCAT(X'{}', UNHEX(SHA2(CONCAT(X'{}', CAST(CONVERT({expression} USING utf8mb4) AS BINARY)), 256))), 256)",
        padded(0x5c),
        padded(0x36)
    )
}
