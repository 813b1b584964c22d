//! Which of the statements that the server logs beside rows `--keep-sql` may keep, and how much of each.

use std::collections::BTreeSet;

use binspool_types::definition::fold_case;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;

/// A statement with one of these in a word may hold a password, or a key, that its rows do not.
const SECRET_PARTS: [&str; 4] = ["password", "passwd", "crypt", "identified"];
const HASHES: [&str; 4] = ["md5", "sha", "sha1", "sha2"];

/// The text to keep. The binlog says neither its charset nor its `sql_mode`, so where a literal ends is not known.
pub(super) fn text_to_keep(sql: &[u8], is_cut: bool) -> String {
    let text = String::from_utf8_lossy(sql);
    let folded = text.to_ascii_lowercase();
    let has_secret = SECRET_PARTS.iter().any(|part| folded.contains(part))
        || HASHES.iter().any(|hash| mentions(&folded, hash));
    // A number counts as a literal too, since `0x...` can encode any text.
    let is_literal = |&(at, it): &(usize, char)| {
        matches!(it, '\'' | '"') || it.is_ascii_digit() && !text[..at].ends_with(is_in_word)
    };
    match text.char_indices().filter(|_| has_secret).find(is_literal) {
        Some((at, _)) => format!("{}'***' …", &text[..at]),
        None if is_cut => format!("{text} …"),
        None => text.trim().to_owned(),
    }
}

/// Whether the text holds nothing that the filter keeps out of the log. `mapped` are the tables that the statement may
/// write, and `redacted` the case-folded names of all tables with an excluded column, which it may also read.
pub(super) fn may_keep(
    text: &str,
    mut mapped: impl Iterator<Item = TableName>,
    redacted: &BTreeSet<String>,
    filter: &Filter,
) -> bool {
    let text = fold_case(text);
    let is_private = |name: TableName| {
        let table = fold_case(&name.table);
        fold_case(&name.db) == "mysql" || redacted.contains(&table) || !filter.captures(&name)
    };
    !mapped.any(is_private) && !redacted.iter().any(|table| mentions(&text, table))
}

fn mentions(text: &str, name: &str) -> bool {
    // SQL doubles a quote in a name, so only the part before the first quote is searched for.
    let start = name.split(['`', '"']).next().unwrap_or(name);
    text.match_indices(start).any(|(at, _)| {
        !text[..at].ends_with(is_in_word) && !text[at + start.len()..].starts_with(is_in_word)
    })
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_about_secrets_ends_at_its_first_literal() {
        for (sql, kept) in [
            ("UPDATE t SET a = 'x' ", "UPDATE t SET a = 'x'"),
            ("UPDATE shapes SET a = 5", "UPDATE shapes SET a = 5"),
            (
                "UPDATE t1 SET h = SHA2('x', 0)",
                "UPDATE t1 SET h = SHA2('***' …",
            ),
            (
                "UPDATE t SET Password = 0x78",
                "UPDATE t SET Password = '***' …",
            ),
            ("DO aes_encrypt(a, \"k\")", "DO aes_encrypt(a, '***' …"),
        ] {
            assert_eq!(text_to_keep(sql.as_bytes(), false), kept);
        }
        assert_eq!(text_to_keep(b"INSERT \xff", true), "INSERT \u{fffd} …");
    }

    #[test]
    fn a_statement_that_names_what_is_kept_out_is_not_kept() {
        let filter = Filter::new(&[], &["d.private".into()], &[]).unwrap();
        let redacted = BTreeSet::from(["users".to_owned()]);
        for (text, mapped, is_kept) in [
            ("UPDATE t SET users_seen = 1", ("d", "t"), true),
            ("UPDATE t JOIN `Users` SET a = 1", ("d", "t"), false),
            ("UPDATE a_view SET a = 1", ("d", "users"), false),
            ("INSERT a_view VALUES (1)", ("d", "private"), false),
            ("UPDATE a_view SET a = 1", ("mysql", "user"), false),
        ] {
            let mapped = [TableName::new(mapped.0, mapped.1)].into_iter();
            assert_eq!(
                may_keep(text, mapped, &redacted, &filter),
                is_kept,
                "{text}"
            );
        }
    }
}
