//! Tells statements apart, and reads the short ones.

use binspool_types::change::StatementKind;
use binspool_types::xa::XaId;

use super::ast::{CharsetChoice, ParsedStatement, PlainStatement, SchemaStatement};
use super::lexer::TokenKind;
use super::parser::{Parsed, Parser};

/// Verbs that change neither a table's rows nor its definition.
const HARMLESS: &[&str] = &[
    "CACHE",
    "CHECK",
    "CHECKSUM",
    "FLUSH",
    "GRANT",
    "INSTALL",
    "LOCK",
    "OPTIMIZE",
    "RELEASE",
    "REPAIR",
    "REVOKE",
    "SET",
    "SHOW",
    "UNINSTALL",
    "UNLOCK",
    "USE",
];

impl Parser<'_> {
    /// Reads the whole statement. One that is not recognised counts as DML on any table.
    pub fn statement(mut self) -> ParsedStatement {
        self.classify()
            .unwrap_or(ParsedStatement::Plain(PlainStatement::Dml { tables: None }))
    }

    fn classify(&mut self) -> Parsed<ParsedStatement> {
        while self.eat("SET STATEMENT") {
            while !self.eat("FOR") {
                self.skip()?;
            }
        }
        Ok(if self.at_end() {
            ParsedStatement::Empty
        } else if self.at_any(HARMLESS) {
            ParsedStatement::Plain(PlainStatement::Other)
        } else if self.eat_any(&["BEGIN", "START TRANSACTION"]) {
            ParsedStatement::Plain(PlainStatement::Begin)
        } else if self.eat("COMMIT") {
            ParsedStatement::Plain(PlainStatement::Commit)
        } else if self.eat("SAVEPOINT") {
            ParsedStatement::Plain(PlainStatement::Savepoint(
                self.session.dialect.savepoint_key(&self.name()?),
            ))
        } else if self.eat_any(&["ROLLBACK WORK", "ROLLBACK"]) {
            self.rollback()?
        } else if self.eat("XA") {
            self.xa()?
        } else if self.eat("CREATE") {
            self.create()
        } else if self.eat("ALTER") {
            self.alter()
        } else if self.eat("DROP") {
            self.drop()
        } else if self.eat_any(&["RENAME TABLE", "RENAME TABLES"]) {
            ParsedStatement::Schema(StatementKind::RenameTable, self.rename_tables())
        } else if self.eat("RENAME USER") {
            ParsedStatement::Plain(PlainStatement::Other)
        } else if self.eat_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
            let table = self.table_name().map(SchemaStatement::Truncate);
            ParsedStatement::Schema(StatementKind::Truncate, table)
        } else if self.eat("ANALYZE") {
            self.analyze()?
        } else {
            self.dml()?
        })
    }

    fn dml(&mut self) -> Parsed<ParsedStatement> {
        let tables = Some(self.changed_tables()?);
        Ok(ParsedStatement::Plain(PlainStatement::Dml { tables }))
    }

    /// MariaDB's `ANALYZE UPDATE` runs the update.
    fn analyze(&mut self) -> Parsed<ParsedStatement> {
        if self.at_any(&["TABLE", "TABLES", "LOCAL", "NO_WRITE_TO_BINLOG"]) {
            return Ok(ParsedStatement::Plain(PlainStatement::Other));
        }
        if self.eat("FORMAT =") {
            self.advance();
        }
        self.dml()
    }

    fn rollback(&mut self) -> Parsed<ParsedStatement> {
        if !self.eat("TO") {
            return Ok(ParsedStatement::Plain(PlainStatement::Rollback));
        }
        if !self.ahead().at_end() {
            self.eat("SAVEPOINT");
        }
        let name = match (self.rest(), self.name()) {
            (_, Ok(name)) if self.at_end() => name,
            // MySQL 5.7 does not double a backtick here.
            ([b'`', name @ .., b'`'], _) => self.session.decode(name),
            (_, name) => name?,
        };
        Ok(ParsedStatement::Plain(PlainStatement::RollbackTo(
            self.session.dialect.savepoint_key(&name),
        )))
    }

    fn xa(&mut self) -> Parsed<ParsedStatement> {
        if self.eat_any(&["START", "BEGIN"]) {
            Ok(ParsedStatement::Plain(PlainStatement::XaStart))
        } else if self.eat("END") {
            Ok(ParsedStatement::Plain(PlainStatement::XaEnd))
        } else if self.eat("COMMIT") {
            self.xa_id()
                .map(|id| ParsedStatement::Plain(PlainStatement::XaCommit(id)))
        } else {
            self.expect("ROLLBACK")?;
            self.xa_id()
                .map(|id| ParsedStatement::Plain(PlainStatement::XaRollback(id)))
        }
    }

    fn xa_id(&mut self) -> Parsed<XaId> {
        let mut id = XaId {
            format: 1,
            gtrid: self.text().or_else(|_| self.binary_literal())?,
            bqual: Vec::new(),
        };
        if self.eat(",") {
            id.bqual = self.text().or_else(|_| self.binary_literal())?;
        }
        if self.eat(",") {
            // The server prints a long here, but keeps only its low half in the prepare event.
            let digits = str::from_utf8(self.token.raw).unwrap_or_default();
            id.format = digits.parse::<u64>().or_else(|_| self.stuck())? as u32;
        }
        Ok(id)
    }

    fn create(&mut self) -> ParsedStatement {
        let or_replace = self.eat("OR REPLACE");
        self.eat_any(&["ONLINE", "OFFLINE"]);
        let note_replace = |mut statement| {
            if let SchemaStatement::CreateTable { replaces, .. }
            | SchemaStatement::CreateDatabase { replaces, .. } = &mut statement
            {
                *replaces = or_replace;
            }
            statement
        };
        if self.eat("TABLE") {
            ParsedStatement::Schema(
                StatementKind::CreateTable,
                self.create_table().map(note_replace),
            )
        } else if self.eat("SEQUENCE") {
            ParsedStatement::Schema(
                StatementKind::CreateTable,
                self.create_sequence().map(note_replace),
            )
        } else if self.eat_any(&["DATABASE", "SCHEMA"]) {
            ParsedStatement::Schema(
                StatementKind::CreateDatabase,
                self.create_database().map(note_replace),
            )
        } else if self.at("INDEX")
            || self.at_any(&["UNIQUE", "FULLTEXT", "SPATIAL INDEX", "VECTOR"])
        {
            ParsedStatement::Schema(StatementKind::CreateIndex, self.create_index(or_replace))
        } else {
            self.create_object()
        }
    }

    fn alter(&mut self) -> ParsedStatement {
        let mut ignores = false;
        while self.at_any(&["ONLINE", "OFFLINE", "IGNORE"]) {
            ignores |= self.at("IGNORE");
            self.advance();
        }
        if self.eat("TABLE") {
            ParsedStatement::Schema(StatementKind::AlterTable, self.alter_table(ignores))
        } else if self.eat("SEQUENCE") {
            ParsedStatement::Schema(StatementKind::AlterTable, self.alter_sequence())
        } else if self.eat_any(&["DATABASE", "SCHEMA"]) {
            ParsedStatement::Schema(StatementKind::AlterDatabase, self.alter_database())
        } else {
            ParsedStatement::Plain(PlainStatement::Other)
        }
    }

    fn drop(&mut self) -> ParsedStatement {
        self.eat_any(&["ONLINE", "OFFLINE"]);
        if self.eat_any(&["TABLE", "TABLES", "SEQUENCE"]) {
            self.eat("IF EXISTS");
            let tables = self.list(Self::table_name).map(SchemaStatement::DropTables);
            ParsedStatement::Schema(StatementKind::DropTable, tables)
        } else if self.eat_any(&["DATABASE", "SCHEMA"]) {
            self.eat("IF EXISTS");
            let database = self.database_name().map(SchemaStatement::DropDatabase);
            ParsedStatement::Schema(StatementKind::DropDatabase, database)
        } else if self.eat("INDEX") {
            ParsedStatement::Schema(StatementKind::DropIndex, self.drop_index())
        } else {
            self.drop_object()
        }
    }

    fn rename_tables(&mut self) -> Parsed<SchemaStatement> {
        let if_exists = self.eat("IF EXISTS");
        let pairs = self.list(|parser| {
            let from = parser.table_name()?;
            parser.skip_wait();
            parser.expect("TO")?;
            Ok([from, parser.table_name()?])
        })?;
        self.expect_end()?;
        Ok(SchemaStatement::RenameTables { pairs, if_exists })
    }

    fn create_database(&mut self) -> Parsed<SchemaStatement> {
        Ok(SchemaStatement::CreateDatabase {
            if_not_exists: self.eat("IF NOT EXISTS"),
            replaces: false,
            name: self.database_name()?,
            charset: self.database_options(),
        })
    }

    fn alter_database(&mut self) -> Parsed<SchemaStatement> {
        const RESERVED: &[&str] = &["DEFAULT", "CHARACTER", "CHAR", "COLLATE", "READ"];
        // These words may also be names, unless a value follows.
        let next = self.ahead();
        let is_option = self.at_any(&["CHARSET", "ENCRYPTION", "COMMENT"])
            && (next.at("=") || next.token.kind == TokenKind::Text);
        let name = if is_option || self.at_any(RESERVED) {
            self.session.dialect.stored_name(self.session.default_db)
        } else {
            self.database_name()?
        };
        let charset = self.database_options();
        Ok(SchemaStatement::AlterDatabase { name, charset })
    }

    fn database_options(&mut self) -> Parsed<Option<CharsetChoice>> {
        let mut choice = None;
        while !self.at_end() {
            if !self.charset_option(&mut choice)? {
                self.skip()?;
            }
        }
        Ok(choice)
    }
}
