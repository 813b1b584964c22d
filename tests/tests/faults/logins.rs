//! Each way of logging in, with and without TLS.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use binspool_tests::{Capture, Certificates, Finished, PASSWORD, Process, Server, USER, Version};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned, SupportedProtocolVersion, version};

use crate::ledger::{self, KIB};
use crate::proxy::Proxy;
use crate::support::find_last;
use crate::tls::server_with_tls;

const AWKWARD: &str = " p@ss:/?#%41&=,'\"\\ ü密📦\t";

fn plugins(version: Version) -> &'static [&'static str] {
    match version {
        Version::Mariadb104 | Version::Mariadb114 => &["mysql_native_password"],
        Version::Mariadb1011 => &["mysql_native_password", "ed25519"],
        Version::Mariadb118 => &["mysql_native_password", "ed25519", "parsec"],
        // Its yaSSL build has no RSA for sha256_password.
        Version::Mysql57 => &["mysql_native_password"],
        Version::Mysql80 | Version::Mysql84 => &[
            "caching_sha2_password",
            "sha256_password",
            "mysql_native_password",
        ],
        Version::Mysql96 => &["caching_sha2_password", "sha256_password"],
    }
}

/// Makes the account anew, so that the server has nothing about it in its cache.
fn create_account(server: &Server, plugin: &str, password: &str) {
    let literal = password.replace('\\', "\\\\").replace('\'', "''");
    let identification = match server.version().is_mariadb() {
        true => format!("VIA {plugin} USING PASSWORD('{literal}')"),
        false => format!("WITH {plugin} BY '{literal}'"),
    };
    server.execute(&format!(
        "SET sql_log_bin = 0; DROP USER IF EXISTS 'zoë@db'; CREATE USER 'zoë@db' IDENTIFIED {identification};
         GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT ON *.* TO 'zoë@db'"
    ));
}

#[test]
fn every_plugin_takes_any_password_and_never_shows_it() {
    let certificates = Certificates::new();
    for version in Version::selected() {
        let mut options = vec!["--loose-mysql-native-password=ON"];
        for plugin in plugins(version) {
            match *plugin {
                "ed25519" => options.push("--plugin-load-add=auth_ed25519"),
                "parsec" => options.push("--plugin-load-add=auth_parsec"),
                _ => {}
            }
        }
        let server = server_with_tls(version, &certificates, &options);
        let proxy = Proxy::to(&server);
        let capture = |password: Option<&str>, mode: &str| {
            let password =
                password.map(|text| format!(":{}", utf8_percent_encode(text, NON_ALPHANUMERIC)));
            let source = format!(
                "mysql://zoë@db{}@{}?ssl-mode={mode}",
                password.unwrap_or_default(),
                proxy.address()
            );
            Capture::from_source(&source, &[])
        };
        // MySQL 5.7 stores a 4-byte character of a password as `?`.
        let awkward = &match version {
            Version::Mysql57 => AWKWARD.replace('📦', ""),
            _ => AWKWARD.to_owned(),
        };
        let modes = &["disabled", "required"][..1 + usize::from(version.has_modern_tls())];
        for (plugin, mode) in plugins(version)
            .iter()
            .flat_map(|plugin| modes.iter().map(move |mode| (plugin, mode)))
        {
            eprintln!("{version}, {plugin}, ssl-mode={mode}");
            for password in [awkward, &"long".repeat(50), ""] {
                // MariaDB gives ed25519 no account without a password.
                if password.is_empty() && *plugin == "ed25519" {
                    continue;
                }
                create_account(&server, plugin, password);
                let refused = capture(Some(PASSWORD), mode)
                    .run_to_end(&[])
                    .failure(2, &["password"]);
                assert!(!refused.stderr.contains(PASSWORD));
                // Its first connection is checked in full, and the later ones against the cache.
                proxy.take_traffic();
                capture(Some(password), mode).catch_up();
                let (requests, replies) = proxy.take_traffic();
                if !password.is_empty() {
                    assert_eq!(find_last(&requests, password), None);
                    let uses_rsa = plugin.contains("sha2") && *mode == "disabled";
                    assert_eq!(find_last(&replies, "BEGIN PUBLIC KEY").is_some(), uses_rsa);
                }
            }
        }

        create_account(&server, plugins(version)[0], awkward);
        let capture = capture(None, "disabled");
        let mut command = capture.command("run", &["--until", "end"]);
        Process::spawn(command.env("BINSPOOL_PASSWORD", awkward))
            .finish()
            .success();
        let file = capture.scratch().join("password");
        fs::write(&file, format!("{awkward}\n")).unwrap();
        capture
            .run_to_end(&["--password-file", file.to_str().unwrap()])
            .success();
    }
}

/// The free builds of the servers have no plugin that asks for clear text without a PAM or LDAP service behind it.
#[test]
fn clear_text_goes_only_over_tls() {
    let certificates = Certificates::new();
    let ask = |parameters| meet_asker(&certificates, "leaf.key", &version::TLS13, parameters);
    let (heard, finished) = ask("ssl-mode=disabled");
    finished.failure(2, &["clear text", "TLS"]);
    assert_eq!(heard, None);
    let (heard, finished) = ask("");
    finished.failure(2, &["clear text", "ssl-mode"]);
    assert_eq!(heard, None);
    let (heard, finished) = ask("ssl-ca=$ca.pem");
    finished.failure(2, &["1045"]);
    assert_eq!(heard.unwrap(), format!("{PASSWORD}\0").as_bytes());
}

