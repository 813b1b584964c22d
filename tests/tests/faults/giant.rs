//! A capture is interrupted deep inside one transaction.

use std::io::BufRead;
use std::time::{Duration, Instant};

use binspool_tests::{Capture, Process, announce, sized, skip};
use serde::Deserialize;

use crate::ledger::{self, MIB, Watched};
use crate::proxy::Proxy;
use crate::support::{assert_says, mib};

#[test]
fn sigterm_inside_a_transaction_stops_cleanly_and_keeps_what_came() {
    let size = sized(16, 300) * MIB;
    for server in ledger::shared_servers() {
        let proxy = Proxy::to(&server);
        let capture = Capture::from_source(&proxy.url(), &[]);
        let run = Watched::run(&capture);
        proxy.hold_after(size / 2, &run.process, || ledger::write(&server, size));
        // The signal comes while the transaction is being sent, and the proxy holds back its end.
        proxy.hold_after(size / 4, &run.process, || ());
        let start = Instant::now();
        let (printed, _) = run.stop();
        let capturing = start.elapsed();
        assert_eq!(printed, []);
        proxy.reset();

        // Nothing reads its output, so the sink is stuck inside the transaction.
        let mut run = capture.start(&["--sink", "stdout"]);
        assert_says(&run.stderr(), "inside a transaction");
        Watched::new(capture.spawn("read", &["--follow"])).assert_ends_exact(&server, &capture);
        let unread = run.stdout();
        let start = Instant::now();
        run.terminate().success();
        let delivering = start.elapsed();
        drop(unread);
        Watched::run(&capture).assert_ends_exact(&server, &capture);

        announce(&format!(
            "{}: SIGTERM took {capturing:.2?} while capturing, and {delivering:.2?} with a stuck sink",
            server.version()
        ));
        assert!(capturing.max(delivering) < sized(Duration::MAX, Duration::from_secs(5)));
    }
}

#[test]
fn a_transaction_over_4_gib_arrives_once_although_interrupted_past_that_mark() {
    const MARK: u64 = 1 << 32;
    const CELL: u64 = 2 * MIB;
    /// Each logs the cell twice, and costs InnoDB next to nothing.
    const UPDATES: u64 = MARK / (2 * CELL) + 50;
    if sized(true, false) {
        return skip("it needs TESTBED_FULL=1, and 14 GB of disk");
    }
    for server in ledger::shared_servers() {
        ledger::write_rows(&server, 1, CELL);
        let proxy = Proxy::to(&server);
        let capture = Capture::from_source(&(proxy.url() + "?ssl-mode=disabled"), &[]);
        let run = capture.start(&[]);
        let file = server.binlog_path(&server.position().file);
        proxy.hold_after(MARK + 32 * MIB, &run, || {
            let mut sql = server.session();
            sql.execute("BEGIN");
            for _ in 0..UPDATES {
                sql.execute("UPDATE d.t SET batch = batch + 1");
            }
            sql.execute("COMMIT; UPDATE d.t SET batch = batch + 1");
        });
        let logged = file.metadata().unwrap().len();
        assert!(logged > MARK + 192 * MIB);

        // First the link fails, then the process.
        proxy.reset_and_hold_after(80 * MIB, &run);
        run.wait_for_stderr("inside a transaction");
        run.kill();
        proxy.reset();
        let mut command = capture.command("run", &["--until", "end"]);
        let finished = Process::spawn(&mut command).measured().finish().success();
        assert_says(&finished.stderr, "inside a transaction");

        let mut read = capture.spawn("read", &[]);
        let pad = server.session().value("SELECT pad FROM d.t");
        let places = update_places(read.stdout(), &pad);
        read.finish().success();
        let (giant, next) = (places[0].0, places[places.len() - 1].0);
        let expected = (0..UPDATES).map(|index| (giant, index, index + 1 == UPDATES));
        assert!(giant < next && expected.chain([(next, 0, true)]).eq(places));
        announce(&format!(
            "{}: {logged} bytes arrived once, with {:.3} times as many sent, into a log of {} bytes; peak memory {:.1} MiB",
            server.version(),
            proxy.forwarded() as f64 / logged as f64,
            capture.size(),
            mib(finished.usage().peak_rss)
        ));
        server.reset_binlog();
    }
}

/// Checks that the updates count `batch` up from 1, and returns each one's `txn`, `index` and `last`.
fn update_places(output: impl BufRead, pad: &str) -> Vec<(u64, u64, bool)> {
    #[derive(Deserialize)]
    struct Update {
        before: Row,
        after: Row,
        txn: u64,
        index: u64,
        last: bool,
    }
    #[derive(Deserialize)]
    struct Row {
        batch: u64,
        pad: String,
    }
    let check = |(line, batch): (std::io::Result<String>, u64)| {
        let update: Update = serde_json::from_str(&line.unwrap()).unwrap();
        assert_eq!(
            (update.before.batch, update.after.batch),
            (batch, batch + 1)
        );
        assert!(
            update.before.pad == pad && update.after.pad == pad,
            "the cell in update {batch}"
        );
        (update.txn, update.index, update.last)
    };
    output.lines().zip(1..).map(check).collect()
}
