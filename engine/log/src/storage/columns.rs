//! The `Columns` record: a table's columns and key, without its name, so that tables can share one.

use std::sync::Arc;

use binspool_types::bytes::{Fields, put_sized, put_varint};
use binspool_types::charset::Charset;
use binspool_types::error::Malformed;
use binspool_types::invariant;
use binspool_types::row::{
    ColumnLayout, Details, Encoding, Presence, Special, TableLayout, TableName, TextOrder,
};

use super::record::{from_json, put_json, text};

const UNREADABLE: Malformed = Malformed("a record of columns is not what its kind holds");
/// A longer type is written out each time, so that a small record cannot decode into a large layout.
const MAX_SHARED_TYPE: usize = 64;
/// A column may share its type with one of the first this many columns.
const MAX_MODELS: usize = 64;

const PRESENCES: [Presence; 3] = [Presence::Shown, Presence::Hidden, Presence::Excluded];
const SPECIALS: [Option<Special>; 8] = [
    None,
    Some(Special::Bool),
    Some(Special::ScaledFloat),
    Some(Special::Point),
    Some(Special::JsonText),
    Some(Special::Uuid),
    Some(Special::Inet4),
    Some(Special::Inet6),
];
const ORDERS: [Option<TextOrder>; 5] = {
    const fn order(tells_case: bool, pads: bool) -> Option<TextOrder> {
        Some(TextOrder { tells_case, pads })
    }
    [
        None,
        order(false, false),
        order(false, true),
        order(true, false),
        order(true, true),
    ]
};

pub fn encode(layout: &TableLayout) -> Vec<u8> {
    let (mut out, mut models) = (Vec::new(), Vec::new());
    put_varint(&mut out, layout.columns.len() as u64);
    for column in layout.columns.iter() {
        put_sized(&mut out, column.name.as_bytes());
        let own = encode_type(column);
        let model = models.iter().position(|earlier| *earlier == own);
        match model.filter(|_| is_shareable(column)) {
            Some(index) => put_varint(&mut out, index as u64 + 1),
            None => out.extend([0].iter().chain(&own)),
        }
        if models.len() < MAX_MODELS {
            models.push(own);
        }
    }
    put_varint(&mut out, layout.key.len() as u64);
    for &index in &layout.key {
        put_varint(&mut out, index as u64);
    }
    let mut json = Vec::new();
    layout
        .cascades
        .iter()
        .for_each(|it| put_json(&mut json, &**it));
    put_sized(&mut out, &json);
    let (details, order) = (&*layout.details, |order: &_| {
        ORDERS.iter().take_while(|&it| it != order).count() as u8
    });
    put_sized(&mut out, &Vec::from_iter(details.orders.iter().map(order)));
    json.clear();
    if details.lineage.is_some() || !details.inputs.is_empty() || details.row_end.is_some() {
        put_json(&mut json, details);
    }
    put_sized(&mut out, &json);
    invariant!(
        decode(&out, layout.name.clone()).as_ref() == Ok(layout),
        "columns read back as they were"
    );
    out
}

pub fn decode(bytes: &[u8], name: TableName) -> Result<TableLayout, Malformed> {
    let fields = &mut Fields::new(bytes);
    let mut columns: Vec<ColumnLayout> = Vec::new();
    for _ in 0..fields.varint()? {
        let name = text(fields)?.to_owned();
        let column = match number::<usize>(fields)?.checked_sub(1) {
            None => decode_type(fields)?,
            Some(index) => {
                let model = columns.get(index).filter(|model| is_shareable(model));
                model.ok_or(UNREADABLE)?.clone()
            }
        };
        columns.push(ColumnLayout { name, ..column });
    }
    let key = (0..fields.varint()?).map(|_| number(fields));
    Ok(TableLayout {
        name,
        key: key.collect::<Result<_, _>>()?,
        columns: columns.into(),
        cascades: match fields.rest() {
            [] => TableLayout::unknown_cascades(),
            _ => Some(fields.sized()?)
                .filter(|json| !json.is_empty())
                .map(from_json)
                .transpose()?
                .map(Arc::new),
        },
        details: Arc::new(decode_details(fields)?),
    })
}

