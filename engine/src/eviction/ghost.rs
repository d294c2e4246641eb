//! The keys that lately left a small queue unused, or were deleted while in use, as one byte each.

use crate::row;

const MIN_KEYS: usize = 256;
const VACANT: u8 = 0;

/// A key takes one of two places from whichever had it, so one is forgotten after about as many
/// others as there are places. One key in 128 is taken for another, and stays longer than it deserves.
#[derive(Default)]
pub(super) struct Ghosts(Box<[[u8; 2]]>);

impl Ghosts {
    pub fn footprint(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// Starts afresh if the shard is now far from the size that this was made for.
    pub fn fit(&mut self, keys: usize) {
        let len = keys.max(MIN_KEYS) / 2;
        if !(len * 2 / 3..=len * 4 / 3).contains(&self.0.len()) {
            self.0 = vec![[VACANT; 2]; len].into();
        }
    }

    /// The bits are mixed, since an entry of a small queue has lost some.
    fn pair(&self, hash: u64) -> usize {
        ((u128::from(hash.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * self.0.len() as u128) >> 64)
            as usize
    }

    pub fn prefetch(&self, hash: u64) {
        row::prefetch(self.0.as_ptr().wrapping_add(self.pair(hash)).addr());
    }

    pub fn remember(&mut self, hash: u64, coin: bool) {
        if self.meet(hash, coin) {
            self.meet(hash, coin);
        }
    }

    /// Forgets a key that is remembered, and remembers one that is not. Returns whether it was. The
    /// place is left to a `coin`: by any fixed rule, keys that come in a loop could always push each
    /// other out.
    pub fn meet(&mut self, hash: u64, coin: bool) -> bool {
        let (pair, print) = (&mut self.0[self.pair(hash)], (hash as u8).max(1));
        let place = |wanted| pair.iter().position(|&it| it == wanted);
        let known = place(print);
        let at = known.or(place(VACANT)).unwrap_or(coin.into());
        pair[at] = if known.is_some() { VACANT } else { print };
        known.is_some()
    }
}
