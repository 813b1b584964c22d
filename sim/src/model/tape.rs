//! Bytes of any length in little memory: long stretches are stored as generators (recipes), which yield a piece at a time.

use std::rc::Rc;

use super::filler::{BLOCK, Filler};
use super::rows::Rows;

#[derive(Debug)]
pub enum Recipe {
    Raw(Filler),
    Json(Filler),
    Rows(Rc<Rows>),
}

impl Recipe {
    fn pieces(&self) -> u64 {
        match self {
            Self::Raw(filler) | Self::Json(filler) => filler.length.div_ceil(BLOCK),
            Self::Rows(rows) => rows.count,
        }
    }

    fn cook(&self, piece: u64, out: &mut Tape) {
        match self {
            Self::Raw(filler) => filler.raw_block(piece, &mut out.bytes),
            Self::Json(filler) => filler.json_block(piece, &mut out.bytes),
            Self::Rows(rows) => rows.encode(piece, out),
        }
    }

    fn size(&self) -> u64 {
        if let Self::Raw(filler) = self {
            return filler.length;
        }
        let mut scratch = Tape::default();
        let sizes = (0..self.pieces()).map(|piece| {
            scratch.clear();
            self.cook(piece, &mut scratch);
            scratch.size()
        });
        sizes.sum()
    }
}

#[derive(Debug, Default)]
pub struct Tape {
    pub bytes: Vec<u8>,
    /// Each generator, with the offset in `bytes` where its output belongs.
    recipes: Vec<(usize, Rc<Recipe>)>,
}

impl From<Vec<u8>> for Tape {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            recipes: Vec::new(),
        }
    }
}

impl Tape {
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Appends a generator's output. A short one is expanded at once.
    pub fn add(&mut self, recipe: Recipe) {
        match recipe.pieces() {
            few @ 0..=16 => (0..few).for_each(|piece| recipe.cook(piece, self)),
            _ => self.recipes.push((self.bytes.len(), Rc::new(recipe))),
        }
    }

    pub fn append(&mut self, other: &Self) {
        let base = self.bytes.len();
        let moved = other.recipes.iter().map(|(at, r)| (base + at, r.clone()));
        self.recipes.extend(moved);
        self.put(&other.bytes);
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.recipes.clear();
    }

    pub fn size(&self) -> u64 {
        self.bytes.len() as u64 + self.recipes.iter().map(|(_, r)| r.size()).sum::<u64>()
    }

    pub fn play(&self, mut sink: impl FnMut(&[u8])) {
        let mut player = Player::default();
        while let piece @ [_, ..] = player.peek(self) {
            let count = piece.len();
            sink(piece);
            player.advance(count);
        }
    }
}

/// A read position in a [`Tape`].
#[derive(Debug, Default)]
pub struct Player {
    at: usize,
    recipe: usize,
    piece: u64,
    cooked: Vec<u8>,
    cooked_at: usize,
}

impl Player {
    /// Some of the next bytes; none only at the end.
    pub fn peek<'a>(&'a mut self, tape: &'a Tape) -> &'a [u8] {
        while self.cooked_at == self.cooked.len() {
            let Some((start, recipe)) = tape.recipes.get(self.recipe) else {
                return &tape.bytes[self.at..];
            };
            if self.at < *start {
                return &tape.bytes[self.at..*start];
            }
            let mut piece = Tape::from(std::mem::take(&mut self.cooked));
            piece.clear();
            recipe.cook(self.piece, &mut piece);
            assert!(
                piece.recipes.is_empty(),
                "a long run of rows has long cells"
            );
            (self.cooked, self.cooked_at) = (piece.bytes, 0);
            self.piece += 1;
            if self.piece == recipe.pieces() {
                (self.recipe, self.piece) = (self.recipe + 1, 0);
            }
        }
        &self.cooked[self.cooked_at..]
    }

    /// Passes `count` of the bytes that `peek` gave.
    pub fn advance(&mut self, count: usize) {
        if self.cooked_at < self.cooked.len() {
            self.cooked_at += count;
        } else {
            self.at += count;
        }
    }
}

#[inline]
pub fn put_int(out: &mut Vec<u8>, value: u64, width: usize) {
    out.extend_from_slice(&value.to_le_bytes()[..width]);
}

/// MySQL's length-encoded integer.
pub fn put_packed(out: &mut Vec<u8>, value: u64) {
    let (prefix, width) = match value {
        0..=250 => return out.push(value as u8),
        251..=0xffff => (252, 2),
        0x1_0000..=0xff_ffff => (253, 3),
        _ => (254, 8),
    };
    out.push(prefix);
    put_int(out, value, width);
}

pub fn put_packed_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_packed(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// In decimal, with zeros in front up to `width` digits. The formatting machinery is too slow for this.
pub fn put_digits(out: &mut Vec<u8>, mut value: u64, width: usize) {
    let mut digits = [b'0'; 20];
    let mut at = digits.len();
    while value > 0 {
        at -= 1;
        digits[at] += (value % 10) as u8;
        value /= 10;
    }
    out.extend_from_slice(&digits[at.min(digits.len() - width)..]);
}
