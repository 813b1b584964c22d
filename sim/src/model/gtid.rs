//! The model's GTIDs. Three servers write in three lanes: tags on MySQL, domains on MariaDB.

use super::Flavor;
use super::tape::put_int;

pub const LANES: usize = 3;
const TAGS: [&str; LANES] = ["", "blue", "green_2"];
const UUIDS: [&str; 3] = [
    "3e11fa47-71ca-11e1-9e33-c80aa9429562",
    "8c05d1f0-02be-11f0-b7a4-00163e7f81ff",
    "c4a1b2d3-5e6f-11f0-8a9b-0242ac120002",
];

/// The server that wrote a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Primary,
    Replica,
    /// Its writes are no part of the history.
    Third,
}

impl Origin {
    pub const ALL: [Self; 3] = [Self::Primary, Self::Replica, Self::Third];

    pub fn server_id(self) -> u32 {
        self as u32 + 1
    }

    pub fn uuid_text(self) -> &'static str {
        UUIDS[self as usize]
    }

    pub fn uuid(self) -> [u8; 16] {
        let digits = self.uuid_text().chars().filter_map(|c| c.to_digit(16));
        digits
            .fold(0, |uuid: u128, digit| uuid << 4 | u128::from(digit))
            .to_be_bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gtid {
    pub origin: Origin,
    pub lane: usize,
    pub number: u64,
}

impl Gtid {
    pub fn tag(self) -> &'static str {
        TAGS[self.lane]
    }

    pub fn text(self, flavor: Flavor) -> String {
        let Self { lane, number, .. } = self;
        let uuid = self.origin.uuid_text();
        match flavor {
            Flavor::MariaDb => format!("{lane}-{}-{number}", self.origin.server_id()),
            Flavor::MySql if lane == 0 => format!("{uuid}:{number}"),
            Flavor::MySql => format!("{uuid}:{}:{number}", self.tag()),
        }
    }
}

/// The last number in each lane of each origin. MySQL's numbers have no gaps below it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Executed([[u64; LANES]; 3]);

impl Executed {
    pub fn add(&mut self, gtid: Gtid) {
        self.0[gtid.origin as usize][gtid.lane] = gtid.number;
    }

    pub fn forget(&mut self, lane: usize) {
        self.0.iter_mut().for_each(|lanes| lanes[lane] = 0);
    }

    pub fn number(&self, origin: Origin, lane: usize) -> u64 {
        self.0[origin as usize][lane]
    }

    pub fn next(&self, flavor: Flavor, origin: Origin, lane: usize) -> Gtid {
        let last = match flavor {
            Flavor::MySql => self.number(origin, lane),
            Flavor::MariaDb => self.0.iter().map(|lanes| lanes[lane]).fold(0, u64::max),
        };
        Gtid {
            origin,
            lane,
            number: last + 1,
        }
    }

    /// The last GTID of each origin and lane that has one.
    pub fn lasts(&self) -> impl Iterator<Item = Gtid> {
        let of_origin = move |origin| {
            (0..LANES).map(move |lane| Gtid {
                origin,
                lane,
                number: self.number(origin, lane),
            })
        };
        let all = Origin::ALL.into_iter().flat_map(of_origin);
        all.filter(|gtid| gtid.number > 0)
    }

    /// MariaDB's position: the last GTID of each domain.
    pub fn position(&self) -> impl Iterator<Item = Gtid> {
        self.lasts()
            .filter(|gtid| self.0.iter().all(|lanes| lanes[gtid.lane] <= gtid.number))
    }

    /// The set as `--from gtid:` takes it.
    pub fn text(&self, flavor: Flavor) -> String {
        match flavor {
            Flavor::MySql => self.mysql_text(),
            Flavor::MariaDb => mariadb_text(self.position()),
        }
    }

    pub fn mysql_text(&self) -> String {
        let mut text = String::new();
        let mut origin = None;
        for last in self.lasts() {
            if origin.replace(last.origin) != Some(last.origin) {
                text += if text.is_empty() { "" } else { ",\n" };
                text += last.origin.uuid_text();
            }
            if last.lane > 0 {
                text += ":";
                text += last.tag();
            }
            text += ":1";
            if last.number > 1 {
                text += "-";
                text += &last.number.to_string();
            }
        }
        text
    }

