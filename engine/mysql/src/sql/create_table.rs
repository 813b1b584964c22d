//! `CREATE TABLE`, and MariaDB's sequences, which are tables of one row.

use super::ast::{AlterAction, Definition, SchemaStatement};
use super::context::SqlContext;
use super::parser::{Parsed, Parser};

const QUERY_STARTS: &[&str] = &["SELECT", "WITH", "VALUES", "TABLE"];

const PLAIN_OPTIONS: &[&str] = &[
    "AUTOEXTEND_SIZE",
    "AUTO_INCREMENT",
    "AVG_ROW_LENGTH",
    "CHECKSUM",
    "COMMENT",
    "COMPRESSION",
    "CONNECTION",
    "DATA DIRECTORY",
    "DELAY_KEY_WRITE",
    "ENCRYPTION",
    "ENGINE_ATTRIBUTE",
    "INDEX DIRECTORY",
    "INSERT_METHOD",
    "KEY_BLOCK_SIZE",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "PAGE_CHECKSUM",
    "PASSWORD",
    "ROW_FORMAT",
    "SECONDARY_ENGINE",
    "SECONDARY_ENGINE_ATTRIBUTE",
    "SEQUENCE",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
    "STORAGE",
    "TABLESPACE",
    "TABLE_CHECKSUM",
    "TRANSACTIONAL",
    "UNION",
];

impl Parser<'_> {
    pub(super) fn create_table(&mut self) -> Parsed<SchemaStatement> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = self.table_name()?;
        let query = self.find_query();
        Ok(SchemaStatement::CreateTable {
            name,
            if_not_exists,
            replaces: false,
            // Only the server knows a query's columns.
            definition: query.map_or_else(|| self.definition(), |query| query.stuck()),
            copies_rows: query.is_some(),
        })
    }

    fn find_query(&self) -> Option<Self> {
        let mut scan = *self;
        while !scan.at_end() {
            let mut inner = scan;
            while inner.eat("(") {}
            if inner.at_any(QUERY_STARTS) && !inner.at("WITH SYSTEM VERSIONING") {
                return Some(inner);
            }
            scan.skip().ok()?;
        }
        None
    }

    fn definition(&mut self) -> Parsed<Definition> {
        if self.eat_any(&["LIKE", "( LIKE"]) {
            return self.table_name().map(Definition::Like);
        }
        let mut actions = Vec::new();
        self.table_items(false, &mut actions)?;
        while !self.at_end() {
            if self.eat_any(&["PARTITION BY", "START TRANSACTION"]) {
                break;
            } else if !self.eat(",") {
                self.table_options(&mut actions)?;
            }
        }
        Ok(Definition::Actions(actions))
    }

    /// Columns and indexes in parentheses.
    pub(super) fn table_items(
        &mut self,
        if_not_exists: bool,
        actions: &mut Vec<AlterAction>,
    ) -> Parsed<()> {
        self.list_in_parentheses(|parser| {
            if parser.at_index() {
                return parser.index(actions);
            }
            let name = parser.column_name()?;
            parser.column(name, None, if_not_exists, actions)
        })?;
        Ok(())
    }

    /// One or more options, up to a comma.
    pub(super) fn table_options(&mut self, actions: &mut Vec<AlterAction>) -> Parsed<()> {
        let mut charset = None;
        loop {
            if self.eat("WITH SYSTEM VERSIONING") {
                actions.push(AlterAction::SystemVersioning(true));
            } else if self.eat_any(&["ENGINE", "STORAGE ENGINE"]) {
                self.eat("=");
                actions.push(AlterAction::Engine(
                    self.name_or_text()?.to_ascii_lowercase(),
                ));
            } else if !self.charset_option(&mut charset)? {
                self.plain_table_option()?;
            }
            if self.at_item_end() || self.at("START TRANSACTION") {
                actions.extend(charset.map(AlterAction::DefaultCharset));
                return Ok(());
            }
        }
    }

    /// Any other option is a name and a value. Without an equals sign, an unknown one could be anything.
    fn plain_table_option(&mut self) -> Parsed<()> {
        if !self.eat_any(PLAIN_OPTIONS) {
            self.name()?;
            self.expect("=")?;
        }
        self.eat("=");
        self.skip_value()
    }

    pub(super) fn create_sequence(&mut self) -> Parsed<SchemaStatement> {
        Ok(SchemaStatement::CreateTable {
            if_not_exists: self.eat("IF NOT EXISTS"),
            replaces: false,
            name: self.table_name()?,
            definition: self.sequence_definition(),
            copies_rows: false,
        })
    }

    pub(super) fn alter_sequence(&mut self) -> Parsed<SchemaStatement> {
        self.eat("IF EXISTS");
        Ok(SchemaStatement::AlterTable {
            name: self.table_name()?,
            actions: self.sequence_type().and_then(|changed| match changed {
                Some(_) => self.stuck(),
                None => Ok(Vec::new()),
            }),
            others: Vec::new(),
            renamed_columns: Vec::new(),
            unlogged: Vec::new(),
        })
    }

    /// The type after `AS`, as SQL.
    fn sequence_type(&mut self) -> Parsed<Option<String>> {
        while !self.at_end() {
            if self.eat("AS") {
                let kind = self.data_type(String::new())?.column.kind;
                let unsigned = self.eat("UNSIGNED");
                // The display width is the type's own, plus one, plus one for a sign.
                let width = kind.default_width(true).unwrap_or(20) + 2;
                let sign = if unsigned { " unsigned" } else { "" };
                return Ok(Some(format!("{}({}){sign}", kind.name(), width.min(21))));
            }
            self.skip()?;
        }
        Ok(None)
    }

    fn sequence_definition(&mut self) -> Parsed<Definition> {
        let value = self.sequence_type()?.unwrap_or_else(|| "bigint(21)".into());
        let sql = format!(
            "(next_not_cached_value {value} NOT NULL, minimum_value {value} NOT NULL, \
             maximum_value {value} NOT NULL, start_value {value} NOT NULL, \
             increment bigint(21) NOT NULL, cache_size bigint(21) unsigned NOT NULL, \
             cycle_option tinyint(1) unsigned NOT NULL, cycle_count bigint(21) NOT NULL)"
        );
        let session = SqlContext::of_printout("", self.session.dialect);
        let definition = Parser::new(sql.as_bytes(), &session).definition();
        definition.or_else(|_| self.stuck())
    }
}
