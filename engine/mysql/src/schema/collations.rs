//! Which character set and collation a database, a table or a column gets.

use binspool_types::charset::{Charset, Collation};

use crate::sql::{CharsetChoice, CharsetName, CollationName, SqlContext};

/// Each is `None` if it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct TextDefaults {
    pub charset: Option<Charset>,
    pub collation: Option<Collation>,
}

impl TextDefaults {
    /// What holds once `choice` is made. `inherited` is what the word `DEFAULT` stands for.
    pub fn choose(self, choice: CharsetChoice, inherited: Self, session: &SqlContext) -> Self {
        let base = match choice.charset {
            None => self,
            Some(CharsetName::Inherited) => match inherited.charset {
                // Newer MariaDB inherits only the character set, and takes that one's default collation.
                Some(charset) if session.dialect.is_mariadb_from(100_900) => {
                    Self::of(charset, session)
                }
                _ => inherited,
            },
            Some(CharsetName::Named(charset)) => Self::of(charset, session),
        };
        base.collate(choice.collation, session)
    }

    pub fn of(charset: Charset, session: &SqlContext) -> Self {
        Self {
            charset: Some(charset),
            collation: session.default_collation(charset),
        }
    }

    pub fn collate(self, name: Option<CollationName>, session: &SqlContext) -> Self {
        let collation = match name {
            None => self.collation,
            Some(CollationName::Exact(collation)) => collation,
            Some(CollationName::Suffix(suffix)) => self
                .charset
                .and_then(|it| Collation::with_suffix(it, suffix)),
            Some(CollationName::Default) => {
                self.charset.and_then(|it| session.default_collation(it))
            }
        };
        Self { collation, ..self }
    }
}

/// Merges two charset options of one statement. The later one wins.
pub(super) fn join(earlier: Option<CharsetChoice>, later: CharsetChoice) -> CharsetChoice {
    let earlier = earlier.unwrap_or_default();
    CharsetChoice {
        charset: later.charset.or(earlier.charset),
        collation: later.collation.or(earlier.collation),
    }
}
