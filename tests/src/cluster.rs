//! Two empty servers as a Galera cluster, or as a replication group.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::install::Installation;
use crate::server::reserve_port;
use crate::{PASSWORD, Server, Version, wait_until};

/// Galera's state transfer, as a local copy. The stock scripts listen on every address.
const STATE_TRANSFER: &str = r#"#!/bin/sh
set -e
while [ $# -gt 0 ]; do
    case $1 in --role) role=$2 ;; --datadir) data=$2 ;; esac
    shift
done
await() {
    for _ in $(seq 600); do [ -s "$1" ] && return; sleep 0.1; done
    exit 1
}
if [ "$role" = joiner ]; then
    echo "ready 127.0.0.1:1"
    await JOINER/state
    exec cat JOINER/state
fi
# Newer servers send a login here, and fail if it is not read.
cat > /dev/null
echo "flush tables"
await "$data/tables_flushed"
state=$(cat "$data/tables_flushed")
rm "$data/tables_flushed"
tar -c -C "$data" --exclude='g*state.dat' --exclude=galera.cache . | tar -x -C JOINER/data
echo continue
echo "$state" > JOINER/state
echo "done $state"
"#;

/// On a busy machine, Galera's usual few seconds would make a node give its peer up.
const PATIENCE: &str = "evs.suspect_timeout=PT60S;evs.inactive_timeout=PT120S;evs.install_timeout=PT60S;\
    gmcast.peer_timeout=PT60S;pc.wait_prim_timeout=PT240S";

/// Galera cannot listen where an earlier test's connection still lingers, though the port is free for others.
fn unused_loopback() -> Ipv4Addr {
    static CLUSTERS: AtomicU8 = AtomicU8::new(2);
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, high, low, CLUSTERS.fetch_add(1, Ordering::Relaxed))
}

pub struct Cluster {
    pub members: [Server; 2],
    _ports: Vec<File>,
}

impl Version {
    /// The jars of MariaDB 10.4 and 11.4 lack Galera.
    pub fn has_galera(self) -> bool {
        self.is_mariadb() && Installation::of(self).galera_library().is_some()
    }

    /// Only from 8.0 on can a group talk through the servers' own ports, which are bound to loopback.
    pub fn has_group_replication(self) -> bool {
        self.is_mysql8() && self.has_plugin("group_replication")
    }
}

impl Cluster {
    /// The nodes share one `server_id`. `options` gives the further options of node 0 and node 1.
    pub fn galera(version: Version, options: impl Fn(usize) -> Vec<String>) -> Self {
        let library = Installation::of(version).galera_library().unwrap();
        let host = unused_loopback();
        let (ports, locks): (Vec<_>, _) = (0..4).map(|_| reserve_port()).unzip();
        let mut members = [(); 2].map(|()| Server::start(version, &["--log-slave-updates"]));
        let joiner = members[1].program_directory().to_owned();
        for (index, node) in members.iter_mut().enumerate() {
            let script = node.program_directory().join("wsrep_sst_testbed");
            fs::write(
                &script,
                STATE_TRANSFER.replace("JOINER", joiner.to_str().unwrap()),
            )
            .unwrap();
            fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
            let peer = if index == 0 {
                String::new()
            } else {
                format!("{host}:{}", ports[0])
            };
            let (group, transfer) = (ports[index], ports[index + 2]);
            let common = [
                "--wsrep-on=ON --wsrep-sst-method=testbed --innodb-autoinc-lock-mode=2".to_owned(),
                format!(
                    "--wsrep-provider={} --wsrep-cluster-address=gcomm://{peer}",
                    library.display()
                ),
                format!(
                    "--wsrep-node-address={host}:{group} --wsrep-sst-receive-address=127.0.0.1:1"
                ),
                format!(
                    "--wsrep-provider-options=gmcast.listen_addr=tcp://{host}:{group};ist.recv_addr={host}:{transfer};ist.recv_bind={host};gcache.size=8M;{PATIENCE}"
                ),
            ];
            node.restart_with(
                common
                    .join(" ")
                    .split(' ')
                    .map(str::to_owned)
                    .chain(options(index)),
            );
            // A node accepts connections before it has joined, and may then abort them.
            node.wait_for_log("Synchronized with group, ready for connections");
        }
        Self {
            members,
            _ports: locks,
        }
    }

    /// The first member is the primary.
    pub fn group(version: Version) -> Self {
        let members = ["--server-id=1", "--server-id=2"].map(|id| {
            let options = [
                id,
                "--performance-schema=ON",
                "--report-host=127.0.0.1",
                "--plugin-load-add=group_replication.so",
            ];
            Server::start(
                version,
                &[
                    &options[..],
                    &["--loose-group-replication-start-on-boot=OFF"],
                ]
                .concat(),
            )
        });
        let seed = members[0].port();
        for member in &members {
            let (port, is_first) = (member.port(), member.port() == seed);
            member.execute(&format!(
                "SET sql_log_bin = 0; CREATE USER member IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO member;
                 SET GLOBAL group_replication_group_name = '6f1c1a52-7d4e-4b7e-9d55-0b1e6c3a9f01',
                     GLOBAL group_replication_communication_stack = 'MYSQL',
                     GLOBAL group_replication_local_address = '127.0.0.1:{port}',
                     GLOBAL group_replication_group_seeds = '127.0.0.1:{seed}',
                     GLOBAL group_replication_ssl_mode = 'REQUIRED',
                     GLOBAL group_replication_recovery_use_ssl = ON,
                     GLOBAL group_replication_bootstrap_group = {is_first}"
            ));
        }
        for member in &members {
            let mut sql = member.session();
            sql.execute(&format!(
                "START GROUP_REPLICATION USER = 'member', PASSWORD = '{PASSWORD}'"
            ));
            let state = "SELECT member_state FROM performance_schema.replication_group_members WHERE member_id = @@server_uuid";
            wait_until("the member to join", || sql.value(state) == "ONLINE");
        }
        Self {
            members,
            _ports: Vec::new(),
        }
    }

    /// The value for `--source` that names both.
    pub fn url(&self) -> String {
        format!(
            "{},127.0.0.1:{}",
            self.members[0].url(),
            self.members[1].port()
        )
    }
}
