//! Which transactions a server or a log holds.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Gtid, GtidSource, write_uuid};
use crate::bytes::Fields;
use crate::error::Malformed;

const BAD_TEXT: Malformed = Malformed(
    "a GTID set looks like 3e11fa47-71ca-11e1-9e33-c80aa9429562:1-23 on MySQL and 0-1-23 on MariaDB",
);
const TAGGED_ENCODING: u64 = 1 << 56;

/// MySQL's GTID set, or MariaDB's GTID position: the latest transaction of each domain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GtidSet {
    /// Sorted ranges that neither overlap nor touch. No list is empty.
    sources: BTreeMap<GtidSource, Vec<Range<u64>>>,
    domains: BTreeMap<u32, Latest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Latest {
    server_id: u32,
    sequence: u64,
}

impl GtidSet {
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.domains.is_empty()
    }

    pub fn has_mysql_gtids(&self) -> bool {
        !self.sources.is_empty()
    }

    /// The latest transaction of each MariaDB domain.
    pub fn latest(&self) -> impl ExactSizeIterator<Item = Gtid> + '_ {
        self.domains.iter().map(|(&domain, latest)| Gtid::MariaDb {
            domain,
            server_id: latest.server_id,
            sequence: latest.sequence,
        })
    }

    pub fn latest_in(&self, domain: u32) -> Option<Gtid> {
        let &Latest {
            server_id,
            sequence,
        } = self.domains.get(&domain)?;
        Some(Gtid::MariaDb {
            domain,
            server_id,
            sequence,
        })
    }

    pub fn domains(&self) -> impl Iterator<Item = u32> + '_ {
        self.domains.keys().copied()
    }

    /// Makes `latest` the position in a MariaDB domain, or leaves the domain out.
    pub fn set_domain(&mut self, domain: u32, latest: Option<Gtid>) {
        self.domains.remove(&domain);
        latest.inspect(|gtid| self.insert(gtid));
    }

    pub fn insert(&mut self, gtid: &Gtid) {
        match *gtid {
            Gtid::MySql { ref source, number } => {
                self.insert_range(source, number..number.saturating_add(1))
            }
            Gtid::MariaDb {
                domain,
                server_id,
                sequence,
            } => {
                self.domains.insert(
                    domain,
                    Latest {
                        server_id,
                        sequence,
                    },
                );
            }
        }
    }

    fn insert_range(&mut self, source: &GtidSource, new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let Some(ranges) = self.sources.get_mut(source) else {
            self.sources.insert(source.clone(), vec![new]);
            return;
        };
        let first = ranges.partition_point(|range| range.end < new.start);
        let after = ranges.partition_point(|range| range.start <= new.end);
        if first == after {
            ranges.insert(first, new);
        } else {
            ranges[first] = ranges[first].start.min(new.start)..ranges[after - 1].end.max(new.end);
            ranges.drain(first + 1..after);
        }
    }

    /// Adds MySQL's transactions of `other`. MariaDB's positions have no union.
    pub fn extend(&mut self, other: &Self) {
        for (source, ranges) in &other.sources {
            for range in ranges {
                self.insert_range(source, range.clone());
            }
        }
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        match gtid {
            Gtid::MySql { source, number } => self.sources.get(source).is_some_and(|ranges| {
                let at = ranges.partition_point(|range| range.end <= *number);
                ranges.get(at).is_some_and(|range| range.contains(number))
            }),
            Gtid::MariaDb {
                domain, sequence, ..
            } => self
                .domains
                .get(domain)
                .is_some_and(|latest| latest.sequence >= *sequence),
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.without(self).is_empty()
    }

    /// What `other` lacks of this set.
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for (source, ranges) in &self.sources {
            let holes = other.sources.get(source).map_or(&[][..], Vec::as_slice);
            for range in ranges {
                let mut start = range.start;
                let first = holes.partition_point(|hole| hole.end <= range.start);
                for hole in holes[first..]
                    .iter()
                    .take_while(|hole| hole.start < range.end)
                {
                    rest.insert_range(source, start..hole.start);
                    start = hole.end;
                }
                rest.insert_range(source, start..range.end);
            }
        }
        for gtid in self.latest().filter(|gtid| !other.contains(gtid)) {
            rest.insert(&gtid);
        }
        rest
    }

    /// MySQL's binary form, with tags only if it must: older servers do not know that encoding.
    pub fn encode_mysql(&self) -> Vec<u8> {
        let tagged = self.sources.keys().any(|source| !source.tag.is_empty());
        let count = self.sources.len() as u64;
        let head = if tagged {
            TAGGED_ENCODING | count << 8 | 1
        } else {
            count
        };
        let mut out = head.to_le_bytes().to_vec();
        for (source, ranges) in &self.sources {
            out.extend(source.uuid);
            if tagged {
                out.push((source.tag.len() as u8) << 1);
                out.extend(source.tag.as_bytes());
            }
            out.extend((ranges.len() as u64).to_le_bytes());
            for range in ranges {
                out.extend(range.start.to_le_bytes());
                out.extend(range.end.to_le_bytes());
            }
        }
        out
    }

    pub fn decode_mysql(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Fields::new(bytes);
        let head = fields.u64()?;
        let tagged = head >> 56 == 1;
        let count = if tagged {
            (head - TAGGED_ENCODING) >> 8
        } else {
            head
        };
        let mut set = Self::default();
        for _ in 0..count {
            let uuid = fields.array()?;
            let tag_length = if tagged { fields.u8()? >> 1 } else { 0 };
            let source = GtidSource::new(uuid, fields.take(tag_length.into())?)?;
            for _ in 0..fields.u64()? {
                let range = fields.u64()?..fields.u64()?;
                set.insert_range(&source, range);
            }
        }
        Ok(set)
    }

    fn parse_mysql(&mut self, uuid: &str, parts: &str) -> Option<()> {
        let mut source = GtidSource {
            uuid: parse_uuid(uuid.trim())?,
            tag: String::new(),
        };
        let mut tag_has_range = false;
        for part in parts.split(':').map(str::trim) {
            tag_has_range = part.starts_with(|c: char| c.is_ascii_digit());
            if tag_has_range {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
                (first <= last).then_some(())?;
                self.insert_range(&source, first..last.checked_add(1)?);
            } else {
                source = GtidSource::new(source.uuid, part.as_bytes())
                    .ok()
                    .filter(|_| !part.is_empty())?;
            }
        }
        tag_has_range.then_some(())
    }
}

