//! A score with its member, as the tree keeps and compares them.

use std::cmp::Ordering;

/// The longest member that fits an entry of 32 bytes.
const SHORT_BYTES: usize = 22;

#[derive(Clone)]
enum Member {
    /// Padded with zeros.
    Short(u8, [u8; SHORT_BYTES]),
    Long(Box<[u8]>),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub score: f64,
    member: Member,
}

const _: () = assert!(size_of::<Entry>() == 32);

/// The start of a member, padded with zeros. Heads that differ are ordered as their members.
#[inline]
fn head(bytes: &[u8]) -> u128 {
    u128::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut head = [0; 16];
        head[..bytes.len()].copy_from_slice(bytes);
        head
    }))
}

impl Entry {
    #[inline]
    pub fn new(score: f64, member: &[u8]) -> Self {
        if member.len() > SHORT_BYTES {
            return Self { score, member: Member::Long(member.into()) };
        }
        let mut bytes = [0; SHORT_BYTES];
        bytes[..member.len()].copy_from_slice(member);
        Self { score, member: Member::Short(member.len() as u8, bytes) }
    }

    /// The shortest entry that is above `low` and not above `high`.
    pub fn between(low: &Self, high: &Self) -> Self {
        let common = low.member().iter().zip(high.member()).take_while(|(a, b)| a == b);
        let len = if low.score == high.score { common.count() + 1 } else { 0 };
        Self::new(high.score, &high.member()[..len])
    }

    #[inline]
    pub fn member(&self) -> &[u8] {
        match &self.member {
            Member::Short(len, bytes) => &bytes[..usize::from(*len)],
            Member::Long(bytes) => bytes,
        }
    }

    /// How many bytes an entry for this member allocates.
    #[inline]
    pub fn outside_bytes(member: &[u8]) -> usize {
        if member.len() > SHORT_BYTES { member.len() } else { 0 }
    }
}

/// A score and member to search for. On a leaderboard most comparisons are between equal scores,
/// so those usually take no call and follow no pointer either.
#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    pub score: f64,
    head: u128,
    member: &'a [u8],
}

impl<'a> Probe<'a> {
    #[inline]
    pub fn new(score: f64, member: &'a [u8]) -> Self {
        Self { score, head: head(member), member }
    }

    /// Whether `entry` is this one, or comes before it.
    #[inline(always)]
    pub fn reaches(&self, entry: &Entry) -> bool {
        if entry.score != self.score {
            return entry.score < self.score;
        }
        let by_head = match &entry.member {
            Member::Short(_, bytes) => head(bytes).cmp(&self.head),
            Member::Long(_) => Ordering::Equal,
        };
        by_head.then_with(|| entry.member().cmp(self.member)).is_le()
    }
}
