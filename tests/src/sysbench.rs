//! sysbench's write mix, on the tables `sbtest.sbtest1` and so on.

use std::env::consts::ARCH;
use std::process::{Command, Stdio};

use crate::install::once;
use crate::process::succeed;
use crate::{Process, Server, debian};

pub struct Sysbench<'a> {
    server: &'a Server,
    tables: u32,
}

impl<'a> Sysbench<'a> {
    /// Makes the tables, with ids from 1 to `rows`.
    pub fn prepare(server: &'a Server, tables: u32, rows: u64) -> Self {
        server.execute("CREATE DATABASE sbtest");
        let sysbench = Self { server, tables };
        succeed(sysbench.command(rows).arg("prepare"));
        sysbench
    }

    /// Writes to the ids up to `rows` until it is dropped, at most `rate` transactions a second.
    pub fn start(&self, rows: u64, rate: u32) -> Process {
        let mut command = self.command(rows);
        command.args(["--threads=2", "--time=0", &format!("--rate={rate}"), "run"]);
        let before = self.server.position();
        let process = Process::spawn(command.stdout(Stdio::null()));
        process.wait_for("sysbench to write", || self.server.position() != before);
        process
    }

    /// Writes so many transactions to the ids up to `rows`. Each has four changes.
    pub fn run(&self, rows: u64, transactions: u64) {
        succeed(
            self.command(rows)
                .args(["--time=0", &format!("--events={transactions}"), "run"]),
        );
    }

    fn command(&self, rows: u64) -> Command {
        let prefix = once("sysbench-1.0", |prefix| {
            debian::unpack("bookworm", &["sysbench"], prefix)
        });
        let mut command = debian::command(&prefix, &prefix.join("usr/bin/sysbench"));
        let scripts = prefix.join("usr/share/sysbench");
        command
            .env("LUA_PATH", scripts.join("?.lua"))
            .env(
                "MARIADB_PLUGIN_DIR",
                prefix.join(format!("usr/lib/{ARCH}-linux-gnu/libmariadb3/plugin")),
            )
            .arg(scripts.join("oltp_write_only.lua"))
            .arg(format!("--mysql-socket={}", self.server.socket().display()))
            .args([
                "--mysql-user=root",
                &format!("--tables={}", self.tables),
                &format!("--table-size={rows}"),
            ]);
        command
    }
}
