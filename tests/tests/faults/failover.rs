//! A primary dies, and its replica takes over.

use binspool_tests::{Capture, Server, Version};

use crate::ledger::{self, KIB, MIB, Watched};
use crate::proxy::Proxy;
use crate::support::{assert_says, on_all_at_once};

struct Pair {
    primary: Server,
    replica: Server,
}

impl Pair {
    fn start(version: Version) -> Self {
        Self::with_replica_updates(version, "ON")
    }

    fn with_replica_updates(version: Version, setting: &str) -> Self {
        let relays = &version.log_replica_updates(setting);
        let pair = Self {
            primary: ledger::own_server(version, &[relays]),
            replica: Server::start(version, &[relays, "--server-id=2"]),
        };
        // Positions in the two binlogs must not agree by chance.
        pair.replica.execute("FLUSH BINARY LOGS");
        pair.replicate();
        pair
    }

    fn replicate(&self) {
        self.replica.replicate_from(&self.primary);
    }

    fn wait_for_replica(&self) {
        self.replica.wait_to_equal(&self.primary);
    }

    /// Swaps the roles.
    fn promote(&mut self) {
        self.replica
            .control_replication("STOP SLAVE; RESET SLAVE ALL; SET GLOBAL read_only = OFF");
        std::mem::swap(&mut self.primary, &mut self.replica);
    }
}

#[test]
fn a_host_list_leads_to_the_promoted_replica_and_back() {
    for mut pair in Version::selected().into_iter().map(Pair::start) {
        let proxy = Proxy::to(&pair.replica);
        let capture =
            Capture::from_source(&format!("{},{}", pair.primary.url(), proxy.address()), &[]);
        let run = Watched::run(&capture);
        ledger::write(&pair.primary, 3 * KIB);
        // The two halves of this transaction come from different servers.
        let mut sql = pair.primary.session();
        // A restarted 5.7 does not replicate the commit of what it had prepared itself.
        let version = pair.primary.version();
        let has_xa = version.logs_xa_prepare() && version != Version::Mysql57;
        if has_xa {
            let insert = ledger::next_insert(&mut sql, 2, KIB);
            sql.execute(&format!(
                "XA START 'x'; {insert}; XA END 'x'; XA PREPARE 'x'"
            ));
        }
        run.wait_for_all_of(&pair.primary);
        pair.wait_for_replica();
        pair.primary.kill();
        pair.promote();
        if has_xa {
            pair.primary.execute("XA COMMIT 'x'");
        }
        pair.primary.execute("ALTER TABLE d.t COMMENT 'promoted'");
        ledger::write(&pair.primary, 2 * KIB);
        run.wait_for_all_of(&pair.primary);

        pair.replica.restart();
        pair.replicate();
        proxy.hold_after(MIB, &run.process, || ledger::write(&pair.primary, 2 * MIB));
        pair.wait_for_replica();
        pair.primary.kill();
        proxy.reset();
        pair.promote();
        ledger::write(&pair.primary, KIB);
        let stderr = run.assert_ends_exact(&pair.primary, &capture);
        assert_says(&stderr, "left out an unfinished transaction");
    }
}

#[test]
fn one_address_moves_inside_a_transaction_and_then_to_a_replica_that_is_behind() {
    for mut pair in Version::selected().into_iter().map(Pair::start) {
        let proxy = Proxy::to(&pair.primary);
        let capture = Capture::from_source(&proxy.url(), &[]);
        let run = Watched::run(&capture);
        ledger::write(&pair.primary, KIB);
        proxy.hold_after(MIB, &run.process, || ledger::write(&pair.primary, 2 * MIB));
        pair.wait_for_replica();
        pair.primary.kill();
        pair.promote();
        proxy.move_to(&pair.primary);
        proxy.reset();
        ledger::write(&pair.primary, KIB);
        run.wait_for_all_of(&pair.primary);
        assert_says(&run.process.stderr(), "left out an unfinished transaction");

        pair.replica.restart();
        pair.replicate();
        pair.replica.control_replication("STOP SLAVE");
        ledger::write(&pair.primary, 2 * KIB);
        run.wait_for_all_of(&pair.primary);
        proxy.move_to(&pair.replica);
        proxy.reset();
        run.process.wait_for_stderr("behind");
        ledger::write(&pair.primary, 3 * KIB);
        pair.replica.control_replication("START SLAVE");
        run.assert_ends_exact(&pair.primary, &capture);
    }
}

#[test]
fn a_replica_is_waited_for_until_it_is_promoted_without_a_captured_transaction() {
    for mut pair in Version::selected().into_iter().map(Pair::start) {
        let source = format!("{},127.0.0.1:{}", pair.primary.url(), pair.replica.port());
        let capture = Capture::from_source(&source, &[]);
        let run = Watched::run(&capture);
        pair.replica.control_replication("STOP SLAVE");
        ledger::write(&pair.primary, 2 * KIB);
        run.wait_for_all_of(&pair.primary);
        let captured = ledger::read(&capture, &[]);
        pair.primary.kill();
        run.process.wait_for_stderr("behind");
        // A run that starts now, with its first host dead, waits too.
        run.stop();
        let run = capture.spawn("run", &[]);
        run.wait_for_stderr("behind");

        pair.promote();
        ledger::write(&pair.primary, KIB);
        run.finish().failure(3, &["diverged", "--source"]);
        // On MariaDB its sequence numbers now pass the log's.
        ledger::write(&pair.primary, KIB);
        capture
            .run_to_end(&[])
            .failure(3, &["diverged", "--source"]);
        assert_eq!(ledger::read(&capture, &[]), captured);
    }
}

#[test]
fn a_binlog_that_omits_what_was_replicated_stops_capture() {
    for version in Version::selected() {
        let mut pair = Pair::with_replica_updates(version, "OFF");
        let on_replica = Capture::new(&pair.replica, &[]).run_to_end(&[]);
        on_replica.failure(2, &["log_slave_updates"]);

        // The primary hands over, replicates a row, and takes over again.
        let capture = Capture::begin(&pair.primary, &[]);
        for _ in 0..2 {
            pair.promote();
            pair.replicate();
            ledger::write(&pair.primary, KIB);
            pair.wait_for_replica();
        }
        capture.run_to_end(&[]).failure(3, &["log_slave_updates"]);
        assert_eq!(ledger::read(&capture, &[]), []);
    }
}

#[test]
fn a_switchover_under_a_live_dump_loses_nothing() {
    // With OFF, the old primary goes on sending heartbeats, and none of what it replicates.
    for setting in ["ON", "OFF"] {
        on_all_at_once(|version| {
            let mut pair = Pair {
                primary: ledger::own_server(version, &[&version.log_replica_updates(setting)]),
                replica: Server::start(
                    version,
                    &[&version.log_replica_updates("ON"), "--server-id=2"],
                ),
            };
            pair.replicate();
            let source = format!("{},127.0.0.1:{}", pair.primary.url(), pair.replica.port());
            let capture = Capture::from_source(&source, &[]);
            let run = Watched::run(&capture);
            ledger::write(&pair.primary, 2 * KIB);
            pair.wait_for_replica();
            pair.promote();
            pair.replicate();
            ledger::write(&pair.primary, 3 * KIB);
            run.assert_ends_exact(&pair.primary, &capture);
        });
    }
}
