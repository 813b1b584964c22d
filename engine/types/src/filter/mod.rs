//! Which tables and columns are captured.

mod pattern;
mod working_copy;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use self::pattern::Glob;
pub use self::pattern::Pattern;
pub use self::working_copy::originals;
use crate::definition::fold_case;
use crate::error::Error;
use crate::row::TableName;

pub const SYSTEM_SCHEMAS: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

/// Where `revert --apply` notes what it has undone. Like a system schema, it is captured only by name.
pub const REVERTS_SCHEMA: &str = "_binspool_reverts";

/// Where the MySQL sink keeps its checkpoint. On the source's own server, each captured one would cause the next.
pub const SINKS_SCHEMA: &str = "_binspool";

/// What MySQL, MariaDB, their plugins and their hosted forms keep in the `mysql` database.
const SERVERS_OWN_TABLES: &str = "audit_log_* aurora_* backup_history backup_progress backup_sbt_history \
    column_stats columns_priv component db default_roles engine_cost event firewall_* func general_log* \
    global_grants global_priv gtid_executed gtid_slave_pos* ha_health_check heartbeat help_* host \
    index_stats innodb_index_stats innodb_table_stats ndb_* password_history password_reuse_check_history \
    plugin proc procs_priv proxies_priv rds_* replication_* role_edges roles_mapping server_cost servers \
    slave_* slow_log* spider_* table_stats tables_priv time_zone* transaction_registry user wsrep_*";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
    exclude_columns: Vec<Pattern>,
    system_schemas: bool,
    user_tables_of_mysql: bool,
}

/// A filter's patterns as the user wrote them, for a log to remember.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FilterTexts {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub exclude_columns: Vec<String>,
}

impl Filter {
    pub fn texts(&self) -> FilterTexts {
        let [include, exclude, exclude_columns] =
            [&self.include, &self.exclude, &self.exclude_columns]
                .map(|patterns| patterns.iter().map(|it| it.text().to_owned()).collect());
        FilterTexts {
            include,
            exclude,
            exclude_columns,
        }
    }

    /// Whether it lets anything of this table through that `earlier` kept out.
    pub fn is_wider_for(&self, name: &TableName, earlier: &Self) -> bool {
        let is_lifted = |(_, old): (usize, &Pattern)| {
            self.exclude_columns.iter().all(|it| it.key() != old.key())
        };
        self.captures(name)
            && (!earlier.captures(name) || earlier.column_patterns_of(name).any(is_lifted))
    }

    pub fn new(
        include: &[String],
        exclude: &[String],
        exclude_columns: &[String],
    ) -> Result<Self, Error> {
        Ok(Self {
            include: Pattern::of_tables("--include", include)?,
            exclude: Pattern::of_tables("--exclude", exclude)?,
            exclude_columns: Pattern::of_columns("--exclude-column", exclude_columns)?,
            ..Self::default()
        })
    }

    /// The tables that one pattern of `option` names.
    pub fn only(option: &'static str, pattern: &str) -> Result<Self, Error> {
        Ok(Self {
            include: Pattern::of_tables(option, &[pattern.to_owned()])?,
            ..Self::default()
        })
    }

    /// Also leaves out the tables that `option` has named.
    pub fn without(mut self, option: &'static str, tables: &[String]) -> Result<Self, Error> {
        self.exclude.extend(Pattern::of_tables(option, tables)?);
        Ok(self)
    }

    /// Takes only the tables that `option` has named, if it has named any.
    pub fn within(mut self, option: &'static str, tables: &[String]) -> Result<Self, Error> {
        self.include = Pattern::of_tables(option, tables)?;
        Ok(self)
    }

    /// Captures the system schemas too.
    pub fn everything() -> Self {
        Self {
            system_schemas: true,
            ..Self::default()
        }
    }

    /// Also captures the tables that people made in the `mysql` database, as test files have them.
    pub fn with_user_tables_of_mysql(mut self) -> Self {
        self.user_tables_of_mysql = true;
        self
    }

    /// Differs between filters that may capture different changes. Logs and checkpoints store it,
    /// so it must stay the same in every release.
    pub fn digest(&self) -> u32 {
        fn sorted(patterns: &[Pattern]) -> BTreeSet<Vec<&[String]>> {
            patterns.iter().map(Pattern::pieces).collect()
        }
        let parts = (
            sorted(&self.include),
            sorted(&self.exclude),
            sorted(&self.exclude_columns),
            self.system_schemas,
            self.user_tables_of_mysql,
        );
        crc32fast::hash(&serde_json::to_vec(&parts).expect("text is always JSON"))
    }

    pub fn captures(&self, name: &TableName) -> bool {
        let (db, table) = (fold_case(&name.db), fold_case(&name.table));
        let is_table = |glob: &Glob| glob.matches(&table);
        self.admits(&db, || is_servers_own(&table), is_table, is_table)
    }

    /// Whether any table in `db` could be captured.
    pub fn captures_database(&self, db: &str) -> bool {
        self.admits(&fold_case(db), || false, |_| true, Glob::matches_all)
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.include
            .iter()
            .chain(&self.exclude)
            .chain(&self.exclude_columns)
    }

    /// Whether an `--include` names this database.
    pub fn names_database(&self, db: &str) -> bool {
        self.include
            .iter()
            .any(|pattern| !pattern.db.matches_all() && pattern.matches_database(db))
    }

    pub fn has_column_patterns(&self) -> bool {
        !self.exclude_columns.is_empty()
    }

    /// Whether a pattern names this column, of this table or of the one that it is a working copy of.
    pub fn excludes_column(&self, name: &TableName, column: &str) -> bool {
        self.column_patterns_of(name)
            .any(|(_, pattern)| pattern.matches_column(column))
    }

