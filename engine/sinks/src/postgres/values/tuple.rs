//! Rows as binary `COPY` has them: a count of cells, and each cell behind its length.

use super::PgType;

pub const NULL: [u8; 4] = (-1_i32).to_be_bytes();

/// A table has fewer columns than this can count.
pub fn header(cells: usize) -> [u8; 2] {
    (cells as u16).to_be_bytes()
}

pub fn put_cell(cell: Option<&[u8]>, out: &mut Vec<u8>) {
    match cell {
        Some(bytes) => {
            out.extend((bytes.len() as u32).to_be_bytes());
            out.extend_from_slice(bytes);
        }
        None => out.extend(NULL),
    }
}

pub fn put<'a>(cells: impl IntoIterator<Item = Option<&'a [u8]>>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend(header(0));
    let count = cells.into_iter().map(|cell| put_cell(cell, out)).count();
    out[start..start + 2].copy_from_slice(&header(count));
}

/// Takes one tuple off the front.
pub fn take<'a>(tuples: &mut &'a [u8]) -> impl Iterator<Item = Option<&'a [u8]>> {
    let count = tuples.split_off(..2).and_then(|it| it.try_into().ok());
    (0..count.map_or(0, u16::from_be_bytes)).map_while(move |_| {
        let length = i32::from_be_bytes(tuples.split_off(..4)?.try_into().ok()?);
        match usize::try_from(length) {
            Ok(length) => tuples.split_off(..length).map(Some),
            Err(_) => Some(None),
        }
    })
}

/// One binary array for each column.
pub fn arrays(types: &[PgType], mut tuples: &[u8]) -> Vec<Vec<u8>> {
    const LENGTH_AT: usize = 12;
    // One dimension, that may have NULLs and counts from 1.
    let start = |it: &PgType| [1, 1, it.oid(), 0, 1].map(u32::to_be_bytes).concat();
    let (mut arrays, mut count) = (Vec::from_iter(types.iter().map(start)), 0_u32);
    while tuples.len() >= 2 {
        for (cell, array) in take(&mut tuples).zip(&mut arrays) {
            put_cell(cell, array);
        }
        count += 1;
    }
    for array in &mut arrays {
        array[LENGTH_AT..][..4].copy_from_slice(&count.to_be_bytes());
    }
    arrays
}
