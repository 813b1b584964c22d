//! `--from` and `--until`, as they apply to one server.

use binspool_mysql::position::{FIRST_EVENT, Point, Position, compare_files};
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::DumpStart;
use binspool_types::error::Error;
use binspool_types::server::Flavor;

use super::{ConnectionPlanner, DumpPurpose, SessionTask, SourceEnd};
use crate::capture::config::{Config, EndPoint, StartPoint};
use crate::capture::facts::ServerFacts;
use crate::capture::history;
use crate::capture::locate::Locator;

impl ConnectionPlanner {
    pub(super) fn until(
        &mut self,
        facts: &ServerFacts,
        config: &Config,
    ) -> Result<Option<Point>, Error> {
        Ok(match &config.until {
            None => None,
            Some(EndPoint::At(point)) => Some(check_point("--until", point, facts)?.clone()),
            Some(EndPoint::End) => {
                let end = self.source_end.get_or_insert_with(|| SourceEnd {
                    server: facts.identity(),
                    position: facts.end.clone(),
                    gtids: facts.executed.clone(),
                });
                Some(if end.server == facts.identity() {
                    Point::Position(end.position.clone())
                } else {
                    Point::Gtids(end.gtids.clone())
                })
            }
        })
    }

    pub(super) fn locate_start(
        &self,
        point: &StartPoint,
        facts: &ServerFacts,
        config: &Config,
    ) -> Result<SessionTask, StreamError> {
        let position = match point {
            // The end of the binlog runs ahead of the GTID set, so the set is the one to start from.
            StartPoint::Now => return Ok(self.locate_after(&facts.executed, facts, config)),
            StartPoint::Earliest => Position {
                file: facts.first_file().to_owned(),
                offset: FIRST_EVENT,
            },
            StartPoint::At(point) => match check_point("--from", point, facts)? {
                Point::Gtids(gtids) => {
                    return history::check_gtids(gtids, facts)
                        .map(|()| self.locate_after(gtids, facts, config));
                }
                Point::Position(position) => position.clone(),
            },
        };
        if compare_files(&position.file, facts.first_file()).is_lt() {
            return Err(history::purged(&format!(
                "{position} on, and its first file is now {}",
                facts.first_file()
            ))
            .into());
        }
        if !facts.has_file(&position.file)
            || !position.is_reached_at(&facts.end.file, facts.end.offset)
        {
            let cause = format!(
                "--from {position} is not in the server's binlog, which ends at {}",
                facts.end
            );
            return Err(Error::usage(
                cause,
                "Give a position from SHOW BINLOG EVENTS, or now, or earliest",
            )
            .into());
        }
        let start = DumpStart::At {
            file: position.file.clone(),
            offset: FIRST_EVENT as u32,
        };
        let locator = match point {
            StartPoint::Earliest => Locator::at(&position, facts),
            _ => Locator::exactly_at(&position, facts),
        };
        Ok(self.dump(start, DumpPurpose::Locate(locator), facts, config))
    }
}

fn check_point<'a>(
    option: &str,
    point: &'a Point,
    facts: &ServerFacts,
) -> Result<&'a Point, Error> {
    let Point::Gtids(gtids) = point else {
        return Ok(point);
    };
    if !facts.has_gtids {
        return Err(Error::usage(
            format!("{option} names GTIDs, but the server's gtid_mode is not ON"),
            "Give FILE:POS instead",
        ));
    }
    let is_foreign = if facts.flavor() == Flavor::MySql {
        gtids.latest().len() > 0
    } else {
        gtids.has_mysql_gtids()
    };
    if is_foreign {
        return Err(Error::usage(
            format!("{option} names GTIDs of the other kind of server"),
            "MySQL's look like UUID:1-23, and MariaDB's like 0-1-23",
        ));
    }
    Ok(point)
}
