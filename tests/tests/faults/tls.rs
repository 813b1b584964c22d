//! The five `ssl-mode`s, and certificates in both directions.

use std::fs;
use std::net::{Ipv6Addr, TcpListener};

use binspool_tests::{
    Capture, Certificates, Finished, PASSWORD, Process, Server, Version, skip, wait_until,
};

use crate::ledger::{self, KIB, MIB, Watched};
use crate::proxy::Proxy;
use crate::support::find_last;

pub fn server_with_tls(version: Version, certificates: &Certificates, options: &[&str]) -> Server {
    let tls = certificates.server_options();
    let all: Vec<_> = tls
        .iter()
        .map(String::as_str)
        .chain(options.iter().copied())
        .collect();
    ledger::own_server(version, &all)
}

struct Trial {
    certificates: Certificates,
    server: Server,
    proxy: Proxy,
}

impl Trial {
    fn new(version: Version) -> Self {
        let certificates = Certificates::new();
        let server = server_with_tls(version, &certificates, &[]);
        ledger::write(&server, 40 * KIB);
        let proxy = Proxy::to(&server);
        Self {
            certificates,
            server,
            proxy,
        }
    }

    fn on_modern_servers() -> impl Iterator<Item = Self> {
        Version::selected_where(Version::has_modern_tls)
            .into_iter()
            .map(Self::new)
    }

    fn capture(&self, url: &str, parameters: &str) -> Capture {
        let source = format!("{url}?{}", self.certificates.expand(parameters));
        Capture::from_source(&source, &["--from", "earliest"])
    }

    fn run(&self, parameters: &str) -> Finished {
        self.capture(&self.proxy.url(), parameters).run_to_end(&[])
    }

    /// Captures every row, and says whether their text could be read on the wire.
    #[track_caller]
    fn is_readable(&self, parameters: &str) -> bool {
        self.proxy.take_traffic();
        let capture = self.capture(&self.proxy.url(), parameters);
        capture.catch_up();
        ledger::assert_exact(&self.server, &ledger::read(&capture, &[]));
        let text = self
            .server
            .session()
            .value("SELECT pad FROM d.t WHERE id = 1");
        find_last(&self.proxy.take_traffic().1, &text).is_some()
    }

    fn present(&mut self, name: &str) {
        self.certificates.present(name);
        self.server.restart();
    }
}

#[test]
fn each_mode_encrypts_and_verifies_as_it_says() {
    for mut trial in Trial::on_modern_servers() {
        assert!(trial.is_readable("ssl-mode=disabled"));
        for parameters in [
            "",
            "ssl-mode=preferred",
            "ssl-mode=REQUIRED",
            "ssl-mode=verify_ca&ssl-ca=$ca.pem",
            "ssl-mode=Verify-Identity&ssl-ca=$ca.pem",
        ] {
            assert!(!trial.is_readable(parameters), "{parameters}");
        }
        let untrusted = ["not signed by a trusted authority", "ssl-ca"];
        trial.run("ssl-ca=$other-ca.pem").failure(2, &untrusted);
        trial
            .run("ssl-mode=verify_identity&ssl-ca=$other-ca.pem")
            .failure(2, &untrusted);

        let by_name = trial.proxy.url().replace("127.0.0.1", "localhost");
        trial.capture(&by_name, "ssl-ca=$ca.pem").catch_up();
        let wrong_name = trial.capture(&by_name, "ssl-mode=verify_identity&ssl-ca=$ca.pem");
        wrong_name
            .run_to_end(&[])
            .failure(2, &["localhost", "another name", "verify_ca"]);

        for (roots, code) in [("ca.pem", 0), ("other-ca.pem", 2), ("names", 2)] {
            let capture = trial.capture(&trial.proxy.url(), "ssl-mode=verify_identity");
            let mut command = capture.command("run", &["--until", "end"]);
            command
                .env("SSL_CERT_FILE", trial.certificates.path(roots))
                .env_remove("SSL_CERT_DIR");
            let finished = Process::spawn(&mut command).finish();
            assert_eq!(
                finished.code,
                Some(code),
                "the system's roots are {roots}: {}",
                finished.stderr
            );
        }

        match Proxy::listen(Ipv6Addr::LOCALHOST.into(), &trial.server) {
            Ok(proxy) => drop(
                trial
                    .capture(&proxy.url(), "ssl-mode=verify_identity&ssl-ca=$ca.pem")
                    .catch_up(),
            ),
            Err(error) => skip(&format!("its IPv6 part: cannot listen on [::1]: {error}")),
        }

        for name in ["plain", "expired"] {
            trial.present(name);
            assert!(!trial.is_readable(""), "{name}");
        }
        // Its last valid second may not be over yet.
        wait_until("the expiry", || trial.run("ssl-ca=$ca.pem").code != Some(0));
        trial
            .run("ssl-ca=$ca.pem")
            .failure(2, &["out of date", "Renew"]);
    }
}

