//! With no `ssl-mode`, a server that is not on loopback must prove its name.
//!
//! The test runs in a network namespace of its own. That has only a loopback device, which is given
//! two addresses that binspool takes for another machine's.

use std::env;
use std::process::{Command, Stdio};

use binspool_tests::{Capture, Certificates, PASSWORD, Process, USER, Version, skip};

use crate::ledger::{self, KIB};
use crate::proxy::Proxy;
use crate::support::find_last;
use crate::tls::server_with_tls;

/// The certificate names the first.
const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
const INSIDE: &str = "TESTBED_IN_NAMESPACE";

fn run_in_namespace(test: &str) {
    let unshare = || {
        let mut command = Command::new("unshare");
        command
            .args(["--user", "--map-root-user", "--net"])
            .stdout(Stdio::piped());
        command
    };
    let probe = Process::spawn(unshare().arg("true")).finish();
    if probe.code != Some(0) {
        return skip(&format!(
            "this machine allows no network namespace: {}",
            probe.stderr
        ));
    }
    let addresses = ADDRESSES
        .map(|address| format!("ip address add {address} dev lo && "))
        .concat();
    let script = format!(
        r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && {addresses} exec "$0" --exact --nocapture {test}"#
    );
    let mut command = unshare();
    command
        .args(["sh", "-c", &script])
        .arg(env::current_exe().unwrap())
        .env(INSIDE, "1");
    let output = command.output().unwrap();
    let said =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(said[0].contains("ok. 1 passed"), "{}", said.concat());
}

#[test]
fn a_remote_server_is_verified_unless_a_mode_is_chosen() {
    if env::var_os(INSIDE).is_none() {
        return run_in_namespace("remote::a_remote_server_is_verified_unless_a_mode_is_chosen");
    }
    let certificates = Certificates::new();
    for version in Version::selected_where(Version::has_modern_tls) {
        let server = server_with_tls(version, &certificates, &[]);
        let without_tls = ledger::own_server(
            version,
            &[if version.is_mysql8() {
                "--tls-version="
            } else {
                "--skip-ssl"
            }],
        );
        ledger::write(&server, KIB);
        let [named, unnamed] =
            ADDRESSES.map(|address| Proxy::listen(address.parse().unwrap(), &server).unwrap());
        let plain = Proxy::listen(ADDRESSES[0].parse().unwrap(), &without_tls).unwrap();
        let run = |source: &str, authority: &str, options: &[&str]| {
            let capture = Capture::from_source(source, options);
            let mut command = capture.command("run", &["--until", "end"]);
            command
                .env("SSL_CERT_FILE", certificates.path(authority))
                .env_remove("SSL_CERT_DIR");
            Process::spawn(&mut command).finish()
        };
        run(&named.url(), "ca.pem", &[]).success();
        for (proxy, authority, cause) in [
            (&named, "other-ca.pem", "trusted authority"),
            (&unnamed, "ca.pem", "another name"),
            (&plain, "ca.pem", "offers no TLS"),
        ] {
            let (url, address) = (proxy.url(), proxy.address());
            let masked = format!("'mysql://{USER}:***@{address}?");
            let choices = ["ssl-ca=FILE'", "ssl-mode=required'", "ssl-mode=disabled'"]
                .map(|it| format!("{masked}{it}"));
            let words = [cause, &choices[0], &choices[1], &choices[2]];
            proxy.take_traffic();
            let refused = run(&url, authority, &[]).failure(2, &words);
            assert!(!refused.stderr.contains(PASSWORD));
            run(&format!("{},{address}", server.url()), authority, &[]).failure(2, &[cause]);
            run(&server.url(), authority, &["--sink", &url]).failure(2, &words);
            assert_eq!(
                find_last(&proxy.take_traffic().0, USER),
                None,
                "a login was sent in the clear"
            );
            run(&format!("{url}?ssl-mode=preferred"), authority, &[]).success();
        }
        let by_authority = format!("{}?ssl-ca={}", unnamed.url(), certificates.path("ca.pem"));
        run(&by_authority, "other-ca.pem", &[]).success();
        // Neither speaks TLS at this address.
        for (kind, secure) in [("kafka", "kafka"), ("elasticsearch", "elasticsearch+https")] {
            let address = plain.address();
            let choices = [
                format!("{secure}://{address}?ssl-mode=required"),
                format!("{kind}://{address}?ssl-mode=disabled"),
            ];
            run(
                &server.url(),
                "ca.pem",
                &["--sink", &format!("{kind}://{address}")],
            )
            .failure(2, &[&choices[0], &choices[1]]);
        }
    }
}