    /// Whether a column of this table could be excluded.
    pub fn excludes_columns_of(&self, name: &TableName) -> bool {
        self.column_patterns_of(name).next().is_some()
    }

    /// The `--exclude-column` patterns that apply to this table, each with its index among all.
    pub fn column_patterns_of(&self, name: &TableName) -> impl Iterator<Item = (usize, &Pattern)> {
        let patterns = self.exclude_columns.iter().enumerate();
        patterns.filter(|(_, pattern)| pattern.matches_table(name))
    }

    fn admits(
        &self,
        db: &str,
        is_servers_own: impl Fn() -> bool,
        included: impl Fn(&Glob) -> bool,
        excluded: impl Fn(&Glob) -> bool,
    ) -> bool {
        let is_users = self.user_tables_of_mysql && db == "mysql" && !is_servers_own();
        let is_system =
            SYSTEM_SCHEMAS.contains(&db) || [REVERTS_SCHEMA, SINKS_SCHEMA].contains(&db);
        let must_be_named = !self.system_schemas && !is_users && is_system;
        let includes = |it: &Pattern| {
            (!must_be_named || it.db.is_literal()) && it.db.matches(db) && included(&it.table)
        };
        let excludes = |it: &Pattern| it.db.matches(db) && excluded(&it.table);
        (self.include.is_empty() && !must_be_named || self.include.iter().any(includes))
            && !self.exclude.iter().any(excludes)
    }
}

fn is_servers_own(table: &str) -> bool {
    SERVERS_OWN_TABLES
        .split(' ')
        .any(|own| match own.strip_suffix('*') {
            Some(start) => table.starts_with(start),
            None => table == own,
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_pinned_and_ignores_order_and_case() {
        let digest = |include| filter(include, &["a.x"], &["a.b.c"]).unwrap().digest();
        assert_eq!(digest(&["a.*", "b.t"]), 2478611292);
        assert_eq!(digest(&["B.T", "a.*", "b.t"]), digest(&["a.*", "b.t"]));
        assert_ne!(digest(&["a.*"]), digest(&["a.*", "b.t"]));
    }

    fn filter(include: &[&str], exclude: &[&str], columns: &[&str]) -> Result<Filter, Error> {
        let owned = |texts: &[&str]| texts.iter().map(|&text| text.into()).collect::<Vec<_>>();
        Filter::new(&owned(include), &owned(exclude), &owned(columns))
    }

    fn name(db: &str, table: &str) -> TableName {
        TableName {
            db: db.into(),
            table: table.into(),
        }
    }

    #[test]
    fn patterns_match_whole_names_in_any_case() {
        for (pattern, db, table, captured) in [
            ("shop.*", "SHOP", "t", true),
            ("shop.*", "shop2", "t", false),
            ("*.ÖL", "d", "öl", true),
            ("d.a*b*a", "d", "aba", true),
            ("d.a*a", "d", "a", false),
            ("d.a*b*c*d", "d", "acbd", false),
            ("d.a_", "d", "ab", false),
            (r"a\.b.c", "a.b", "c", true),
            (r"a\.b.c", "a", "b.c", false),
            (r"d.\*", "d", "t", false),
            (r"d.\*\\", "d", r"*\", true),
            ("*.*", "mysql", "user", false),
            ("my*.*", "mysql", "user", false),
            ("mysql.u*", "mysql", "user", true),
        ] {
            let filter = filter(&[pattern], &[], &[]).unwrap();
            assert_eq!(filter.captures(&name(db, table)), captured, "{pattern}");
        }
    }

    #[test]
    fn exclusion_wins_and_system_schemas_are_out() {
        let filter = filter(&[], &["a.*", "b.t"], &[]).unwrap();
        assert!(!filter.captures(&name("b", "t")) && filter.captures(&name("b", "u")));
        let databases = ["a", "b", "sys"].map(|db| filter.captures_database(db));
        assert_eq!(databases, [false, true, false]);
        assert!(Filter::everything().captures(&name("mysql", "user")));
    }

    #[test]
    fn a_sinks_checkpoint_is_captured_only_by_name() {
        let captures = |include| {
            filter(include, &[], &[])
                .unwrap()
                .captures(&name("_binspool", "checkpoints"))
        };
        assert_eq!(
            [&[][..], &["*.*"], &["_binspool.*"]].map(captures),
            [false, false, true]
        );
    }

    #[test]
    fn peoples_tables_in_mysql_can_be_told_from_the_servers() {
        let filter = filter(&[], &["mysql.skipped"], &[])
            .unwrap()
            .with_user_tables_of_mysql();
        let tables = ["users", "user", "time_zone_name", "skipped"];
        assert_eq!(
            tables.map(|table| filter.captures(&name("mysql", table))),
            [true, false, false, false]
        );
        assert!(!filter.captures(&name("sys", "users")));
    }

    #[test]
    fn a_column_is_excluded_from_working_copies_too() {
        let filter = filter(&[], &[], &["d.users.pass*"]).unwrap();
        for table in ["users", "_users_gho", "__users_new"] {
            assert!(filter.excludes_column(&name("d", table), "Password"));
            assert!(!filter.excludes_column(&name("d", table), "id"));
        }
        assert!(!filter.excludes_columns_of(&name("d", "users_new")));
    }

    #[test]
    fn a_pattern_of_the_wrong_shape_is_refused() {
        for pattern in ["", "shop", "shop.", ".t", "a.b.c", "a.b,c.d", r"a.b\"] {
            let error = filter(&[pattern], &[], &[]).unwrap_err();
            assert!(error.cause.contains("db.table"), "{pattern}");
        }
        assert!(filter(&[], &[], &["d.t"]).is_err());
    }
}
