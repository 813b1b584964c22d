//! The collations of both flavors, which never disagree on a number.

use std::fmt;

use memchr::memmem;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Charset;

/// `scripts/collation-table` makes it, and says what its lines are.
const LIST: &str = include_str!("tables/collations.txt");

/// A collation, by its number. JSON stores its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Collation(u16);

impl Collation {
    pub const UTF8MB4_GENERAL_CI: Self = Self(45);

    pub fn from_id(id: u16) -> Option<Self> {
        Self(id).find_name().map(|_| Self(id))
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        match name.strip_prefix("utf8_") {
            Some(rest) => Self::before(&format!(" utf8mb3_{rest}\n")),
            None => Self::before(&format!(" {name}\n")),
        }
    }

    /// What `charset` gets in MySQL 8 unless a collation is named.
    pub fn mysql_default(charset: Charset) -> Option<Self> {
        match charset {
            Charset::Binary => Self::from_name("binary"),
            _ => Self::before(&format!(" {}_", charset.name())),
        }
    }

    /// The collation of `charset` whose name ends in `suffix`, such as `bin`.
    pub fn with_suffix(charset: Charset, suffix: &str) -> Option<Self> {
        match charset {
            Charset::Binary => Self::mysql_default(charset),
            _ => Self::from_name(&format!("{}_{suffix}", charset.name())),
        }
    }

    pub fn name(self) -> &'static str {
        self.find_name().unwrap_or_default()
    }

    /// Its name without that of its character set.
    pub fn suffix(self) -> &'static str {
        self.name().split_once('_').map_or("", |(_, suffix)| suffix)
    }

    fn find_name(self) -> Option<&'static str> {
        let start = format!("\n{} ", self.0);
        let rest = match memmem::find(LIST.as_bytes(), start.as_bytes()) {
            Some(at) => &LIST[at + start.len()..],
            None => LIST.strip_prefix(&start[1..])?,
        };
        rest.lines().next()
    }

    /// The collation of the first line in which `text` follows the number.
    fn before(text: &str) -> Option<Self> {
        let at = memmem::find(LIST.as_bytes(), text.as_bytes())?;
        LIST[..at].rsplit('\n').next()?.parse().ok().map(Self)
    }
}

impl fmt::Debug for Collation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Collation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_str(self.name()),
            false => serializer.serialize_u16(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Collation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return u16::deserialize(deserializer).map(Self);
        }
        let name = String::deserialize(deserializer)?;
        Self::from_name(&name).ok_or_else(|| de::Error::custom("a collation is not known"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_found_by_number_and_name_and_has_the_charset_of_its_number() {
        for (id, name) in LIST.lines().map(|line| line.split_once(' ').unwrap()) {
            let collation = Collation::from_id(id.parse().unwrap()).unwrap();
            assert_eq!(collation.name(), name);
            assert_eq!(Collation::from_name(name).map(Collation::name), Some(name));
            assert_eq!(
                Charset::from_collation_id(collation.0.into()),
                Charset::from_collation_name(name),
                "{name}"
            );
        }
        assert_eq!(Collation::from_id(0), None);
        assert_eq!(
            Collation::from_name("UTF8_BIN").unwrap().name(),
            "utf8mb3_bin"
        );
        assert_eq!(
            Collation::mysql_default(Charset::Latin1).unwrap().name(),
            "latin1_swedish_ci"
        );
        assert!(
            Charset::ALL
                .iter()
                .all(|&it| Collation::mysql_default(it).is_some())
        );
    }
}
