//! TLS, SCRAM, privileges and `check`.

use binspool_tests::{
    Capture, Certificates, Finished, PASSWORD, Postgres, Process, Server, binspool_command,
};

use crate::support::any_version;

#[test]
fn a_plain_account_logs_in_over_verified_tls_and_check_names_what_is_wrong() {
    let (source, certificates) = (Server::shared(any_version()), Certificates::new());
    let rules = "hostssl all apply 127.0.0.1/32 scram-sha-256\nhost all old 127.0.0.1/32 password\nhost all writer 127.0.0.1/32 scram-sha-256\n";
    std::fs::write(certificates.path("hba.conf"), rules).unwrap();
    let files = [
        ("ssl_cert_file", "server.pem"),
        ("ssl_key_file", "leaf.key"),
        ("hba_file", "hba.conf"),
    ];
    let files = files.map(|(name, file)| format!("{name}={}", certificates.path(file)));
    let target = Postgres::start(&["ssl=on", &files[0], &files[1], &files[2]]);
    target.execute(&format!(
        "CREATE USER apply PASSWORD '{PASSWORD}'; CREATE USER old PASSWORD '{PASSWORD}'; ALTER USER apply SET statement_timeout = '1min'"
    ));
    target.execute("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'");
    let url = |account: &str, rest: &str| {
        format!(
            "postgres://{account}@127.0.0.1:{}/{}",
            target.port(),
            certificates.expand(rest)
        )
    };
    let check = |url: &str| -> Finished {
        let done = Process::spawn(binspool_command().args([
            "check",
            "--source",
            &source.url(),
            "--sink",
            url,
        ]))
        .finish();
        assert!(!(done.stdout.clone() + &done.stderr).contains("mistaken"));
        done
    };
    let (apply, old) = (format!("apply:{PASSWORD}"), format!("old:{PASSWORD}"));
    let verified = url(&apply, "postgres?ssl-mode=verify_identity&ssl-ca=$ca.pem");
    for (url, words) in [
        (
            url("apply:mistaken", "postgres"),
            "password authentication failed",
        ),
        (url(&apply, "postgres?ssl-mode=disabled"), "pg_hba.conf"),
        (url(&apply, "postgres?ssl-ca=$other-ca.pem"), "certificate"),
        (url(&old, "postgres"), "password in clear text"),
        (url(&apply, "nowhere"), "Create that database"),
        (url(&apply, "latin"), "ENCODING 'UTF8'"),
        (
            verified.clone(),
            "GRANT CREATE, TEMP ON DATABASE postgres TO apply",
        ),
    ] {
        let done = check(&url);
        assert!(
            done.code != Some(0) && done.stdout.contains(words),
            "{words}: {}",
            done.stdout
        );
    }
    target.execute("GRANT CREATE, TEMP ON DATABASE postgres TO apply");
    assert!(
        check(&verified)
            .success()
            .stdout
            .contains("it has no checkpoint")
    );

    source.execute("CREATE DATABASE d; CREATE TABLE d.t (v INT); INSERT INTO d.t VALUES (1), (2)");
    let capture = Capture::new(
        &source,
        &["--snapshot", "--sink", &format!("{verified}&rename=d:copy")],
    );
    capture.catch_up();
    source.execute("DELETE FROM d.t WHERE v = 1");
    capture.catch_up();
    assert_eq!(
        target.try_rows("SELECT v FROM copy.t").unwrap(),
        [[Some("2".to_owned())]]
    );
    for file in capture.files() {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(PASSWORD));
    }
}
