//! Before rows are captured: does each pattern match something, and does the server log what is to be captured?

use binspool_mysql::schema::{Catalog, CatalogQueries, Match};
use binspool_types::error::Error;

use crate::capture::config::Config;
use crate::capture::facts::ServerFacts;
use crate::notice::Notice;
use crate::transaction::Assembler;

#[derive(Default)]
pub(super) enum Patterns {
    #[default]
    Unjudged,
    /// The log's catalog may lag the server's, so the server is asked about what that does not match.
    Reading(Box<CatalogQueries>),
    Read(Catalog),
    Judged,
}

impl Patterns {
    pub fn finish_reading(&mut self) {
        *self = match std::mem::take(self) {
            Self::Reading(queries) => Self::Read(queries.finish()),
            other => other,
        };
    }

    /// Returns false if there are queries to be answered first.
    pub fn judge(
        &mut self,
        facts: &ServerFacts,
        config: &Config,
        assembler: &mut Assembler,
    ) -> Result<bool, Error> {
        let known = &assembler.spool().log.state.catalog;
        let patterns = config.patterns().filter(|it| !known.has_matched(it));
        let today = match &*self {
            Self::Judged => return Ok(true),
            Self::Reading(_) => return Ok(false),
            Self::Read(today) => Some(today),
            Self::Unjudged => None,
        };
        let state = &assembler.spool().log.state;
        let is_successor = state.last_txn > 0 && state.total_changes == 0;
        let (mut notes, mut notices) = (Vec::new(), Vec::new());
        for pattern in patterns {
            match (
                known.judge(pattern),
                today.map(|today| today.judge(pattern)),
            ) {
                (Match::Something, _) | (_, Some(Match::Something)) => {
                    notes.push(Catalog::note_match(pattern))
                }
                (_, None) => {
                    let queries =
                        CatalogQueries::new(facts.dialect).with_system_schemas_of(&config.filter);
                    *self = Self::Reading(Box::new(queries.for_patterns()));
                    return Ok(false);
                }
                // The log has not reached the table's CREATE, which may have the column. The table's first row decides.
                (Match::Nothing, Some(Match::Mistake(_)))
                    if state.source.is_some() && !is_successor => {}
                // The log goes on from sinks that have had changes under this pattern, so the server has changed.
                (_, Some(Match::Mistake(error))) | (Match::Mistake(error), _) if is_successor => {
                    return Err(Error::needs_person(error.cause, error.remedy));
                }
                (_, Some(Match::Mistake(error))) | (Match::Mistake(error), _) => return Err(error),
                _ => notices.push(Notice::Unmatched(pattern.to_string())),
            }
        }
        let unlogged =
            facts
                .database_filters
                .unlogged(today.unwrap_or(known), facts.dialect, config)?;
        notices.extend(unlogged.into_iter().map(Notice::NotLogged));
        assembler.spool_mut().notices.extend(notices);
        assembler.note(notes);
        *self = Self::Judged;
        Ok(true)
    }
}
