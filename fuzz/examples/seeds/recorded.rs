//! Seeds that real servers write.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use binspool_fuzz::SETTINGS;
use binspool_fuzz::wire::{STRETCH, Session};
use binspool_tests::{PASSWORD, Server, USER, Version};

use crate::save;

/// Each scenario starts with a comment: `mysql`, `mariadb` or `both`, and then its name.
const SCENARIOS: &str = include_str!("scenarios.sql");

pub fn record() {
    for (flavor, version) in [
        ("mysql", Version::Mysql84),
        ("mariadb", Version::Mariadb1011),
    ] {
        let server = Server::start(version, &[]);
        for scenario in SCENARIOS.split("-- ").skip(1) {
            let (title, sql) = scenario.split_once('\n').unwrap();
            let (wanted, topic) = title.split_once(' ').unwrap();
            if wanted != flavor && wanted != "both" {
                continue;
            }
            let name = format!("{flavor}-{topic}");
            let checksum = if topic == "compressed" {
                "NONE"
            } else {
                "CRC32"
            };
            server.execute(&format!("SET GLOBAL binlog_checksum = {checksum}"));
            server.execute("DROP DATABASE IF EXISTS d; CREATE DATABASE d");
            server.reset_binlog();
            server.script(format!("USE d; {sql}"));
            let binlog = fs::read(&server.binlog_paths()[0]).unwrap();
            save("events", &name, [0; SETTINGS], &binlog);
            if matches!(topic, "numbers" | "compressed") {
                save("wire", &name, [0; SETTINGS], &converse(&server, USER));
            }
            if (flavor, topic) == ("mariadb", "compressed") {
                let settings = [0, 0, 0, 0, 0, STRETCH, 3, 8];
                save("wire", "two-packets", settings, &converse(&server, USER));
            }
        }
        server.execute(if version.is_mariadb() {
            "INSTALL SONAME 'auth_ed25519'"
        } else {
            "DO 0"
        });
        let method = match version.is_mariadb() {
            true => format!("VIA ed25519 USING PASSWORD('{PASSWORD}')"),
            false => format!("WITH sha256_password BY '{PASSWORD}'"),
        };
        server.execute(&format!(
            "CREATE USER other IDENTIFIED {method}; GRANT REPLICATION SLAVE ON *.* TO other"
        ));
        server.reset_binlog();
        let name = format!("{flavor}-switch");
        save("wire", &name, [0; SETTINGS], &converse(&server, "other"));
    }
}

/// All that the server sends until it falls silent.
fn converse(server: &Server, user: &str) -> Vec<u8> {
    let mut socket = TcpStream::connect(("127.0.0.1", server.port())).unwrap();
    let silence = Duration::from_secs(2);
    socket.set_read_timeout(Some(silence)).unwrap();
    let mut session = Session::new(user, PASSWORD.as_bytes(), 0);
    let (mut received, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(count @ 1..) = socket.read(&mut buffer) {
        received.extend(&buffer[..count]);
        session.receive(&buffer[..count]).unwrap();
        socket.write_all(&session.to_send).unwrap();
        session.to_send.clear();
    }
    received
}
