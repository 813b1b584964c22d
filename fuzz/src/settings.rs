//! The first bytes of each input choose sizes, options and cuts.

use binspool_formats::{DecimalMode, EncoderOptions, Format};
use binspool_types::bytes::take_up_to;

pub const SETTINGS: usize = 8;

/// Missing bytes count as zeros, which always choose the plainest setting.
pub fn split(mut input: &[u8]) -> ([u8; SETTINGS], &[u8]) {
    (take(&mut input), input)
}

pub fn take<const N: usize>(input: &mut &[u8]) -> [u8; N] {
    let head = take_up_to(input, N);
    std::array::from_fn(|index| head.get(index).copied().unwrap_or(0))
}

pub fn flags(byte: u8) -> [bool; 8] {
    std::array::from_fn(|bit| byte >> bit & 1 == 1)
}

pub fn pick<T: Copy>(choices: &[T], byte: u8) -> T {
    choices[usize::from(byte) % choices.len()]
}

pub fn format(byte: u8) -> EncoderOptions {
    use Format::{Canal, Debezium, Json, Maxwell, Nifi};
    EncoderOptions {
        format: pick(&[Json, Debezium, Canal, Maxwell, Nifi], byte & 15),
        keyed: flags(byte)[4],
        decimal: pick(&[DecimalMode::Precise, DecimalMode::Text], byte >> 5),
        ..EncoderOptions::default()
    }
}

/// Cuts `bytes` into pieces of 1 to `most + 1` bytes.
pub fn cut(mut bytes: &[u8], most: u8, seed: u8) -> impl Iterator<Item = &[u8]> {
    let mut state = u32::from(seed);
    std::iter::from_fn(move || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let size = 1 + (state >> 16) as usize % (usize::from(most) + 1);
        // Megabytes in tiny pieces would take seconds.
        let size = size.max(bytes.len().saturating_sub(64 << 10) / 2);
        Some(take_up_to(&mut bytes, size)).filter(|piece| !piece.is_empty())
    })
}