#[test]
fn a_server_with_the_right_certificate_but_not_its_key_hears_nothing() {
    let certificates = Certificates::new();
    for version in [&version::TLS12, &version::TLS13] {
        let (heard, finished) =
            meet_asker(&certificates, "other-ca.key", version, "ssl-ca=$ca.pem");
        finished.failure(2, &["certificate"]);
        assert_eq!(heard, None);
    }
}

#[test]
fn the_server_is_asked_what_it_is_whatever_a_proxy_greets_as() {
    for server in ledger::shared_servers() {
        ledger::write(&server, KIB);
        for version in ["8.0.11", "5.5.30", "5.5.5-10.6.4-MariaDB"] {
            let proxy = Proxy::to(&server);
            proxy.greet_as(version);
            let capture = Capture::from_source(&proxy.url(), &["--snapshot"]);
            capture
                .spawn("check", &["--source", &proxy.url()])
                .finish()
                .success();
            capture.catch_up();
            assert!(capture.read(&[]).stdout.contains(r#""op":"r""#));
        }
    }
}

#[test]
fn each_connection_reads_the_password_file_anew() {
    for version in Version::selected() {
        let server = ledger::own_server(version, &[]);
        let target = Server::start_target(version, &[]);
        let capture = Capture::from_source(
            &format!("mysql://{USER}@127.0.0.1:{}", server.port()),
            &["--from", "earliest"],
        );
        let file = capture.scratch().join("password");
        fs::write(&file, PASSWORD).unwrap();
        let sink = format!(
            "mysql://writer@127.0.0.1:{}?password-file={}",
            target.port(),
            file.display()
        );
        let run = capture.start(&["--password-file", file.to_str().unwrap(), "--sink", &sink]);
        let wait_for_target = |id| {
            let mut sql = target.session();
            run.wait_for("the target", || {
                sql.try_execute("DO (SELECT 1 FROM d.t LIMIT 1)").is_ok()
                    && ledger::last_id(&mut sql) == id
            });
        };
        ledger::write(&server, KIB);
        wait_for_target(1);
        for (server, user) in [(&server, USER), (&target, "writer")] {
            server.execute(&format!(
                "SET sql_log_bin = 0; ALTER USER {user} IDENTIFIED BY 'Second-4712'"
            ));
        }
        fs::write(&file, "Second-4712\n").unwrap();
        server.drop_connections();
        target.drop_connections();
        ledger::write(&server, KIB);
        wait_for_target(2);
        run.terminate().success();
    }
}

/// Runs against a mock that asks for the password in clear text and then refuses it. Returns what the mock heard.
fn meet_asker(
    certificates: &Certificates,
    key: &str,
    version: &'static SupportedProtocolVersion,
    parameters: &str,
) -> (Option<Vec<u8>>, Finished) {
    #[allow(deprecated, reason = "it is the provider that binspool is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[version])
        .unwrap();
    let key = PrivateKeyDer::from_pem_file(certificates.path(key)).unwrap();
    let key = builder
        .crypto_provider()
        .key_provider
        .load_private_key(key)
        .unwrap();
    let chain = vec![CertificateDer::from_pem_file(certificates.path("server.pem")).unwrap()];
    let resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    let config = Arc::new(builder.with_no_client_auth().with_cert_resolver(resolver));

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!(
        "mysql://u:{PASSWORD}@{}?{}",
        listener.local_addr().unwrap(),
        certificates.expand(parameters)
    );
    let mock = thread::spawn(move || {
        const SSL_REQUEST_SIZE: usize = 32;
        let (mut socket, _) = listener.accept()?;
        let greeting =
            b"\x0a8.4.0\0\x01\0\0\0abcdefgh\0\xff\xff\xff\x02\0\x3f\0\x15\0\0\0\0\0\0\0\0\0\0\
            ijklmnopqrst\0mysql_native_password\0";
        send(&mut socket, 0, greeting)?;
        if receive(&mut socket)?.len() != SSL_REQUEST_SIZE {
            return ask_and_refuse(&mut socket, 2);
        }
        let mut stream = StreamOwned::new(ServerConnection::new(config).unwrap(), socket);
        receive(&mut stream)?;
        ask_and_refuse(&mut stream, 3)
    });
    let finished = Capture::from_source(&source, &[]).run_to_end(&[]);
    (mock.join().unwrap().ok(), finished)
}

fn ask_and_refuse(stream: &mut (impl Read + Write), sequence: u8) -> io::Result<Vec<u8>> {
    send(stream, sequence, b"\xfemysql_clear_password\0")?;
    let heard = receive(stream)?;
    send(stream, sequence + 2, b"\xff\x15\x04#28000Access denied")?;
    Ok(heard)
}

fn send(stream: &mut impl Write, sequence: u8, payload: &[u8]) -> io::Result<()> {
    stream.write_all(&[&[payload.len() as u8, 0, 0, sequence], payload].concat())?;
    stream.flush()
}

fn receive(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut header = [0; 4];
    stream.read_exact(&mut header)?;
    let mut payload = vec![0; u16::from_le_bytes([header[0], header[1]]).into()];
    stream.read_exact(&mut payload)?;
    Ok(payload)
}
