//! The connection is reset, goes silent, or is taken by another replica.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use binspool_tests::{Capture, PASSWORD, Process, Server, USER, Version, announce, sized};

use crate::ledger::{self, KIB, MIB, Watched};
use crate::proxy::Proxy;
use crate::support::{Footprint, assert_says, find_last, mib, on_all_at_once};

#[test]
fn a_giant_transaction_arrives_although_every_connection_is_reset() {
    let (size, lifetime) = sized((12 * MIB, 2 * MIB), (300_000_000, 16 * MIB));
    for server in ledger::shared_servers() {
        let proxy = Proxy::to(&server);
        let capture = Capture::from_source(&proxy.url(), &[]);
        let run = Watched::run(&capture);
        proxy.reset_each_after(Some(lifetime));
        ledger::write(&server, size);
        let stderr = run.assert_ends_exact(&server, &capture);

        assert_says(&stderr, "inside a transaction");
        let logged: u64 = server
            .binlog_paths()
            .iter()
            .map(|path| path.metadata().unwrap().len())
            .sum();
        let resets = stderr.matches("connecting again").count() as u64;
        let ratio = proxy.forwarded() as f64 / logged as f64;
        announce(&format!(
            "{}: {logged} bytes of binlog arrived through {resets} resets, with {ratio:.3} times as many sent",
            server.version()
        ));
        assert!(resets >= size / lifetime && ratio < 1.2);
    }
}

/// Runs `disturb` on a capture from each server, with TLS and without, and tells it which. Each capture
/// must end exact. Returns what they logged.
fn with_and_without_tls(disturb: impl Fn(&Server, &Proxy, &Watched, bool)) -> Vec<String> {
    let mut logs = Vec::new();
    for server in ledger::shared_servers() {
        for parameters in ["", "?ssl-mode=disabled"] {
            server.execute("DELETE FROM d.t");
            let proxy = Proxy::to(&server);
            let capture = Capture::from_source(&(proxy.url() + parameters), &[]);
            let run = Watched::run(&capture);
            disturb(&server, &proxy, &run, parameters.is_empty());
            logs.push(run.assert_ends_exact(&server, &capture));
        }
    }
    logs
}

#[test]
fn resets_at_any_byte_lose_and_repeat_nothing() {
    with_and_without_tls(|server, proxy, run, has_tls| {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..sized(10, 200) {
            let rows = random.u64(1..40);
            proxy.hold_after(random.u64(1..rows * KIB), &run.process, || {
                ledger::write(server, rows * KIB);
            });
            // The next connection is reset during its login, its queries, or its check of the last event.
            let lifetime = random.u64(1..if has_tls { 6 * KIB } else { 2 * KIB });
            ledger::write(server, 6 * KIB);
            proxy.reset_and_hold_after(lifetime, &run.process);
            proxy.reset();
            run.wait_for_all_of(server);
        }
    });
}

#[test]
fn a_bit_flipped_on_the_way_is_fetched_again() {
    let logs = with_and_without_tls(|server, proxy, run, _| {
        proxy.hold_after(MIB + MIB / 2, &run.process, || {
            ledger::write_rows(server, 3, MIB)
        });
        proxy.corrupt();
    });
    for log in logs {
        assert_says(&log, "connecting again");
    }
}

#[test]
fn a_compressed_transaction_is_fetched_again_from_its_start() {
    for server in Version::selected_where(Version::is_mysql8)
        .into_iter()
        .map(ledger::shared_server)
    {
        let proxy = Proxy::to(&server);
        let capture = Capture::from_source(&proxy.url(), &[]);
        let run = Watched::run(&capture);
        let mut sql = server.session();
        let insert = ledger::next_insert(&mut sql, 8000, KIB);
        sql.execute("SET binlog_transaction_compression = ON");
        proxy.hold_after(100 * KIB, &run.process, || sql.execute(&insert));
        proxy.reset();
        assert_says(
            &run.assert_ends_exact(&server, &capture),
            "it is compressed",
        );
    }
}

#[test]
fn one_new_event_a_connection_is_progress_enough() {
    const ROW: u64 = 2 * MIB;
    for server in ledger::shared_servers() {
        let proxy = Proxy::to(&server);
        let capture = Capture::from_source(&proxy.url(), &[]);
        let run = Watched::run(&capture);
        proxy.reset_each_after(Some(ROW + ROW / 2));
        ledger::write_rows(&server, 5, ROW);
        run.assert_ends_exact(&server, &capture);
    }
}

