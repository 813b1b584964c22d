//! Keeps the passwords of remote tables out of the DDL that is stored and emitted.

use super::context::SqlContext;
use super::lexer::TokenKind;
use super::parser::Parser;

/// Table and partition options of the FEDERATED, CONNECT and Spider engines.
const SECRET_OPTIONS: &[&str] = &["CONNECTION", "PASSWORD", "REMOTE_PASSWORD", "OPTION_LIST"];

/// The statement in UTF-8, with each secret option's value replaced.
pub fn without_secrets(sql: &[u8], session: &SqlContext<'_>) -> String {
    let mut parser = Parser::new(sql, session);
    let mut masked = String::new();
    let mut copied = 0;
    let mut depth = 0_usize;
    let mut in_partitions = false;
    while parser.token.kind != TokenKind::End {
        // Among the columns, `password = 'x'` is an expression.
        let among_options = depth == 0 || in_partitions;
        let secret = parser.at_any(SECRET_OPTIONS);
        let comment = parser.at("COMMENT");
        in_partitions |= depth == 0 && parser.at("PARTITION");
        match parser.advance().raw {
            b"(" => depth += 1,
            b")" => depth = depth.saturating_sub(1),
            // After a dot, even a reserved word is a name.
            b"." if parser.at("CHANGE") => {
                parser.advance();
            }
            word if word.eq_ignore_ascii_case(b"CHANGE") => {
                parser.eat("COLUMN");
                parser.eat("IF EXISTS");
                // In `CHANGE password "pw"`, both are column names.
                if parser.ahead().token.kind == TokenKind::QuotedName {
                    parser.advance();
                }
            }
            _ if among_options && (secret || comment) => {
                parser.eat("=");
                let value = parser.token;
                let is_quoted = !matches!(
                    value.kind,
                    TokenKind::Word | TokenKind::Symbol | TokenKind::End
                );
                if is_quoted && value.raw.first() != Some(&b'`') && (secret || is_login(value.raw))
                {
                    masked += &session.decode(&sql[copied..value.start]);
                    masked += "'***'";
                    copied = value.start + value.raw.len();
                }
            }
            _ => {}
        }
    }
    masked + &session.decode(&sql[copied..])
}

/// Spider reads its login from a comment such as `user "u", password "p"`.
fn is_login(comment: &[u8]) -> bool {
    let comment = String::from_utf8_lossy(comment).to_ascii_lowercase();
    let mut values = comment.split("password").skip(1);
    values.any(|value| value.trim_start().starts_with(['"', '\\']) || value.starts_with(" '"))
}
