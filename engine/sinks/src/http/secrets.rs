//! Redacts a request's secrets in an answer that repeats them.

use percent_encoding::percent_decode;

/// A shorter word is hidden only where it stands alone, or hardly any text would be left.
const TELLING_LENGTH: usize = 6;

/// Secrets are matched by their runs of letters and digits, which escaping as JSON, HTML or a URL leaves alone.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &[u8]) {
        let decoded = percent_decode(secret).decode_utf8_lossy();
        for text in [String::from_utf8_lossy(secret), decoded] {
            let words = text.split(|it: char| !it.is_alphanumeric());
            self.0
                .extend(words.filter(|it| !it.is_empty()).map(str::to_lowercase));
        }
    }

    pub fn hide_in(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(text);
        let mut shown = String::new();
        for piece in text.split_inclusive(|it: char| !it.is_alphanumeric()) {
            let word = piece.trim_end_matches(|it: char| !it.is_alphanumeric());
            shown += if self.has(word) { "***" } else { word };
            shown += &piece[word.len()..];
        }
        shown
    }

    fn has(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        let holds = |whole: &str, part: &str| part.len() >= TELLING_LENGTH && whole.contains(part);
        self.0
            .iter()
            .any(|secret| *secret == word || holds(secret, &word) || holds(&word, secret))
    }
}
