//! With no `ssl-mode`, a server that is not on loopback must prove its name.
//!
//! The test runs in a network namespace of its own. That has only a loopback device, which is given
//! two addresses that binspool takes for another machine's.

use binspool_tests::{Capture, Certificates, PASSWORD, Process, USER, Version, enter_namespace};

use crate::ledger::{self, KIB};
use crate::proxy::Proxy;
use crate::support::find_last;
use crate::tls::server_with_tls;

/// The certificate names the first.
const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];

#[test]
fn a_remote_server_is_verified_unless_a_mode_is_chosen() {
    let name = "remote::a_remote_server_is_verified_unless_a_mode_is_chosen";
    if !enter_namespace(name, &ADDRESSES) {
        return;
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
