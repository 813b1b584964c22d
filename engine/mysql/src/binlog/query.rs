//! The query event: a statement's text, and the session settings that give it meaning.

use binspool_types::bytes::Fields;
use binspool_types::error::Malformed;

/// MariaDB keeps `explicit_defaults_for_timestamp` among the session's option bits.
const MARIADB_EXPLICIT_DEFAULTS: u32 = 1 << 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Query<'a> {
    pub thread_id: u32,
    /// The id of the server that first ran the statement. The caller sets it.
    pub server_id: u32,
    /// Not zero if the statement failed after it had changed something.
    pub error_code: u16,
    /// Empty if the session had none.
    pub default_db: &'a str,
    /// In the client's character set.
    pub sql: &'a [u8],
    /// Whether `sql` is only the start of the statement. The caller sets it.
    pub truncated: bool,
    /// Bit 0x4 of the event header's flags, which a temporary table sets. The caller sets it.
    pub thread_specific: bool,
    /// Bit 0x8 of the flags: the statement needs no default database. The caller sets it.
    pub suppresses_use: bool,
    /// MySQL lists the databases that a session's statement has used.
    pub lists_databases: bool,
    /// MySQL 8 has committed it with its data dictionary, which holds no temporary table.
    pub is_atomic_ddl: bool,
    /// Whether a `BEGIN`, or a MariaDB GTID that is not standalone, is open. The caller sets it.
    pub in_transaction: bool,
    pub sql_mode: u64,
    pub collations: Option<Collations>,
    /// MySQL 8's `default_collation_for_utf8mb4`.
    pub utf8mb4_collation: Option<u16>,
    /// MariaDB's `character_set_collations`: for each character set the id of its usual default
    /// collation, and then that of the session's, in two bytes each.
    pub collation_map: &'a [u8],
    /// The increment and the offset, unless both are 1.
    pub auto_increment: Option<[u16; 2]>,
    /// `None` if the event does not say.
    pub explicit_defaults_for_timestamp: Option<bool>,
    pub alter_phase: Option<AlterPhase>,
}

/// The session's collation ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Collations {
    pub client: u16,
    pub connection: u16,
    pub server: u16,
}

/// With `binlog_alter_two_phase`, MariaDB logs an `ALTER` when it starts and again when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlterPhase {
    Start,
    Commit,
    Rollback,
}

impl<'a> Query<'a> {
    /// `body` follows the event header, and has no checksum.
    pub fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        Self::parse_with_gap(body, 0)
    }

    /// The event for `LOAD DATA`, which has a file id, two offsets and a flag more.
    pub fn parse_execute_load(body: &'a [u8]) -> Result<Self, Malformed> {
        Self::parse_with_gap(body, 13)
    }

    /// Whether the statement changed anything: an `ALTER` that only starts or gives up does not.
    pub fn takes_effect(&self) -> bool {
        matches!(self.alter_phase, None | Some(AlterPhase::Commit))
    }

    fn parse_with_gap(body: &'a [u8], gap: usize) -> Result<Self, Malformed> {
        let mut fields = Fields::new(body);
        let thread_id = fields.u32()?;
        let _seconds_taken = fields.u32()?;
        let db_length = fields.u8()?;
        let error_code = fields.u16()?;
        let status_length = fields.u16()?;
        fields.take(gap)?;
        let status = fields.take(status_length.into())?;
        let default_db = str::from_utf8(fields.take(db_length.into())?)
            .map_err(|_| Malformed("a database name is not UTF-8"))?;
        fields.u8()?;
        let mut query = Self {
            thread_id,
            error_code,
            default_db,
            sql: fields.rest(),
            ..Self::default()
        };
        query.read_status(Fields::new(status))?;
        Ok(query)
    }

    fn read_status(&mut self, mut status: Fields<'a>) -> Result<(), Malformed> {
        while !status.is_empty() {
            match status.u8()? {
                0 => {
                    if status.u32()? & MARIADB_EXPLICIT_DEFAULTS != 0 {
                        self.explicit_defaults_for_timestamp = Some(true);
                    }
                }
                1 => self.sql_mode = status.u64()?,
                3 => self.auto_increment = Some([status.u16()?, status.u16()?]),
                4 => {
                    self.collations = Some(Collations {
                        client: status.u16()?,
                        connection: status.u16()?,
                        server: status.u16()?,
                    });
                }
                16 => self.explicit_defaults_for_timestamp = Some(status.u8()? != 0),
                18 => self.utf8mb4_collation = Some(status.u16()?),
                131 => {
                    let count = status.u8()?;
                    self.collation_map = status.take(usize::from(count) * 4)?;
                }
                130 => {
                    self.alter_phase = match status.u8()? {
                        flags if flags & 2 != 0 => Some(AlterPhase::Start),
                        flags if flags & 4 != 0 => Some(AlterPhase::Commit),
                        flags if flags & 8 != 0 => Some(AlterPhase::Rollback),
                        _ => None,
                    };
                    // Nothing that follows matters here.
                    break;
                }
                code => {
                    self.lists_databases |= code == 12;
                    self.is_atomic_ddl |= code == 17;
                    // Variables carry no length, so servers write newer ones last.
                    if !skip_variable(code, &mut status)? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Steps over a status variable's value; false if its code is unknown.
fn skip_variable(code: u8, status: &mut Fields<'_>) -> Result<bool, Malformed> {
    const TOO_MANY_DATABASES: u8 = 254;
    let length = match code {
        19 | 20 => 1,
        7 | 8 => 2,
        13 | 128 => 3,
        10 => 4,
        9 | 17 | 129 => 8,
        2 => usize::from(status.u8()?) + 1,
        5 | 6 => status.u8()?.into(),
        11 => {
            let user = status.u8()?;
            status.take(user.into())?;
            status.u8()?.into()
        }
        12 => {
            let count = status.u8()?;
            if count != TOO_MANY_DATABASES {
                for _ in 0..count {
                    while status.u8()? != 0 {}
                }
            }
            0
        }
        _ => return Ok(false),
    };
    status.take(length)?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(status: &[u8], gap: usize) -> Vec<u8> {
        let mut body = vec![7, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, status.len() as u8, 0];
        body.extend(vec![9; gap]);
        body.extend(status);
        body.extend(b"d\0DO 1");
        body
    }

    #[test]
    fn reads_settings_past_variables_of_every_shape() {
        let status = b"\x01\x04\0\0\0\0\0\0\0\x06\x03std\x04\x08\0\x2d\0\xff\0\
                       \x0b\x01u\x02ho\x0c\x02a\0bc\0\x10\x01\x83\x01abcd\x82\x02";
        let plain = body(status, 0);
        let query = Query::parse(&plain).unwrap();
        assert_eq!((query.default_db, query.sql), ("d", &b"DO 1"[..]));
        assert_eq!(query.sql_mode, 4);
        assert_eq!(query.collations.map(|ids| ids.server), Some(255));
        assert_eq!(query.explicit_defaults_for_timestamp, Some(true));
        assert!(!query.takes_effect());
        assert_eq!(Query::parse_execute_load(&body(status, 13)), Ok(query));
    }

    #[test]
    fn an_unknown_variable_hides_only_those_after_it() {
        let body = body(b"\x10\x00\x63\x01\x02\x03", 0);
        let query = Query::parse(&body).unwrap();
        assert_eq!(query.explicit_defaults_for_timestamp, Some(false));
        assert_eq!(query.sql, b"DO 1");
    }

    #[test]
    fn a_cut_variable_is_malformed() {
        assert!(Query::parse(&body(b"\x01\x04", 0)).is_err());
    }
}
