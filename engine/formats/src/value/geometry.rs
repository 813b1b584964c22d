//! Geometry, which is stored as an SRID and then WKB.

use binspool_types::print::{Notation, Output, base64, float};
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::{Result, malformed};

/// Keeps recursion over damaged bytes shallow.
const MOST_LEVELS: usize = 256;

const POINT: u64 = 1;
const LINE: u64 = 2;
const POLYGON: u64 = 3;
const COLLECTION: u64 = 7;

/// `{"wkb":…,"srid":…}`, after `"x"` and `"y"` if they are wanted.
pub fn wkb(
    source: &mut impl RowSource,
    mut cell: Span,
    with_coordinates: bool,
    out: &mut Output,
) -> Result {
    let srid = take_srid(source, &mut cell)?;
    out.byte(b'{');
    if with_coordinates && let Some(point) = coordinates(source, cell)? {
        for (label, number) in [b"\"x\":", b"\"y\":"].into_iter().zip(point) {
            out.fixed(label);
            float::value(number, Notation::Java, false, out);
            out.byte(b',');
        }
    }
    out.fixed(b"\"wkb\":\"");
    base64::span(source, cell, out)?;
    out.fixed(b"\",\"srid\":");
    match srid {
        0 => out.fixed(b"null"),
        _ => out.unsigned(srid),
    }
    out.byte(b'}');
    Ok(())
}

/// `None` unless the WKB is a point.
pub fn coordinates(source: &mut impl RowSource, wkb: Span) -> Result<Option<[f64; 2]>> {
    let mut reader = WkbReader::new(source, wkb);
    if wkb.len == 0 || reader.header()? != POINT {
        return Ok(None);
    }
    Ok(Some([reader.coordinate()?, reader.coordinate()?]))
}

/// Well-known text, as JTS writes it: `"LINESTRING (0 0, 1 0.5)"`.
pub fn wkt(source: &mut impl RowSource, mut cell: Span, out: &mut Output) -> Result {
    take_srid(source, &mut cell)?;
    out.byte(b'"');
    if cell.len > 0 {
        WkbReader::new(source, cell).geometry(true, 0, out)?;
    }
    out.byte(b'"');
    Ok(())
}

/// A NOT NULL column that was given no value is empty.
pub fn take_srid(source: &mut impl RowSource, cell: &mut Span) -> Result<u64> {
    if cell.len == 0 {
        Ok(0)
    } else {
        cell.uint(source, 4)
    }
}

struct WkbReader<'a, S> {
    source: &'a mut S,
    rest: Span,
    big_endian: bool,
}

impl<'a, S: RowSource> WkbReader<'a, S> {
    fn new(source: &'a mut S, rest: Span) -> Self {
        Self {
            source,
            rest,
            big_endian: false,
        }
    }

    fn number(&mut self, width: u64) -> Result<u64> {
        let span = self.rest.take(width)?;
        if self.big_endian {
            self.source.big_endian(span)
        } else {
            self.source.little_endian(span)
        }
    }

    fn coordinate(&mut self) -> Result<f64> {
        self.number(8).map(f64::from_bits)
    }

    /// Reads the byte order, and returns the type.
    fn header(&mut self) -> Result<u64> {
        self.big_endian = self.number(1)? == 0;
        self.number(4)
    }

    fn geometry(&mut self, named: bool, level: usize, out: &mut Output) -> Result {
        if level > MOST_LEVELS {
            return malformed("a geometry is nested too deeply");
        }
        let kind = self.header()?;
        let name: &[u8] = match kind {
            POINT => b"POINT ",
            LINE => b"LINESTRING ",
            POLYGON => b"POLYGON ",
            4 => b"MULTIPOINT ",
            5 => b"MULTILINESTRING ",
            6 => b"MULTIPOLYGON ",
            COLLECTION => b"GEOMETRYCOLLECTION ",
            _ => return malformed("a geometry has an unknown type"),
        };
        if named {
            out.bytes(name);
        }
        match kind {
            POINT => {
                out.byte(b'(');
                self.position(out)?;
                out.byte(b')');
                Ok(())
            }
            LINE => self.list(out, Self::position),
            POLYGON => self.list(out, |reader, out| reader.list(out, Self::position)),
            _ => self.list(out, |reader, out| {
                reader.geometry(kind == COLLECTION, level + 1, out)
            }),
        }
    }

    fn position(&mut self, out: &mut Output) -> Result {
        float::value(self.coordinate()?, Notation::Plain, true, out);
        out.byte(b' ');
        float::value(self.coordinate()?, Notation::Plain, true, out);
        out.check()
    }

    fn list(
        &mut self,
        out: &mut Output,
        item: impl Fn(&mut Self, &mut Output) -> Result,
    ) -> Result {
        let count = self.number(4)?;
        for index in 0..count {
            out.bytes(if index == 0 { b"(" } else { b", " });
            item(self, out)?;
        }
        out.bytes(if count == 0 { b"EMPTY" } else { b")" });
        Ok(())
    }
}