impl GtidSource {
    #[inline]
    pub fn new(uuid: [u8; 16], tag: &[u8]) -> Result<Self, Malformed> {
        match tag {
            [] => Ok(Self {
                uuid,
                tag: String::new(),
            }),
            _ => Self::tagged(uuid, tag),
        }
    }

    #[cold]
    fn tagged(uuid: [u8; 16], tag: &[u8]) -> Result<Self, Malformed> {
        let is_word = tag
            .iter()
            .all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word || tag.len() > 32 || tag.first().is_some_and(u8::is_ascii_digit) {
            return Err(Malformed("a GTID has an invalid tag"));
        }
        let tag = tag
            .iter()
            .map(|byte| char::from(byte.to_ascii_lowercase()))
            .collect();
        Ok(Self { uuid, tag })
    }
}

impl Gtid {
    /// Reads MariaDB's `domain-server-sequence`.
    pub fn parse_mariadb(text: &str) -> Option<Self> {
        let (domain, rest) = text.trim().split_once('-')?;
        let (server_id, sequence) = rest.split_once('-')?;
        Some(Self::MariaDb {
            domain: domain.parse().ok()?,
            server_id: server_id.parse().ok()?,
            sequence: sequence.parse().ok()?,
        })
    }
}

fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let digits = text.replace('-', "");
    (digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(())?;
    u128::from_str_radix(&digits, 16)
        .ok()
        .map(u128::to_be_bytes)
}

impl FromStr for GtidSet {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let mut set = Self::default();
        for entry in text
            .split(',')
            .map(str::trim)
            .filter(|entry| !entry.is_empty())
        {
            match entry.split_once(':') {
                Some((uuid, parts)) => set.parse_mysql(uuid, parts).ok_or(BAD_TEXT)?,
                None => set.insert(&Gtid::parse_mariadb(entry).ok_or(BAD_TEXT)?),
            }
        }
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        let mut previous_uuid = None;
        for (source, ranges) in &self.sources {
            if previous_uuid.replace(source.uuid) != Some(source.uuid) {
                f.write_str(std::mem::replace(&mut separator, ","))?;
                write_uuid(f, &source.uuid)?;
            }
            if !source.tag.is_empty() {
                write!(f, ":{}", source.tag)?;
            }
            for range in ranges {
                write!(f, ":{}", range.start)?;
                if range.end - range.start > 1 {
                    write!(f, "-{}", range.end - 1)?;
                }
            }
        }
        for gtid in self.latest() {
            write!(f, "{}{gtid}", std::mem::replace(&mut separator, ","))?;
        }
        Ok(())
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for GtidSet {
    type Error = Malformed;

    fn try_from(text: String) -> Result<Self, Malformed> {
        text.parse()
    }
}
