//! The server versions that the testbed knows, and which of them a run covers.

use std::process::Command;
use std::{env, fmt};

use crate::install::Installation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    Mysql57,
    Mysql80,
    Mysql84,
    Mysql96,
    Mariadb104,
    Mariadb1011,
    Mariadb114,
    Mariadb118,
}

impl Version {
    pub const ALL: [Self; 8] = [
        Self::Mysql57,
        Self::Mysql80,
        Self::Mysql84,
        Self::Mysql96,
        Self::Mariadb104,
        Self::Mariadb1011,
        Self::Mariadb114,
        Self::Mariadb118,
    ];

    /// The versions that `TESTBED_SERVERS` names: a list with commas, or `all`.
    pub fn selected() -> Vec<Self> {
        match env::var("TESTBED_SERVERS").as_deref() {
            Err(_) | Ok("") => vec![Self::Mysql84, Self::Mariadb118],
            Ok("all") => Self::ALL.to_vec(),
            Ok(names) => names.split(',').map(Self::named).collect(),
        }
    }

    /// The selected versions that have a feature. A test that none of them can run says so.
    pub fn selected_where(has_feature: impl Fn(Self) -> bool) -> Vec<Self> {
        let mut versions = Self::selected();
        versions.retain(|&version| has_feature(version));
        if versions.is_empty() {
            crate::process::skip("TESTBED_SERVERS names no server that has this feature");
        }
        versions
    }

    pub fn named(name: &str) -> Self {
        let known = Self::ALL.into_iter().find(|v| v.name() == name.trim());
        known.unwrap_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            panic!("TESTBED_SERVERS names {name:?}. Use `all`, or some of: {names}")
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Mysql57 => "mysql-5.7",
            Self::Mysql80 => "mysql-8.0",
            Self::Mysql84 => "mysql-8.4",
            Self::Mysql96 => "mysql-9.6",
            Self::Mariadb104 => "mariadb-10.4",
            Self::Mariadb1011 => "mariadb-10.11",
            Self::Mariadb114 => "mariadb-11.4",
            Self::Mariadb118 => "mariadb-11.8",
        }
    }

    /// One of the programs that come with the server, such as `mysqlbinlog`, with `--no-defaults`.
    /// The jars of MariaDB 10.4 and 11.4 lack some, which then come from 11.8.
    pub fn program(self, name: &str) -> Command {
        let own = Installation::of(self);
        match own.find(name).is_none() && self.is_mariadb() {
            true => Installation::of(Self::Mariadb118).command(name),
            false => own.command(name),
        }
    }

    /// Whether the installation has this plugin's library. The jars of MariaDB 10.4 and 11.4 have none.
    pub fn has_plugin(self, name: &str) -> bool {
        let directory = Installation::of(self).plugin_directory();
        directory.is_some_and(|directory| directory.join(format!("{name}.so")).exists())
    }

    pub fn is_mariadb(self) -> bool {
        self >= Self::Mariadb104
    }

    pub fn is_mysql(self) -> bool {
        !self.is_mariadb()
    }

    /// Its images of updates and deletes lack generated columns, also under `binlog_row_image=FULL`.
    pub fn omits_generated_columns(self) -> bool {
        self == Self::Mariadb118
    }

    /// MariaDB 10.4 logs an XA transaction only at its commit, as an ordinary one.
    pub fn logs_xa_prepare(self) -> bool {
        self != Self::Mariadb104
    }

    pub fn has_row_metadata(self) -> bool {
        !matches!(self, Self::Mysql57 | Self::Mariadb104)
    }

    /// The wide workloads need recursive queries and `MD5`.
    pub fn runs_wide_workloads(self) -> bool {
        !matches!(self, Self::Mysql57 | Self::Mysql96)
    }

    /// `UUID`, `INET4` and `INET6`.
    pub fn has_address_types(self) -> bool {
        self >= Self::Mariadb1011
    }

    /// The testbed's 5.7 ends at TLS 1.1, and its 10.4 has only CBC ciphers.
    pub fn has_modern_tls(self) -> bool {
        !matches!(self, Self::Mysql57 | Self::Mariadb104)
    }

    /// MySQL 8.0 or later.
    pub fn is_mysql8(self) -> bool {
        self.is_mysql() && self >= Self::Mysql80
    }

    /// MySQL 8.4 or later, which has tagged GTIDs and no `MASTER` statements.
    pub fn is_mysql84(self) -> bool {
        self.is_mysql() && self >= Self::Mysql84
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
