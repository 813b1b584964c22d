use std::collections::BTreeMap;

use binspool_mysql::wire::QueryResult;
use binspool_sim::model::Flavor;
use binspool_sim::plan::Plan;
use binspool_sim::targets::mysql::{self as model, Request, without_width};
use binspool_sim::targets::{Target, TargetKind};
use binspool_sinks::mysql::client::SqlClient;
use binspool_sinks::mysql::transport::{SqlConnection, SqlTransport};
use binspool_tests::{PASSWORD, Server, Sql, Version, wait_until};

use super::{filled, server_url};

#[test]
fn the_model_answers_as_the_servers_do() {
    for version in Version::selected_where(|it| it.is_mysql84() || it == Version::Mariadb118) {
        let server = Server::start(version, &["--max-allowed-packet=1048576"]);
        server.execute(&format!("CREATE USER writer IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON shop.* TO writer; GRANT ALL ON _binspool.* TO writer"));
        let client = SqlClient(server_url(&server.url_as("writer", PASSWORD)));
        let suits = |plan: &Plan| {
            (plan.dialect.flavor == Flavor::MariaDb) == version.is_mariadb()
                && !plan.dialect.has_vectors
                && plan.mix.ddl != 0
        };
        for (seed, target) in filled(TargetKind::MySql, suits).take(25) {
            let Target::MySql(model) = target else {
                unreachable!()
            };
            let mut replay = Replay {
                admin: server.session(),
                sessions: BTreeMap::new(),
                ids: BTreeMap::new(),
                definitions: BTreeMap::new(),
            };
            for (id, request, answers) in model.borrow().journal.iter().flatten() {
                replay
                    .repeat(&client, *id, request, answers)
                    .unwrap_or_else(|why| panic!("seed {seed} on {}: {why}", version.name()));
            }
            replay.sessions.clear();
            compare_rows(&model.borrow(), &mut replay.admin, seed);
            server.execute("DROP DATABASE IF EXISTS shop; DROP DATABASE _binspool");
        }
    }
}

struct Replay {
    admin: Sql,
    sessions: BTreeMap<u64, Box<dyn SqlConnection>>,
    /// The server's id for each session of the model.
    ids: BTreeMap<String, String>,
    /// What the server has printed, for each table and each definition of the model's.
    definitions: BTreeMap<(String, String), String>,
}

impl Replay {
    fn repeat(
        &mut self,
        client: &SqlClient,
        id: u64,
        request: &Request,
        expected: &model::Answers,
    ) -> Result<(), String> {
        let mut sql = match request {
            Request::Open => {
                let mut session = client.connect().unwrap();
                session.allow_several_statements(true).unwrap().unwrap();
                session.send(b"SELECT CONNECTION_ID()", 1).unwrap();
                self.ids.insert(
                    id.to_string(),
                    session.receive().unwrap().unwrap().rows[0][0]
                        .clone()
                        .unwrap(),
                );
                self.sessions.insert(id, session);
                return Ok(());
            }
            Request::Close => {
                self.sessions.remove(&id);
                self.wait_for_end(&id.to_string());
                return Ok(());
            }
            Request::Query(sql) => sql.clone(),
        };
        let text = String::from_utf8_lossy(&sql).into_owned();
        let victim = text.strip_prefix("KILL ");
        if let Some(victim) = victim {
            sql = format!("KILL {}", self.ids[victim]).into();
        }
        let session = self.sessions.get_mut(&id).unwrap();
        let sent = session.send(&sql, expected.as_ref().map_or(1, |answers| answers.len()));
        let Some(expected) = expected else {
            let is_gone = !matches!(sent.and_then(|()| session.receive()), Ok(Ok(_)));
            return is_gone
                .then_some(())
                .ok_or(format!("a killed session ran {text}"));
        };
        for wanted in expected {
            let found = self.sessions.get_mut(&id).unwrap().receive().unwrap();
            let is_same = match (wanted, &found) {
                // These settings are optional, so the server may refuse them for lack of a privilege.
                (Ok(_), Err(found)) if text.starts_with("SET ") && found.code == 1227 => true,
                (Ok(wanted), Ok(found)) => self.is_same(&text, wanted, found),
                // The servers differ in which of the two they name for a missing database.
                (Err(wanted), Err(found)) => {
                    wanted.code == found.code || [wanted.code, found.code] == [1146, 1049]
                }
                _ => false,
            };
            if !is_same {
                return Err(format!(
                    "to {text}\nthe model says {wanted:?}\nthe server says {found:?}"
                ));
            }
        }
        victim.inspect(|victim| self.wait_for_end(victim));
        Ok(())
    }

