//! Sets of shards, and which shard a key belongs to.

use crate::settings::MAX_CORES;

/// The shard that owns `key` on a node of `shards` cores.
#[inline(always)]
pub fn shard_of(key: &[u8], shards: usize) -> usize {
    if shards == 1 { 0 } else { heatsink_wire::core_of(heatsink_wire::bucket(key), shards) }
}

/// Some of a node's shards. A shard has its core's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet([u64; MAX_CORES.div_ceil(64)]);

impl ShardSet {
    /// Built word by word, so that it stays in registers.
    #[inline]
    pub fn only(shard: usize) -> Self {
        Self(std::array::from_fn(|word| u64::from(word == shard / 64) << (shard % 64)))
    }

    pub fn all(shards: usize) -> Self {
        (0..shards).collect()
    }

    #[inline]
    pub fn insert(&mut self, shard: usize) {
        self.0[shard / 64] |= 1 << (shard % 64);
    }

    #[inline]
    pub fn contains(self, shard: usize) -> bool {
        self.0[shard / 64] & 1 << (shard % 64) != 0
    }

    pub fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub fn meets(self, other: Self) -> bool {
        self.0.into_iter().zip(other.0).any(|(ours, theirs)| ours & theirs != 0)
    }

    pub fn covers(self, other: Self) -> bool {
        self.union(other) == self
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.into_iter().fold(0, |any, word| any | word) == 0
    }

    pub fn len(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The shards in rising order.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().enumerate().flat_map(|(index, word)| {
            let words = std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)));
            words
                .take_while(|&word| word != 0)
                .map(move |it| index * 64 + it.trailing_zeros() as usize)
        })
    }
}

impl FromIterator<usize> for ShardSet {
    fn from_iter<I: IntoIterator<Item = usize>>(shards: I) -> Self {
        let mut set = Self::default();
        shards.into_iter().for_each(|shard| set.insert(shard));
        set
    }
}