    /// The body of `PREVIOUS_GTIDS` or `GTID_LIST`.
    pub fn event_body(&self, flavor: Flavor) -> Vec<u8> {
        let mut out = Vec::new();
        let count = self.lasts().count() as u64;
        if flavor == Flavor::MariaDb {
            put_int(&mut out, count, 4);
            for last in self.lasts() {
                put_int(&mut out, last.lane as u64, 4);
                put_int(&mut out, last.origin.server_id().into(), 4);
                put_int(&mut out, last.number, 8);
            }
            out.resize(out.len().max(6), 0);
            return out;
        }
        let tagged = self.lasts().any(|last| last.lane > 0);
        let head = if tagged {
            1 << 56 | count << 8 | 1
        } else {
            count
        };
        put_int(&mut out, head, 8);
        for last in self.lasts() {
            out.extend_from_slice(&last.origin.uuid());
            if tagged {
                out.push(last.tag().len() as u8 * 2);
                out.extend_from_slice(last.tag().as_bytes());
            }
            for field in [1, 1, last.number + 1] {
                put_int(&mut out, field, 8);
            }
        }
        out
    }
}

pub fn mariadb_text(gtids: impl Iterator<Item = Gtid>) -> String {
    let texts: Vec<_> = gtids.map(|gtid| gtid.text(Flavor::MariaDb)).collect();
    texts.join(",")
}

/// The GTIDs that a client sends when it asks for a dump.
#[derive(Clone, Debug, Default)]
pub struct Claimed(Vec<(u64, Gtid)>);

impl Claimed {
    /// Reads the set in `COM_BINLOG_DUMP_GTID`.
    pub fn from_mysql(mut bytes: &[u8]) -> Option<Self> {
        let number =
            |bytes: &mut &[u8]| Some(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?));
        let head = number(&mut bytes)?;
        let tagged = head >> 56 == 1;
        let mut intervals = Vec::new();
        for _ in 0..if tagged { head << 8 >> 16 } else { head } {
            let uuid = bytes.split_off(..16)?;
            let origin = Origin::ALL.into_iter().find(|o| o.uuid() == uuid)?;
            let tag_length = if tagged {
                *bytes.split_off_first()? / 2
            } else {
                0
            };
            let tag = bytes.split_off(..tag_length.into())?;
            let lane = TAGS.iter().position(|known| known.as_bytes() == tag)?;
            for _ in 0..number(&mut bytes)? {
                let first = number(&mut bytes)?;
                let number = number(&mut bytes)?.checked_sub(1)?;
                intervals.push((
                    first,
                    Gtid {
                        origin,
                        lane,
                        number,
                    },
                ));
            }
        }
        bytes.is_empty().then_some(Self(intervals))
    }

    /// Reads `@slave_connect_state`.
    pub fn from_mariadb(text: &str) -> Option<Self> {
        let gtids = text.split_terminator(',').map(|gtid| {
            let mut fields = gtid
                .trim()
                .split('-')
                .map(|field| field.parse::<u64>().ok());
            let lane = fields.next()?.filter(|&lane| lane < LANES as u64)? as usize;
            let origin = *Origin::ALL.get(fields.next()??.checked_sub(1)? as usize)?;
            let number = fields.next()??;
            Some((
                1,
                Gtid {
                    origin,
                    lane,
                    number,
                },
            ))
        });
        gtids.collect::<Option<_>>().map(Self)
    }

    pub fn lasts(&self) -> impl Iterator<Item = Gtid> {
        self.0.iter().map(|(_, last)| *last)
    }

    pub fn contains(&self, flavor: Flavor, gtid: Gtid) -> bool {
        self.covers(flavor, gtid.number, gtid)
    }

    pub fn contains_all(&self, flavor: Flavor, executed: &Executed) -> bool {
        executed.lasts().all(|last| self.covers(flavor, 1, last))
    }

    fn covers(&self, flavor: Flavor, from: u64, to: Gtid) -> bool {
        self.0.iter().any(|&(first, last)| {
            last.lane == to.lane
                && (flavor == Flavor::MariaDb || last.origin == to.origin)
                && first <= from
                && to.number <= last.number
        })
    }
}