#[test]
fn a_client_certificate_is_presented() {
    for trial in Trial::on_modern_servers() {
        trial
            .server
            .execute("SET sql_log_bin = 0; ALTER USER capture REQUIRE X509");
        trial.run("").failure(2, &["client certificate"]);
        let impostor = trial.run("ssl-cert=$impostor.pem&ssl-key=$leaf.key");
        impostor.failure(2, &["client certificate"]);
        assert!(!trial.is_readable("ssl-cert=$server.pem&ssl-key=$leaf.key"));

        let read = |file| fs::read_to_string(trial.certificates.path(file)).unwrap();
        // Its wolfSSL refuses X.509 version 1.
        let certificate = match trial.server.version() {
            Version::Mariadb114 => "server.pem",
            _ => "plain.pem",
        };
        let both = format!("\u{feff}{}{}", read(certificate), read("leaf.key"));
        fs::write(
            trial.certificates.path("both.pem"),
            both.replace('\n', "\r\n"),
        )
        .unwrap();
        assert!(!trial.is_readable("ssl-cert=$both.pem&ssl-key=$both.pem"));
    }
}

#[test]
fn a_live_capture_resumes_over_tls_1_2_and_follows_renewed_files() {
    for version in Version::selected_where(Version::has_modern_tls) {
        let certificates = Certificates::new();
        let mut server = server_with_tls(version, &certificates, &["--tls-version=TLSv1.2"]);
        let proxy = Proxy::to(&server);
        let trust =
            |name| fs::copy(certificates.path(name), certificates.path("trusted.pem")).unwrap();
        trust("ca.pem");
        let parameters = certificates.expand("?ssl-mode=verify_identity&ssl-ca=$trusted.pem");
        let capture = Capture::from_source(&(proxy.url() + &parameters), &[]);
        let run = Watched::run(&capture);

        proxy.hold_after(MIB, &run.process, || ledger::write(&server, 2 * MIB));
        server.kill();
        certificates.present("impostor");
        trust("other-ca.pem");
        proxy.reset();
        server.restart();
        run.wait_for_all_of(&server);

        trust("ca.pem");
        proxy.reset();
        run.process
            .finish()
            .failure(2, &["not signed by a trusted authority"]);
        ledger::assert_exact(&server, &ledger::read(&capture, &[]));
    }
}

#[test]
fn a_server_without_tls_serves_only_the_lax_modes() {
    for version in Version::selected() {
        let server = match version.is_mysql8() {
            true => ledger::own_server(version, &["--tls-version="]),
            false => ledger::own_server(version, &["--skip-ssl"]),
        };
        ledger::write(&server, KIB);
        let trial = Trial {
            certificates: Certificates::new(),
            proxy: Proxy::to(&server),
            server,
        };
        assert!(trial.is_readable(""));
        for parameters in [
            "ssl-mode=required",
            "ssl-ca=$ca.pem",
            "ssl-mode=verify_identity&ssl-ca=$ca.pem",
        ] {
            trial.run(parameters).failure(2, &["no TLS", "ssl-mode"]);
            assert_eq!(trial.proxy.take_traffic().0, b"", "nothing is sent");
        }
    }
}

#[test]
fn a_server_with_only_old_tls_is_explained() {
    for version in Version::selected_where(|version| !version.has_modern_tls()) {
        let trial = Trial::new(version);
        trial
            .run("")
            .failure(1, &["TLS 1.2", "GCM", "ssl-mode=disabled"]);
        assert!(trial.is_readable("ssl-mode=disabled"));
    }
}

#[test]
fn the_certificate_that_mysql_makes_for_itself_passes_verify_ca() {
    for version in Version::selected_where(Version::is_mysql8) {
        let server = ledger::shared_server(version);
        let source = format!(
            "{}?ssl-ca={}",
            server.url(),
            server.binlog_path("ca.pem").display()
        );
        Capture::from_source(&source, &[]).catch_up();
        let strict = Capture::from_source(&(source + "&ssl-mode=verify_identity"), &[]);
        strict
            .run_to_end(&[])
            .failure(2, &["another name", "verify_ca"]);
    }
}

#[test]
fn unusable_files_are_named_before_any_connection() {
    let certificates = Certificates::new();
    certificates.openssl("pkcs8 -topk8 -in leaf.key -passout pass:locked -out locked.key");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("mysql://u:{PASSWORD}@{}", listener.local_addr().unwrap());
    for (parameters, words) in [
        ("ssl-ca=$absent.pem", ["absent.pem", "No such file"]),
        ("ssl-ca=$ca.key", ["ca.key", "no certificate"]),
        (
            "ssl-cert=$server.pem&ssl-key=$locked.key",
            ["locked.key", "unencrypted"],
        ),
        (
            "ssl-cert=$server.pem&ssl-key=$ca.key",
            ["ca.key", "not the key"],
        ),
    ] {
        let capture =
            Capture::from_source(&format!("{url}?{}", certificates.expand(parameters)), &[]);
        let finished = capture.run_to_end(&[]).failure(2, &words);
        assert!(!finished.stderr.contains(PASSWORD));
    }
    assert!(listener.accept().is_err());
}
