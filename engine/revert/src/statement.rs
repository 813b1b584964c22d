//! Builds statements of bounded size. What is too long for one goes into the server's variables first, in pieces.

use std::io::Write;

use binspool_types::charset::Charset;
use binspool_types::value::Result;

/// Twice this, in hexadecimal digits, is within every server's and client's default `max_allowed_packet`.
const PIECE: usize = 256 << 10;
const TOO_LONG: &str = "a value is longer than the server's max_allowed_packet";

/// What must come of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// A statement, which must only succeed.
    Success,
    /// A statement. If it changes no row, that is a conflict.
    Change,
    /// An expression. If it is not true, that is a conflict.
    Truth,
    /// An expression. If it is not true, nothing may be committed, whatever `--on-conflict` says.
    Necessity,
}

/// Prints the steps, or runs them.
pub trait Destination {
    /// `label` names the row, or says what a failure means.
    fn step(&mut self, sql: &[u8], expect: Expect, label: &str) -> Result;

    /// The steps of this transaction come next.
    fn begin_transaction(&mut self, txn: u64) -> Result;

    /// One more row of the log has been dealt with.
    fn end_row(&mut self) -> Result;
}

/// Which literals a string may be written as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LiteralKind {
    /// For a column of this charset: as text where that gives the same bytes.
    Stored(Charset),
    /// UTF-8 that must be a string of characters, as for JSON.
    Characters,
    Hexadecimal,
}

pub struct StatementWriter<'a> {
    pub destination: &'a mut dyn Destination,
    /// The end of the statement so far...
    pub text: Vec<u8>,
    /// ...and the variables that hold its start, if it has grown too long.
    text_pieces: Vec<u32>,
    /// The end of the string that is being written, and the variables that hold its start.
    string: Vec<u8>,
    string_pieces: Vec<u32>,
    /// How many variables the current row has used.
    variables: u32,
    pub label: String,
}

impl<'a> StatementWriter<'a> {
    pub fn new(destination: &'a mut dyn Destination) -> Self {
        Self {
            destination,
            text: Vec::new(),
            text_pieces: Vec::new(),
            string: Vec::new(),
            string_pieces: Vec::new(),
            variables: 0,
            label: String::new(),
        }
    }

    #[inline]
    pub fn put<const N: usize>(&mut self, parts: [&str; N]) {
        for part in parts {
            self.text.extend_from_slice(part.as_bytes());
        }
    }

    /// Adds to a string, which [`end_string`](Self::end_string) writes.
    pub fn push_string(&mut self, bytes: &[u8]) -> Result {
        for part in bytes.chunks(PIECE) {
            if self.string.len() + part.len() > PIECE {
                self.store_string()?;
            }
            self.string.extend_from_slice(part);
        }
        Ok(())
    }

    pub fn end_string(&mut self, kind: LiteralKind) -> Result {
        let is_inline =
            self.string_pieces.is_empty() && (self.string.len() < 64 || self.text.len() < PIECE);
        if is_inline && is_legible(&self.string, kind) {
            quote(&self.string, &mut self.text);
            self.string.clear();
            return Ok(());
        }
        let (opening, closing) = match kind {
            LiteralKind::Characters => ("CONVERT(", " USING utf8mb4)"),
            _ => ("", ""),
        };
        self.put([opening]);
        if is_inline {
            hexadecimal(&self.string, &mut self.text);
            self.string.clear();
        } else {
            self.store_string()?;
            let pieces = std::mem::take(&mut self.string_pieces);
            let whole = self.join(&pieces)?;
            let _ = write!(self.text, "@v{whole}");
        }
        self.put([closing]);
        Ok(())
    }

    /// Moves a long statement's text into variables, so that memory stays bounded. `finish` prepares it from them.
    pub fn store_long_text(&mut self) -> Result {
        if self.text.len() > 2 * PIECE {
            self.store_text()?;
        }
        Ok(())
    }

    /// Ends the statement, or the expression.
    pub fn finish(&mut self, expect: Expect) -> Result {
        if !self.text_pieces.is_empty() {
            let is_expression = matches!(expect, Expect::Truth | Expect::Necessity);
            self.store_text()?;
            let pieces = std::mem::take(&mut self.text_pieces);
            let whole = self.join(&pieces)?;
            let start = if is_expression { "SET @holds=" } else { "" };
            self.run(&format!(
                "SET @v{whole}=CONCAT('{start}',CONVERT(@v{whole} USING utf8mb4))"
            ))?;
            self.run(&format!("PREPARE long_statement FROM @v{whole}"))?;
            if is_expression {
                self.run("EXECUTE long_statement")?;
            }
            self.put([if is_expression {
                "@holds"
            } else {
                "EXECUTE long_statement"
            }]);
        }
        self.destination.step(&self.text, expect, &self.label)?;
        self.text.clear();
        Ok(())
    }

    /// Runs a statement before the one that is being built.
    pub fn run(&mut self, sql: &str) -> Result {
        (self.destination).step(sql.as_bytes(), Expect::Success, &self.label)
    }

    pub fn end_row(&mut self) -> Result {
        self.variables = 0;
        self.destination.end_row()
    }

    fn store_string(&mut self) -> Result {
        let bytes = std::mem::take(&mut self.string);
        let variable = self.store(&bytes)?;
        self.string_pieces.push(variable);
        Ok(())
    }

    fn store_text(&mut self) -> Result {
        for piece in std::mem::take(&mut self.text).chunks(PIECE) {
            let variable = self.store(piece)?;
            self.text_pieces.push(variable);
        }
        Ok(())
    }