fn decode_details(fields: &mut Fields<'_>) -> Result<Details, Malformed> {
    if fields.rest().is_empty() {
        return Ok(Details::default());
    }
    let orders = fields
        .sized()?
        .iter()
        .map(|&it| ORDERS.get(usize::from(it)).copied().ok_or(UNREADABLE));
    let orders = orders.collect::<Result<_, _>>()?;
    let rest = Some(fields.sized()?)
        .filter(|json| !json.is_empty())
        .map(from_json)
        .transpose()?;
    Ok(Details {
        orders,
        ..rest.unwrap_or_default()
    })
}

fn is_shareable(column: &ColumnLayout) -> bool {
    column.labels.is_empty() && column.declared.len() <= MAX_SHARED_TYPE
}

fn encode_type(column: &ColumnLayout) -> Vec<u8> {
    let (tag, size, detail) = encoding_numbers(column.encoding);
    let presence = PRESENCES
        .iter()
        .take_while(|&&it| it != column.presence)
        .count() as u8;
    let special = SPECIALS
        .iter()
        .take_while(|&&it| it != column.special)
        .count() as u8;
    let mut out = vec![tag, detail];
    put_varint(&mut out, size.into());
    out.push(
        u8::from(column.nullable)
            | u8::from(column.unsigned) << 1
            | u8::from(column.generated) << 2
            | presence << 3
            | special << 5,
    );
    put_sized(&mut out, column.charset.name().as_bytes());
    put_sized(&mut out, column.declared.as_bytes());
    put_varint(&mut out, column.labels.len() as u64);
    for label in &column.labels {
        put_sized(&mut out, label.as_bytes());
    }
    out
}

fn decode_type(fields: &mut Fields<'_>) -> Result<ColumnLayout, Malformed> {
    let (tag, detail, size, flags) = (fields.u8()?, fields.u8()?, number(fields)?, fields.u8()?);
    let charset = Charset::from_name(text(fields)?).ok_or(UNREADABLE)?;
    let declared = text(fields)?.to_owned();
    let labels = (0..number::<u16>(fields)?).map(|_| text(fields).map(str::to_owned));
    Ok(ColumnLayout {
        name: String::new(),
        encoding: encoding_of(tag, size, detail).ok_or(UNREADABLE)?,
        declared,
        nullable: flags & 1 != 0,
        unsigned: flags & 2 != 0,
        generated: flags & 4 != 0,
        charset,
        labels: labels.collect::<Result<_, _>>()?,
        special: SPECIALS[usize::from(flags >> 5)],
        presence: *PRESENCES
            .get(usize::from(flags >> 3 & 3))
            .ok_or(UNREADABLE)?,
    })
}

/// The tag, the size, and the scale or whether it is compressed.
fn encoding_numbers(encoding: Encoding) -> (u8, u16, u8) {
    use Encoding::*;
    match encoding {
        Int { bytes } => (0, bytes.into(), 0),
        Float => (1, 0, 0),
        Double => (2, 0, 0),
        Decimal { precision, scale } => (3, precision.into(), scale),
        Bit { bits } => (4, bits.into(), 0),
        Year => (5, 0, 0),
        Date => (6, 0, 0),
        Time { digits } => (7, digits.into(), 0),
        DateTime { digits } => (8, digits.into(), 0),
        Timestamp { digits } => (9, digits.into(), 0),
        OldTime { digits } => (10, digits.into(), 0),
        OldDateTime { digits } => (11, digits.into(), 0),
        OldTimestamp { digits } => (12, digits.into(), 0),
        Char { max_bytes } => (13, max_bytes, 0),
        VarChar {
            max_bytes,
            compressed,
        } => (14, max_bytes, compressed.into()),
        Blob {
            length_bytes,
            compressed,
        } => (15, length_bytes.into(), compressed.into()),
        Enum { bytes } => (16, bytes.into(), 0),
        Set { bytes } => (17, bytes.into(), 0),
        Json { length_bytes } => (18, length_bytes.into(), 0),
        Geometry { length_bytes } => (19, length_bytes.into(), 0),
        Vector { length_bytes } => (20, length_bytes.into(), 0),
    }
}

