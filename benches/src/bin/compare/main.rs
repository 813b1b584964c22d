//! binspool beside its peers, on one server in one run. Prints Markdown tables, and draws the
//! charts in `docs`. The arguments pick among `speed`, `delay`, `memory` and `growth`.

mod chart;
mod delay;
mod growth;
mod memory;
mod socket;
mod speed;
mod tables;

use std::env;
use std::process::{Command, Stdio};

use binspool_benches::debezium::Debezium;
use binspool_benches::{settle_disk, start_server};
use binspool_tests::{Capture, Finished, Process, Server};

type Part = fn(&Debezium);

const TO_JSON: [&str; 6] = ["--until", "end", "--sink", "stdout", "--format", "debezium"];

const PARTS: [(&str, Part); 4] = [
    ("speed", speed::compare),
    ("delay", delay::compare),
    ("memory", memory::compare),
    ("growth", growth::compare),
];

fn main() {
    let wanted: Vec<_> = env::args().skip(1).collect();
    for name in &wanted {
        assert!(
            PARTS.iter().any(|(known, _)| known == name),
            "{name} is none of speed, delay, memory and growth"
        );
    }
    let server = start_server();
    let debezium = Debezium::install(&server);
    socket::create_account(&server);
    for (name, part) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            part(&debezium);
            println!();
        }
    }
}

fn finish(mut command: Command) -> Finished {
    let process = Process::spawn(command.stdout(Stdio::null()));
    process.measured().finish().success()
}

/// Without TLS, as the peers connect.
fn plain_url(server: &Server) -> String {
    format!("{}?ssl-mode=disabled", server.url())
}

fn plain_capture(server: &Server) -> Capture {
    Capture::from_source(&plain_url(server), &[])
}