    /// Returns the number of the variable that gets the bytes.
    fn store(&mut self, bytes: &[u8]) -> Result<u32> {
        self.variables += 1;
        let mut sql = format!("SET @v{}=", self.variables).into_bytes();
        hexadecimal(bytes, &mut sql);
        self.destination.step(&sql, Expect::Success, &self.label)?;
        Ok(self.variables)
    }

    /// Moves all the pieces into the first one's variable, and returns its number.
    fn join(&mut self, pieces: &[u32]) -> Result<u32> {
        let (first, others) = pieces
            .split_first()
            .expect("the last piece was just stored");
        if !others.is_empty() {
            let listed: String = others.iter().map(|it| format!(",@v{it}")).collect();
            let freed: String = others.iter().map(|it| format!(",@v{it}=NULL")).collect();
            self.run(&format!("SET @v{first}=CONCAT(@v{first}{listed}){freed}"))?;
            // Past its limit, the server gives NULL and only a warning.
            let is_whole = format!("@v{first} IS NOT NULL");
            (self.destination).step(is_whole.as_bytes(), Expect::Necessity, TOO_LONG)?;
        }
        Ok(*first)
    }
}

/// Writes any text as a literal that no client or terminal takes for a command.
pub fn write_text(text: &str, sql: &mut Vec<u8>) {
    if is_legible(text.as_bytes(), LiteralKind::Characters) {
        return quote(text.as_bytes(), sql);
    }
    sql.extend_from_slice(b"_utf8mb4 ");
    hexadecimal(text.as_bytes(), sql);
}

/// Whether quoted text reaches the server as these bytes.
fn is_legible(bytes: &[u8], kind: LiteralKind) -> bool {
    let is_utf8 = match kind {
        LiteralKind::Hexadecimal => return false,
        LiteralKind::Characters => true,
        LiteralKind::Stored(charset) if !charset.extends_ascii() => return false,
        LiteralKind::Stored(charset) => charset.is_utf8(),
    };
    if bytes
        .iter()
        .all(|it| matches!(it, b' '..=b'}') && *it != b'\\')
    {
        return true;
    }
    // Some charsets have other characters at the codes of `\` and `~`.
    let Some(text) = str::from_utf8(bytes).ok().filter(|_| is_utf8) else {
        return false;
    };
    // A client in such a charset as GBK would take an escape for the end of the character before it.
    let is_escaped = |it: char| matches!(it, '\\' | '\n' | '\r' | '\t');
    let has_escapes = text.contains(is_escaped);
    !text.contains(|it: char| it.is_control() && !is_escaped(it))
        && (text.is_ascii() || !has_escapes)
}

fn quote(bytes: &[u8], sql: &mut Vec<u8>) {
    sql.push(b'\'');
    for &byte in bytes {
        match byte {
            b'\'' => sql.extend_from_slice(b"''"),
            b'\\' => sql.extend_from_slice(br"\\"),
            b'\n' => sql.extend_from_slice(br"\n"),
            b'\r' => sql.extend_from_slice(br"\r"),
            b'\t' => sql.extend_from_slice(br"\t"),
            _ => sql.push(byte),
        }
    }
    sql.push(b'\'');
}

pub fn hexadecimal(bytes: &[u8], sql: &mut Vec<u8>) {
    let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
    sql.extend_from_slice(b"X'");
    sql.extend(
        bytes
            .iter()
            .flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]),
    );
    sql.push(b'\'');
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Destination for Vec<String> {
        fn step(&mut self, sql: &[u8], _: Expect, _: &str) -> Result {
            self.push(String::from_utf8(sql.to_vec()).unwrap());
            Ok(())
        }

        fn begin_transaction(&mut self, _: u64) -> Result {
            Ok(())
        }

        fn end_row(&mut self) -> Result {
            Ok(())
        }
    }

    fn steps(bytes: &[u8], kind: LiteralKind) -> Vec<String> {
        let mut steps = Vec::new();
        let mut writer = StatementWriter::new(&mut steps);
        writer.push_string(bytes).unwrap();
        writer.end_string(kind).unwrap();
        writer.finish(Expect::Success).unwrap();
        steps
    }

    #[test]
    fn text_is_quoted_only_where_no_client_or_charset_changes_it() {
        let [utf8, latin1, ucs2] =
            [Charset::Utf8mb4, Charset::Latin1, Charset::Ucs2].map(LiteralKind::Stored);
        for (text, kind, literal) in [
            ("it's", latin1, "'it''s'"),
            ("a\\\r\n", utf8, r"'a\\\r\n'"),
            ("é", utf8, "'é'"),
            ("é", latin1, "X'C3A9'"),
            ("é\\", utf8, "X'C3A95C'"),
            ("\x1b[2J", utf8, "X'1B5B324A'"),
            ("ab", ucs2, "X'6162'"),
            (
                "\0",
                LiteralKind::Characters,
                "CONVERT(X'00' USING utf8mb4)",
            ),
        ] {
            assert_eq!(steps(text.as_bytes(), kind), [literal]);
        }
    }

    #[test]
    fn a_long_string_goes_in_pieces() {
        let steps = steps(&vec![7; 2 * PIECE + 1], LiteralKind::Hexadecimal);
        assert!(steps.iter().all(|it| it.len() < 2 * PIECE + 20));
        assert_eq!(
            steps[2..],
            [
                "SET @v3=X'07'",
                "SET @v1=CONCAT(@v1,@v2,@v3),@v2=NULL,@v3=NULL",
                "@v1 IS NOT NULL",
                "@v1"
            ]
        );
    }
}
