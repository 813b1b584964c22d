//! A hash map with a fixed seed, for caches that are asked once for each row event.

#[expect(
    clippy::disallowed_types,
    reason = "with a fixed seed, the same inputs give the same run"
)]
pub type FixedHashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

#[inline]
pub fn hash(bytes: &[u8]) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), bytes)
}
