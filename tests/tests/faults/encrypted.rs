//! The server encrypts its binlog files, whose sizes then need not be their end positions.

use std::fs;

use binspool_tests::{Capture, Version};

use crate::ledger::{self, KIB, MIB, Watched};
use crate::proxy::Proxy;
use crate::support::{assert_says, find_last};

#[test]
fn an_encrypted_binlog_has_an_end_and_can_be_resumed() {
    // From 8.4 on, only a file inside the installation can load a keyring.
    let can_encrypt = |it: Version| it == Version::Mysql80 || it.has_plugin("file_key_management");
    for version in Version::selected_where(can_encrypt) {
        let scratch = tempfile::tempdir().unwrap();
        let keys = scratch.path().join("keys");
        let server = if version.is_mariadb() {
            fs::write(&keys, format!("1;{}", "5a".repeat(32))).unwrap();
            let keys = format!("--file-key-management-filename={}", keys.display());
            ledger::own_server(
                version,
                &[
                    "--plugin-load-add=file_key_management",
                    &keys,
                    "--encrypt-binlog",
                ],
            )
        } else {
            let keys = format!("--keyring-file-data={}", keys.display());
            ledger::own_server(
                version,
                &[
                    "--early-plugin-load=keyring_file.so",
                    &keys,
                    "--binlog-encryption",
                ],
            )
        };
        let proxy = Proxy::to(&server);
        let capture = Capture::from_source(&proxy.url(), &[]);
        capture.catch_up();
        for sql in ["DO 0", "FLUSH BINARY LOGS"] {
            server.execute(sql);
            capture.catch_up();
            ledger::write(&server, KIB);
            capture.catch_up();
            ledger::assert_exact(&server, &ledger::read(&capture, &[]));
        }
        let file = fs::read(server.binlog_path(&server.position().file)).unwrap();
        let text = server.session().value("SELECT pad FROM d.t WHERE id = 2");
        assert_eq!(find_last(&file, &text), None);

        let run = Watched::run(&capture);
        proxy.hold_after(MIB, &run.process, || ledger::write(&server, 2 * MIB));
        proxy.reset();
        assert_says(
            &run.assert_ends_exact(&server, &capture),
            "inside a transaction",
        );
        let earliest = Capture::begin(&server, &["--from", "earliest"]);
        ledger::assert_exact(&server, &ledger::read(&earliest, &[]));
    }
}
