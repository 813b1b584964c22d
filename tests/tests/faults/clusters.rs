//! Failovers within a Galera cluster and a replication group.

use binspool_tests::{Capture, Cluster, Server, Version, wait_until};

use crate::ledger::{self, KIB, Watched};
use crate::support::assert_says;

/// Aria tables are not replicated, so their changes take GTIDs on one node only.
const LOCAL_WRITES: &str = "INSERT INTO d.local VALUES (1); INSERT INTO d.local VALUES (2)";

fn create_tables(server: &Server) {
    server.execute(ledger::TABLE);
    server.execute("CREATE TABLE d.local (id INT) ENGINE=Aria");
}

fn wait_for_rows(member: &Server, writer: &Server) {
    let (goal, mut sql) = (ledger::last_id(&mut writer.session()), member.session());
    wait_until("the other member", || {
        sql.try_execute("DO (SELECT 1 FROM d.t LIMIT 1)").is_ok()
            && ledger::last_id(&mut sql) == goal
    });
}

#[test]
fn galera_nodes_with_gtids_of_their_own_never_take_over_from_each_other() {
    for version in Version::selected_where(Version::has_galera) {
        let mut cluster = Cluster::galera(version, |_| Vec::new());
        create_tables(&cluster.members[0]);
        let both = Capture::from_source(&cluster.url(), &[]);
        both.run_to_end(&[]).failure(2, &["wsrep_gtid_mode"]);
        both.spawn("check", &["--source", &cluster.url()])
            .finish()
            .failure(2, &["Galera"]);

        // A load balancer hides that there are two.
        let [first, second] = &mut cluster.members;
        let proxy = crate::proxy::Proxy::to(first);
        let capture = Capture::from_source(&proxy.url(), &["--include", "d.t"]);
        capture.catch_up();
        ledger::write(first, KIB);
        first.execute(LOCAL_WRITES);
        capture.catch_up();
        first.stop();
        proxy.move_to(second);
        (0..3).for_each(|_| ledger::write(second, KIB));
        assert_eq!(capture.run_to_end(&[]).code, Some(3));
        assert_eq!(ledger::read(&capture, &[]).len(), 1);
    }
}

#[test]
fn galera_nodes_with_shared_gtids_fail_over_exactly() {
    let shared_only = |_| vec!["--wsrep-gtid-mode=ON".to_owned()];
    let with_local_domains = |node: usize| {
        [
            "--wsrep-gtid-mode=ON".into(),
            "--wsrep-gtid-domain-id=100".into(),
            format!("--gtid-domain-id={}", node + 1),
        ]
        .into()
    };
    for version in Version::selected_where(Version::has_galera) {
        for has_local_writes in [false, true] {
            let mut cluster = match has_local_writes {
                true => Cluster::galera(version, with_local_domains),
                false => Cluster::galera(version, shared_only),
            };
            create_tables(&cluster.members[0]);
            let capture = Capture::from_source(&cluster.url(), &["--include", "d.t"]);
            let run = Watched::run(&capture);
            let [first, second] = &mut cluster.members;
            ledger::write(first, 3 * KIB);
            wait_for_rows(second, first);
            if has_local_writes {
                second.execute(LOCAL_WRITES);
                first.execute(LOCAL_WRITES);
            }
            ledger::write(second, 2 * KIB);
            run.wait_for_all_of(second);
            first.stop();
            (0..3).for_each(|_| ledger::write(second, KIB));
            assert_says(&run.assert_ends_exact(second, &capture), "Galera node");
        }
    }
}

#[test]
fn a_replication_group_changes_its_primary_and_loses_a_member_exactly() {
    for version in Version::selected_where(Version::has_group_replication) {
        let mut group = Cluster::group(version);
        group.members[0].execute(ledger::TABLE);
        let capture = Capture::from_source(&group.url(), &[]);
        let run = Watched::run(&capture);
        let [first, second] = &mut group.members;
        ledger::write(first, 3 * KIB);
        let uuid = second.session().value("SELECT @@server_uuid");
        first.execute(&format!(
            "SELECT group_replication_set_as_primary('{uuid}')"
        ));
        wait_until("the new primary", || {
            second.session().value("SELECT @@super_read_only") == "0"
        });
        ledger::write(second, 2 * KIB);
        run.wait_for_all_of(second);

        // A member that has left the group goes on answering, with a binlog that no longer grows.
        first.execute("STOP GROUP_REPLICATION");
        ledger::write(second, KIB);
        run.assert_ends_exact(second, &capture);
    }
}
