//! The id of a stream entry.

use crate::collection::Malformed;
use crate::row::Millis;

/// Orders a stream's entries. Users write it `ms-seq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    /// Usually the time at which the entry was added.
    pub ms: Millis,
    /// Tells apart the entries of one millisecond.
    pub seq: u64,
}

impl Id {
    /// The lowest id, which no entry has.
    pub const ZERO: Self = Self { ms: 0, seq: 0 };
    /// The highest id.
    pub const MAX: Self = Self { ms: u64::MAX, seq: u64::MAX };

    #[inline]
    fn number(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    #[inline]
    fn from_number(number: u128) -> Self {
        Self { ms: (number >> 64) as u64, seq: number as u64 }
    }

    /// The lowest id above this one.
    #[inline]
    pub fn next(self) -> Option<Self> {
        self.number().checked_add(1).map(Self::from_number)
    }

    /// The highest id below this one.
    pub fn previous(self) -> Option<Self> {
        self.number().checked_sub(1).map(Self::from_number)
    }

    /// Big-endian, so that stored entries sort by id.
    #[inline]
    pub(super) fn to_bytes(self) -> [u8; 16] {
        self.number().to_be_bytes()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        Ok(Self::from_number(u128::from_be_bytes(bytes.try_into().map_err(|_| Malformed)?)))
    }
}
