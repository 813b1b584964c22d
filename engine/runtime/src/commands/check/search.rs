//! What an index or a topic needs of the source in order to equal its table.

use binspool_io::mysql::Connection;
use binspool_mysql::sql::quote_table;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;
use binspool_types::server::Flavor;

use super::findings::Findings;

const KEYLESS: &str = "SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_type = 'BASE TABLE' AND (table_schema, table_name) NOT IN (
        SELECT table_schema, table_name FROM information_schema.statistics WHERE non_unique = 0
        GROUP BY table_schema, table_name, index_name HAVING SUM(nullable = 'YES') = 0)";
const MOST_NAMED: usize = 10;

/// `filters` are those of capture and of the sink.
pub async fn judge(
    connection: &mut Connection,
    filters: [&Filter; 2],
    findings: &mut Findings,
) -> Result<(), Error> {
    let image = connection
        .rows("SELECT @@global.binlog_row_image")
        .await?
        .concat()
        .concat();
    if image != "FULL" {
        let fault = format!("binlog_row_image is {image}, and a document needs the whole row");
        findings.fail(
            "row image",
            &fault,
            &["SET GLOBAL binlog_row_image = 'FULL';"],
        );
    }
    let keyless: Vec<_> = tables(connection.rows(KEYLESS).await?, filters).collect();
    if !keyless.is_empty() {
        let remedy = "Give each a primary key, or leave it out with exclude= in the sink";
        findings.fail(
            "keys",
            &format!("there is none in {}", list(keyless)),
            &[remedy],
        );
    }
    Ok(())
}

/// Names the topics that keep a row's last record after a cascade has changed or deleted the row.
pub async fn judge_topics(
    connection: &mut Connection,
    filters: [&Filter; 2],
    topic_of: impl Fn(&TableName) -> String,
    findings: &mut Findings,
) -> Result<(), Error> {
    let version = connection.version();
    let native = connection
        .rows("SHOW GLOBAL VARIABLES LIKE 'innodb_native_foreign_keys'")
        .await?
        .concat();
    if version.flavor == Flavor::MySql && native.get(1).is_some_and(|it| it == "OFF") {
        return Ok(());
    }
    // `referential_constraints` needs more than SELECT on some servers.
    let mut cascaded = Vec::new();
    let sql = "SELECT DISTINCT table_schema, table_name FROM information_schema.key_column_usage
               WHERE referenced_table_name IS NOT NULL";
    for table in tables(connection.rows(sql).await?, filters) {
        let sql = format!("SHOW CREATE TABLE {}", quote_table(&table));
        let definition = connection
            .query(&sql)
            .await?
            .unwrap_or_default()
            .concat()
            .concat();
        let rules = [
            "DELETE CASCADE",
            "UPDATE CASCADE",
            "DELETE SET NULL",
            "UPDATE SET NULL",
        ];
        if rules.iter().any(|rule| definition.contains(rule)) {
            cascaded.push(topic_of(&table));
        }
    }
    if !cascaded.is_empty() {
        findings.warn(
            "cascades",
            &format!("foreign keys change rows without a record, so by key these topics go stale: {}", list(cascaded)),
&["Apply the `cascades` field of the parents' json records, or run `binspool resnapshot` from time to time"], );
    }
    Ok(())
}

fn tables(rows: Vec<Vec<String>>, filters: [&Filter; 2]) -> impl Iterator<Item = TableName> {
    let names = rows
        .into_iter()
        .flat_map(<[String; 2]>::try_from)
        .map(|[db, table]| TableName { db, table });
    names.filter(move |name| filters.iter().all(|filter| filter.captures(name)))
}

fn list(names: Vec<impl ToString>) -> String {
    let first: Vec<_> = names
        .iter()
        .take(MOST_NAMED)
        .map(ToString::to_string)
        .collect();
    first.join(", ")
        + if names.len() > MOST_NAMED {
            " and more"
        } else {
            ""
        }
}