    fn wait_for_end(&mut self, id: &str) {
        let sql = format!(
            "SELECT 1 FROM information_schema.processlist WHERE id = {}",
            self.ids[id]
        );
        wait_until("the session has ended", || self.admin.rows(&sql).is_empty());
    }

    fn is_same(&mut self, sql: &str, wanted: &QueryResult, found: &QueryResult) -> bool {
        let rows = |result: &QueryResult| {
            let cell = |cell: &Option<String>| cell.as_deref().map(without_width);
            let mut rows: Vec<Vec<_>> = result
                .rows
                .iter()
                .map(|row| row.iter().map(cell).collect())
                .collect();
            // The model knows no collations and no cardinalities.
            for (word, at) in [("collation_name", 7), ("cardinality", 3)] {
                rows.iter_mut()
                    .filter(|_| sql.contains(word))
                    .for_each(|row| row[at] = None);
            }
            rows.sort();
            rows
        };
        if sql.starts_with("SHOW CREATE") {
            // The sink only tells definitions apart, so the model's must differ exactly when the server's do.
            let [wanted, found] = [wanted, found].map(|it| it.rows[0][1].clone().unwrap());
            let mut known = self.definitions.iter().filter(|((name, _), _)| name == sql);
            let is_same = known.all(|((_, model), real)| (*model == wanted) == (*real == found));
            self.definitions.insert((sql.into(), wanted), found);
            is_same
        } else if sql.contains("IS_USED_LOCK") {
            wanted.rows[0][0].as_ref().map(|id| &self.ids[id]) == found.rows[0][0].as_ref()
        } else {
            // The sink reads no count of a replace or of DDL.
            let is_counted = ["INSERT", "UPDATE", "DELETE"]
                .iter()
                .any(|verb| sql.starts_with(verb))
                && !sql.contains("REPLACE INTO");
            let [wanted_count, found_count] =
                [wanted, found].map(|it| (it.completion.count, it.completion.has_more));
            rows(wanted) == rows(found) && (!is_counted || wanted_count == found_count)
        }
    }
}

fn compare_rows(model: &model::Server, admin: &mut Sql, seed: u64) {
    admin.execute("SET character_set_results = NULL, time_zone = '+00:00'");
    for ([db, name], table) in &model.tables {
        let columns = table.columns.iter().map(|column| {
            let is_number = ["enum", "set", "bit"]
                .iter()
                .any(|it| column.declared.starts_with(it));
            format!("`{}`{}", column.name, if is_number { " + 0" } else { "" })
        });
        let mut found = admin.raw_rows(&format!(
            "SELECT {} FROM `{db}`.`{name}`",
            columns.collect::<Vec<_>>().join(", ")
        ));
        let cell = |cell: &model::Cell| cell.as_deref().map(<[u8]>::to_vec);
        let mut wanted: Vec<Vec<_>> = table
            .rows
            .values()
            .map(|row| row.iter().map(cell).collect())
            .collect();
        found.sort();
        wanted.sort();
        assert_eq!(
            wanted,
            found,
            "seed {seed}, {db}.{name}: {}",
            table.printed(name)
        );
    }
}
