//! What the account may do. Each grant is tried, since roles and proxies make `SHOW GRANTS` a poor guide.

use binspool_io::mysql::Connection;
use binspool_mysql::schema::TableList;
use binspool_mysql::sql::{quote_account, quote_table};
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;
use binspool_types::server::ServerError;

use super::findings::Findings;

const DENIED: [u16; 2] = [1045, 1227];
const TABLE_DENIED: u16 = 1142;

pub struct Account {
    /// As `GRANT` takes it.
    quoted: String,
}

impl Account {
    pub async fn read(connection: &mut Connection) -> Result<Self, Error> {
        let rows = connection.rows("SELECT CURRENT_USER()").await?;
        Ok(Self {
            quoted: quote_account(&rows.concat().concat()),
        })
    }

    pub fn name(&self) -> &str {
        &self.quoted
    }

    fn grant(&self, privilege: &str, on: &str) -> String {
        format!("GRANT {privilege} ON {on} TO {};", self.quoted)
    }

    fn judge(
        &self,
        privilege: &'static str,
        refusal: Option<&ServerError>,
        has_binlog: bool,
        findings: &mut Findings,
    ) {
        match refusal {
            Some(error) if DENIED.contains(&error.code) => {
                findings.fail(privilege, "not granted", &[&self.grant(privilege, "*.*")]);
            }
            Some(error) if has_binlog => {
                let fault = format!("the server answers with {error}");
                findings.fail(privilege, &fault, &["Mend what it names"]);
            }
            _ => findings.ok(privilege, "granted"),
        }
    }

    /// Ends with a dump, which uses the connection up.
    pub async fn try_replication(
        &self,
        mut connection: Connection,
        has_binlog: bool,
        findings: &mut Findings,
    ) -> Result<(), Error> {
        let files = connection.query("SHOW BINARY LOGS").await?;
        self.judge(
            "REPLICATION CLIENT",
            files.as_ref().err(),
            has_binlog,
            findings,
        );
        let newest = files
            .ok()
            .and_then(|mut files| files.pop()?.into_iter().next());
        let dump = connection.try_dump(newest.unwrap_or_default()).await?;
        self.judge(
            "REPLICATION SLAVE",
            dump.as_ref().err(),
            has_binlog,
            findings,
        );
        Ok(())
    }

    /// Reads the definition of each captured table, as `run` will.
    pub async fn try_select(
        &self,
        connection: &mut Connection,
        filter: &Filter,
        findings: &mut Findings,
    ) -> Result<(), Error> {
        let on_everything = self.grant("SELECT", "*.*");
        let sql = "SELECT SCHEMA_NAME FROM information_schema.SCHEMATA \
                   WHERE SCHEMA_NAME NOT IN ('information_schema', 'performance_schema') LIMIT 1";
        if connection.rows(sql).await?.is_empty() {
            findings.fail("SELECT", "the account sees no database", &[&on_everything]);
            return Ok(());
        }
        let (mut readable, mut refused) = (0, Vec::new());
        for row in connection.rows(&TableList::default().query()).await? {
            let Ok([db, table]) = <[String; 2]>::try_from(row) else {
                continue;
            };
            let name = TableName { db, table };
            if filter.captures(&name) {
                let quoted = quote_table(&name);
                match connection
                    .query(&format!("SHOW CREATE TABLE {quoted}"))
                    .await?
                {
                    Ok(_) => readable += 1,
                    Err(error) if error.code == TABLE_DENIED => {
                        refused.push(self.grant("SELECT", &quoted))
                    }
                    // The table was dropped meanwhile, or is broken, and either way has no changes.
                    Err(_) => {}
                }
            }
        }
        if !refused.is_empty() {
            let fault = format!(
                "captured tables whose definition is refused: {}",
                refused.len()
            );
            findings.fail(
                "SELECT",
                &fault,
                &refused.iter().map(String::as_str).collect::<Vec<_>>(),
            );
        } else if readable == 0 {
            let remedy = [
                "Check --include and --exclude; or, if there are tables that it cannot see:",
                &on_everything,
            ];
            findings.warn("SELECT", "the account sees no table to capture", &remedy);
        } else {
            findings.ok(
                "SELECT",
                &format!("captured tables that the account sees: {readable}"),
            );
        }
        Ok(())
    }
}
