//! Where a new log starts when the old one is lost, but its sinks still have their checkpoints.

use binspool_mysql::position::Point;
use binspool_types::error::Error;
use binspool_types::filter::Filter;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::START_OVER;

#[derive(Debug, PartialEq, Eq)]
pub struct Resumption {
    /// That of the sink which is furthest behind. Each of the others passes over what it has.
    pub from: Point,
    /// Above every number that a target has seen.
    pub first_txn: u64,
    /// Whether `--snapshot` will copy tables that a target has had: a new log cannot know which.
    pub copies_again: bool,
}

impl Resumption {
    /// `checkpoints` come with their sinks' names, and `snapshot` has the tables that this run copies.
    pub fn find(
        checkpoints: &[(String, Checkpoint)],
        snapshot: Option<&Filter>,
    ) -> Result<Option<Self>, Error> {
        let mut restarts = Vec::new();
        for (name, checkpoint) in checkpoints {
            let cannot = |why: String, remedy: &str| {
                Error::needs_person(
                    format!("a new log cannot go on from the sink {name}: {why}"),
                    remedy,
                )
            };
            let why = "its checkpoint does not say where the source stood";
            restarts.push(
                checkpoint
                    .restart
                    .as_ref()
                    .ok_or_else(|| cannot(why.into(), START_OVER))?,
            );
        }
        let Some(highest) = checkpoints.iter().map(|(_, it)| it.txn).max() else {
            return Ok(None);
        };
        let earliest = restarts
            .iter()
            .find(|it| restarts.iter().all(|other| other.covers(it)));
        let earliest = earliest.ok_or_else(|| {
            Error::needs_person(
                "the sinks' checkpoints are not of one history, so a new log cannot go on from them all",
                "Leave out the sink that was fed from another source, or give this run another --name",
            )
        })?;
        Ok(Some(Self {
            from: match &earliest.gtids {
                Some(gtids) if !gtids.is_empty() => Point::Gtids(gtids.clone()),
                _ => Point::Position(earliest.position.clone()),
            },
            first_txn: highest.saturating_add(1),
            copies_again: snapshot.is_some() && checkpoints.iter().any(|(_, it)| it.copied > 0),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(txn: u64, gtids: &str, copying: &str) -> (String, Checkpoint) {
        let json = format!(
            r#"{{"version":1,"writer":"","log":"","epoch":0,"txn":{txn},"index":0,"filters":0,"copied":1,
            "restart":{{"server":"1","file":"b.1","offset":4,"gtids":"{gtids}"}},"copying":[{copying}]}}"#
        );
        ("s".into(), Checkpoint::decode(json.as_bytes()).unwrap())
    }

    #[test]
    fn starts_at_the_earliest_and_numbers_above_the_highest() {
        let found = Resumption::find(&[at(9, "0-1-20", ""), at(3, "0-1-14", "")], None);
        let expected = Resumption {
            from: Point::Gtids("0-1-14".parse().unwrap()),
            first_txn: 10,
            copies_again: false,
        };
        assert_eq!(found, Ok(Some(expected)));
        assert_eq!(Resumption::find(&[], None), Ok(None));
    }

    #[test]
    fn refuses_what_would_leave_a_gap() {
        let strangers = [at(1, "0-1-20", ""), at(1, "7-2-3", "")];
        assert!(Resumption::find(&strangers, None).is_err());
        let unfinished = [at(1, "0-1-20", r#"{"db":"d","table":"t"}"#)];
        let found = Resumption::find(&unfinished, Some(&Filter::default()));
        assert!(found.unwrap().unwrap().copies_again);
    }
}
