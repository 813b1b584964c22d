//! SplitMix64. It lives here so that no dependency's release can change what a seed means.

use std::ops::RangeInclusive;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// The generator for item `index` of something that is generated out of order.
    pub fn at(seed: u64, index: u64) -> Self {
        Self(seed ^ index.wrapping_mul(0xd134_2543_de82_ef95)).fork()
    }

    pub fn fork(&mut self) -> Self {
        Self(self.bits())
    }

    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut z = self.0;
        z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    #[inline]
    pub fn below(&mut self, limit: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(limit)) >> 64) as u64
    }

    pub fn index(&mut self, length: usize) -> usize {
        self.below(length as u64) as usize
    }

    pub fn range(&mut self, range: RangeInclusive<u64>) -> u64 {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    /// A number in `1..=limit` whose order of magnitude is uniform.
    pub fn skewed(&mut self, limit: u64) -> u64 {
        let magnitude = self.below(u64::from(limit.ilog2()) + 1);
        self.range(1 << magnitude..=((2 << magnitude) - 1).min(limit))
    }

    /// Never true for 0, which is how a plan switches a fault off.
    #[inline]
    pub fn one_in(&mut self, odds: u64) -> bool {
        odds != 0 && self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())]
    }

    /// From a microsecond up to `longest`, skewed.
    pub fn pause(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.skewed(longest.as_micros().max(1) as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_reference_generator() {
        let mut rng = Rng::new(0);
        assert_eq!(rng.bits(), 0xe220_a839_7b1d_cdaf);
        assert_eq!(rng.bits(), 0x6e78_9e6a_a1b9_65f4);
    }
}
