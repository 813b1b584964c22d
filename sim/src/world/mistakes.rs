//! The operator's mistake: how it is made, by when it must be refused, and its remedy.

use binspool_capture::capture::Config;
use binspool_log::disk::Disk;
use binspool_types::error::{Error, Severity};

use super::{World, config};
use crate::model::Flavor;
use crate::model::gtid::Origin;
use crate::model::table::CAPTURED_DB;
use crate::plan::Mistake;
use crate::reach::Path;
use crate::story::{reached, tell};
use crate::verdict::{Invariant, Verdict};

const STRAY_FILE: &str = "notes.txt";

impl World {
    /// Before the first process.
    pub(super) fn prepare_mistake(&mut self) {
        let Some(mistake) = self.mistake else { return };
        tell!("operator: makes the mistake {mistake:?}");
        let (has_young_rows, server) = (
            self.first_young_rows().is_some(),
            &mut self.source.servers[0],
        );
        match mistake {
            Mistake::LaterColumnTypo if !has_young_rows => self.mistake = None,
            Mistake::FromInsideTransaction if server.places.is_empty() => self.mistake = None,
            Mistake::NoSelect => server.settings.push(("select", "denied")),

            Mistake::StrayFile => {
                let directory = &mut self.disk.directory;
                let made = directory
                    .create(STRAY_FILE)
                    .and_then(|()| directory.sync_dir());
                made.expect("it has no faults");
            }
            _ => {}
        }
    }

    /// The first group with rows of a table that is younger than the history, and that table's name.
    fn first_young_rows(&self) -> Option<(usize, &str)> {
        let history = &self.source.history;
        let is_old = |serial| history.states[0].iter().any(|it| it.table.serial == serial);
        let mut rows = history.logged_rows(0..history.groups.len());
        let (group, rows) = rows.find(|(_, rows)| !is_old(rows.table.serial))?;
        Some((group, &rows.table.name))
    }

    pub(super) fn make_mistake(&mut self, config: &mut Config) {
        let (server, dialect) = (self.source.server(), self.plan.dialect);
        let with_typo = |table: &str| {
            config::filter_without(
                Some(format!("{CAPTURED_DB}.{table}.typo")),
                &self.plan,
                false,
            )
        };
        let unknown_gtids = || match (dialect.flavor, dialect.gtids) {
            (Flavor::MySql, true) => "gtid:0-1-1".to_owned(),
            _ => format!("gtid:{}:1", Origin::Primary.uuid_text()),
        };
        let from = match self.mistake {
            Some(Mistake::FromPastEnd) if self.rng.one_in(2) => "binlog.000900:4".into(),
            Some(Mistake::FromPastEnd) => format!("{}:1000000000", server.current().name),
            Some(Mistake::FromInsideTransaction) => {
                let place = &server.places[self.rng.index(server.places.len())];
                let inside = [
                    place.begin + 1,
                    place.entries[0],
                    place.end - 1,
                    place.end + 1,
                ];
                // Past a file's last transaction lies its rotation, or nothing yet.
                format!(
                    "{}:{}",
                    server.files[place.file].name,
                    self.rng.pick(&inside)
                )
            }
            Some(Mistake::FromUnknownGtids) => unknown_gtids(),
            other => {
                match other {
                    Some(Mistake::ColumnTypo) => {
                        config.filter = with_typo(&self.source.database()[0].table.name)
                    }
                    Some(Mistake::LaterColumnTypo) => {
                        config.filter = with_typo(self.first_young_rows().unwrap_or_default().1)
                    }
                    Some(Mistake::UntilUnknownGtids) => config.until = unknown_gtids().parse().ok(),
                    Some(Mistake::SeveralNodes) => config.hosts.push("other".into()),
                    Some(Mistake::NoLocks) => config.snapshot.may_lock = false,
                    _ => {}
                }
                return;
            }
        };
        config.from = from.parse().ok();
    }

    /// For a process that captures, or for a run that `is_over`.
    pub(super) fn check_mistake(&self, is_over: bool) -> Verdict {
        let is_too_late = match self.mistake {
            None => false,
            // A history may end before the log starts, so that nothing is ever captured.
            Some(Mistake::ColumnTypo) => !is_over,
            Some(_) if is_over => true,
            Some(Mistake::LaterColumnTypo) => {
                let (group, _) = self.first_young_rows().unwrap_or_default();
                self.follower.delivered() > group
                    && !self.source.history.groups[group].changes.is_empty()
            }
            Some(Mistake::NoSelect) => false,
            Some(Mistake::NoLocks) => !self.follower.copied().0.is_empty(),
            Some(_) => true,
        };
        match self.mistake.filter(|_| is_too_late) {
            Some(mistake) => {
                Err(Invariant::Refusal
                    .broken(format!("binspool has gone on in spite of {mistake:?}")))
            }
            None => Ok(()),
        }
    }

    /// Mends the mistake if the error is about it, and says whether it was.
    pub(super) fn mend_mistake(&mut self, error: &Error) -> Verdict<bool> {
        let Some(mistake) = self.mistake else {
            return Ok(false);
        };
        let (path, words): (_, &[&str]) = match mistake {
            Mistake::ColumnTypo | Mistake::LaterColumnTypo => {
                (Path::RefusedPattern, &["matches no column"])
            }
            // On the way to that position, the dump may meet the end of a torn file.
            Mistake::FromPastEnd | Mistake::FromInsideTransaction => (
                Path::RefusedOption,
                &[
                    "is not in the server's binlog",
                    "is not a position between",
                    "binlog truncated",
                ],
            ),
            Mistake::FromUnknownGtids | Mistake::UntilUnknownGtids => {
                (Path::RefusedOption, &["names GTIDs"])
            }
            Mistake::SeveralNodes => (Path::RefusedOption, &["names several hosts"]),
            Mistake::StrayFile => (Path::RefusedOption, &[STRAY_FILE]),
            Mistake::NoLocks => (Path::RefusedSnapshot, &["only a locking read"]),
            Mistake::NoSelect => (Path::RefusedSnapshot, &["SELECT command denied"]),
        };
        if error.severity == Severity::Transient || !words.iter().any(|it| error.cause.contains(it))
        {
            return Ok(false);
        }
        reached!(path, "operator: mends the mistake");
        match mistake {
            Mistake::StrayFile => self.disk.directory.delete(STRAY_FILE),
            Mistake::NoSelect => self.source.servers[0].settings.clear(),
            Mistake::LaterColumnTypo | Mistake::NoLocks => self.check_mistake(false)?,
            _ => {}
        }
        self.mistake = None;
        Ok(true)
    }
}