fn encoding_of(tag: u8, max_bytes: u16, detail: u8) -> Option<Encoding> {
    use Encoding::*;
    let (size, compressed) = (max_bytes as u8, detail != 0);
    Some(match tag {
        0 => Int { bytes: size },
        1 => Float,
        2 => Double,
        3 => Decimal {
            precision: size,
            scale: detail,
        },
        4 => Bit { bits: size },
        5 => Year,
        6 => Date,
        7 => Time { digits: size },
        8 => DateTime { digits: size },
        9 => Timestamp { digits: size },
        10 => OldTime { digits: size },
        11 => OldDateTime { digits: size },
        12 => OldTimestamp { digits: size },
        13 => Char { max_bytes },
        14 => VarChar {
            max_bytes,
            compressed,
        },
        15 => Blob {
            length_bytes: size,
            compressed,
        },
        16 => Enum { bytes: size },
        17 => Set { bytes: size },
        18 => Json { length_bytes: size },
        19 => Geometry { length_bytes: size },
        20 => Vector { length_bytes: size },
        _ => return None,
    })
}

fn number<T: TryFrom<u64>>(fields: &mut Fields<'_>) -> Result<T, Malformed> {
    T::try_from(fields.varint()?).map_err(|_| UNREADABLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_and_flag_comes_back_and_a_repeated_type_takes_one_byte() {
        let encodings: Vec<_> = (0..).map_while(|tag| encoding_of(tag, 3, 1)).collect();
        assert_eq!(encodings.len(), 21);
        let column = |(index, &encoding): (usize, &Encoding)| ColumnLayout {
            name: format!("é{index}"),
            encoding,
            declared: format!("type({index})"),
            nullable: index & 1 != 0,
            unsigned: index & 2 != 0,
            generated: index & 4 != 0,
            charset: Charset::ALL[index],
            labels: vec!["a,b".into(); index % 3],
            special: SPECIALS[index % 8],
            presence: PRESENCES[index % 3],
        };
        let mut columns: Vec<_> = encodings.iter().enumerate().map(column).collect();
        let name = TableName {
            db: "d".into(),
            table: "t".into(),
        };
        let layout = |columns: &[ColumnLayout]| TableLayout {
            cascades: None,
            details: Arc::default(),
            name: name.clone(),
            columns: columns.into(),
            key: vec![4, 1],
        };
        let size = encode(&layout(&columns)).len();
        columns.push(ColumnLayout {
            name: "x".into(),
            ..columns[3].clone()
        });
        let bytes = encode(&layout(&columns));
        assert_eq!(bytes.len(), size + 3);
        assert_eq!(decode(&bytes, name.clone()), Ok(layout(&columns)));
        let versioned = TableLayout {
            details: Arc::new(Details {
                row_end: Some(2),
                ..Details::default()
            }),
            ..layout(&columns)
        };
        assert_eq!(decode(&encode(&versioned), name.clone()), Ok(versioned));
        // A record that ends before its foreign keys does not know them.
        let earlier = bytes.len() - 3;
        assert!(
            decode(&bytes[..earlier], name.clone())
                .unwrap()
                .cascades
                .unwrap()
                .is_unknown
        );
        assert!((0..earlier).all(|cut| decode(&bytes[..cut], name.clone()).is_err()));
    }
}
