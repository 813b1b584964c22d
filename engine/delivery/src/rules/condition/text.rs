//! Text as a row of weights, one for each character. No comparison holds more of a cell than it needs.

use std::cmp::Ordering;

use binspool_types::row::TextOrder;

const SPACE: u32 = b' ' as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weighing {
    pub order: TextOrder,
    /// Each byte counts as a character.
    pub is_binary: bool,
}

/// Takes UTF-8 in pieces that may end anywhere.
pub struct Weigher {
    weighing: Weighing,
    code: u32,
    lacking: u32,
}

impl Weighing {
    pub const BINARY: Self = Self {
        order: TextOrder {
            tells_case: true,
            pads: false,
        },
        is_binary: true,
    };

    pub fn weigher(self) -> Weigher {
        Weigher {
            weighing: self,
            code: 0,
            lacking: 0,
        }
    }

    pub fn weights(self, text: &[u8]) -> Vec<u32> {
        let mut weights = Vec::new();
        self.weigher().add(text, |it| weights.push(it));
        weights
    }

    #[inline]
    pub fn compare(self, one: &[u32], other: &[u32]) -> Ordering {
        if !self.order.pads {
            return one.cmp(other);
        }
        let at = |text: &[u32], index: usize| text.get(index).copied().unwrap_or(SPACE);
        let orders =
            (0..one.len().max(other.len())).map(|index| at(one, index).cmp(&at(other, index)));
        orders
            .into_iter()
            .find(|it| it.is_ne())
            .unwrap_or(Ordering::Equal)
    }
}

impl Weigher {
    #[inline]
    pub fn add(&mut self, piece: &[u8], mut each: impl FnMut(u32)) {
        let Weighing { order, is_binary } = self.weighing;
        for &byte in piece {
            match byte.leading_ones() {
                _ if is_binary => each(byte.into()),
                0 => each(
                    if order.tells_case {
                        byte
                    } else {
                        byte.to_ascii_uppercase()
                    }
                    .into(),
                ),
                1 => {
                    (self.code, self.lacking) = (
                        self.code << 6 | u32::from(byte & 0x3f),
                        self.lacking.wrapping_sub(1),
                    );
                    if self.lacking == 0 {
                        each(if order.tells_case {
                            self.code
                        } else {
                            upper_case(self.code)
                        });
                    }
                }
                length => {
                    (self.code, self.lacking) = (u32::from(byte) & 0xff >> length, length - 1)
                }
            }
        }
    }
}

fn upper_case(code: u32) -> u32 {
    let upper = char::from_u32(code)
        .map(char::to_uppercase)
        .filter(|it| it.len() == 1);
    upper.and_then(|mut it| it.next()).map_or(code, u32::from)
}

/// Keeps as much of a text as a comparison with `length` characters or fewer depends on.
#[inline]
pub fn keep_start(start: &mut Vec<u32>, length: usize, weight: u32) {
    if start.len() <= length || start.len() == length + 1 && weight != SPACE {
        start.push(weight);
    }
}

#[derive(Debug)]
pub struct LikePattern(Vec<Element>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Element {
    AnyRun,
    AnyOne,
    Weight(u32),
}

impl LikePattern {
    pub fn new(pattern: &str, escape: Option<char>, weighing: Weighing) -> Self {
        let (mut elements, mut characters) = (Vec::new(), pattern.chars());
        while let Some(character) = characters.next() {
            let escaped = (Some(character) == escape)
                .then(|| characters.next())
                .flatten();
            match (escaped, character) {
                (None, '%') if elements.last() == Some(&Element::AnyRun) => {}
                (None, '%') => elements.push(Element::AnyRun),
                (None, '_') => elements.push(Element::AnyOne),
                _ => elements.extend(
                    weighing
                        .weights(escaped.unwrap_or(character).to_string().as_bytes())
                        .into_iter()
                        .map(Element::Weight),
                ),
            }
        }
        Self(elements)
    }

    /// `reached` says for each place in the pattern whether the text so far can lead there.
    pub fn start(&self, reached: &mut Vec<bool>) {
        reached.clear();
        reached.resize(self.0.len() + 1, false);
        reached[..=usize::from(self.0.first() == Some(&Element::AnyRun))].fill(true);
    }

    #[inline]
    pub fn step(&self, reached: &mut [bool], weight: u32) {
        reached[self.0.len()] = false;
        for (place, element) in self.0.iter().enumerate().rev() {
            let was_reached = reached[place];
            reached[place] = was_reached && *element == Element::AnyRun;
            if was_reached && !matches!(element, Element::Weight(own) if *own != weight) {
                let passes_run = self.0.get(place + 1) == Some(&Element::AnyRun);
                reached[place + 1..=place + 1 + usize::from(passes_run)].fill(true);
            }
        }
    }
}