#[test]
fn a_silent_link_is_left_and_an_idle_one_is_kept() {
    on_all_at_once(|version| {
        let server = ledger::shared_server(version);
        let [(_idle_proxy, idle_capture, idle), (proxy, capture, run)] = [(); 2].map(|()| {
            let proxy = Proxy::to(&server);
            let capture = Capture::from_source(&proxy.url(), &[]);
            let run = Watched::run(&capture);
            (proxy, capture, run)
        });
        let start = Instant::now();
        proxy.silence();
        ledger::write(&server, KIB);
        run.wait_for_all_of(&server);
        let waited = start.elapsed();

        assert_says(&run.assert_ends_exact(&server, &capture), "nothing came");
        let said = idle.assert_ends_exact(&server, &idle_capture);
        assert!(!said.contains("warning"), "{said}");
        announce(&format!("{version}: left a silent link after {waited:.1?}"));
        assert!(waited < sized(Duration::MAX, Duration::from_secs(30)));
    });
}

#[test]
fn a_clash_of_server_ids_is_explained_and_mended() {
    for server in ledger::shared_servers() {
        let proxy = Proxy::to(&server);
        let capture = Capture::from_source(&(proxy.url() + "?ssl-mode=disabled"), &[]);
        let run = Watched::run(&capture);
        // In a request for a dump, the id comes right before the file's name.
        let dump_id = || {
            let (requests, _) = proxy.take_traffic();
            let name = find_last(&requests, "binlog.0").unwrap();
            u32::from_le_bytes(requests[name - 4..name].try_into().unwrap())
        };
        let id = dump_id();

        let (program, option) = match server.version().is_mariadb() {
            true => ("mariadb-binlog", "--stop-never-slave-server-id"),
            false => ("mysqlbinlog", "--connection-server-id"),
        };
        let mut rival = server.version().program(program);
        if server.version().is_mariadb() {
            rival.arg("--skip-ssl");
        }
        rival
            .args([
                "--read-from-remote-server",
                "--stop-never",
                "--host=127.0.0.1",
            ])
            .arg(format!("--port={}", server.port()))
            .args([format!("--user={USER}"), format!("--password={PASSWORD}")])
            .args([format!("{option}={id}"), server.position().file]);
        let rival = Process::spawn(rival.stdout(Stdio::null()));
        rival.wait_for("the clash", || {
            run.process.stderr().contains("same server id")
        });
        ledger::write(&server, KIB);

        run.assert_ends_exact(&server, &capture);
        assert_ne!(dump_id(), id);
        assert!(!rival.has_ended(), "{}", rival.stderr());
    }
}

#[test]
fn neither_a_stalled_sink_nor_a_stalled_link_meets_the_servers_write_timeout() {
    on_all_at_once(|version| {
        let server = ledger::own_server(version, &["--net-write-timeout=2"]);
        let proxy = Proxy::to(&server);
        let capture = Capture::from_source(&proxy.url(), &[]);
        // Nothing reads its output yet.
        let run = capture.start(&["--sink", "stdout"]);
        let follower = Watched::new(capture.spawn("read", &["--follow"]));

        // More than the sockets' buffers hold, so that the server's write blocks.
        proxy.hold_after(MIB, &run, || ledger::write(&server, 16 * MIB));
        thread::sleep(Duration::from_secs(4));
        proxy.release();
        follower.wait_for_all_of(&server);
        let (before, start) = (Footprint::of(&run), Instant::now());
        let rounds = sized(4, 30);
        for _ in 0..rounds {
            ledger::write(&server, 4 * MIB);
            follower.wait_for_all_of(&server);
            thread::sleep(sized(Duration::ZERO, Duration::from_secs(2)));
        }
        let (after, stalled) = (Footprint::of(&run), start.elapsed());

        let stderr = Watched::new(run).assert_ends_exact(&server, &capture);
        assert_eq!(stderr.matches("capturing").count(), 1, "{stderr}");
        announce(&format!(
            "{version}: {} MiB came while the sink stalled for {stalled:.0?}; memory went from {:.1} to {:.1} MiB",
            rounds * 4,
            mib(before.resident),
            mib(after.resident)
        ));
        // The log's two write buffers may not have reached their full size before.
        assert!(after.resident < before.resident + 8 * MIB);
    });
}
