//! The form of a small sorted set: one item for each member, in order, with its score in front.

use std::collections::HashSet;
use std::ops::Range;

use super::{Order, SCORE_BYTES, is_storable, read_score};
use crate::collection::Malformed;
use crate::collection::packed::{self, Packed, Place};

const MAX_MEMBER_BYTES: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Compact(pub Packed);

/// Compares as the set orders them.
#[inline]
fn split(item: &[u8]) -> (f64, &[u8]) {
    (read_score(item), &item[SCORE_BYTES..])
}

/// A member that is present.
#[derive(Clone, Copy)]
pub(super) struct Found {
    place: Place,
    pub rank: usize,
    pub score: f64,
}

impl Compact {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        let (items, mut members) = (Packed::from_bytes(bytes)?, HashSet::new());
        let is_sound = items.len() <= packed::MAX_ITEMS
            && items.iter().all(|item| {
                (SCORE_BYTES..=SCORE_BYTES + MAX_MEMBER_BYTES).contains(&item.len())
                    && is_storable(read_score(item))
                    && members.insert(split(item).1)
            })
            && items.iter().map(split).is_sorted();
        if is_sound { Ok(Self(items)) } else { Err(Malformed) }
    }

    #[inline]
    pub fn has_room_for(&self, member: &[u8]) -> bool {
        self.0.len() < packed::MAX_ITEMS && member.len() <= MAX_MEMBER_BYTES
    }

    pub fn find(&self, member: &[u8]) -> Option<Found> {
        let (mut items, mut rank) = (self.0.iter(), 0);
        loop {
            let (place, item) = (items.place(), items.next()?);
            // Members tend to share a length and a prefix, so the end rules out most of them.
            if item.len() == SCORE_BYTES + member.len()
                && (member.is_empty() || item.last() == member.last())
                && item.ends_with(member)
            {
                return Some(Found { place, rank, score: read_score(item) });
            }
            rank += 1;
        }
    }

    /// Adds a member that there is room for, or moves one that was `found`.
    pub fn put(&mut self, member: &[u8], score: f64, found: Option<Found>) {
        let mut buffer = [0; SCORE_BYTES + MAX_MEMBER_BYTES];
        let item = &mut buffer[..SCORE_BYTES + member.len()];
        item[..SCORE_BYTES].copy_from_slice(&score.to_le_bytes());
        item[SCORE_BYTES..].copy_from_slice(member);
        // A score usually moves a little, and a new one is often the highest: a time, say.
        let mut place = found.map_or(self.0.end(), |found| found.place);
        if found.is_some() {
            self.0.remove(place, 1);
        }
        let mut after = self.0.iter_from(place);
        while after.next().is_some_and(|it| split(it) < (score, member)) {
            place = after.place();
        }
        let mut before = self.0.between(Place::START, place);
        while before.next_back().is_some_and(|it| split(it) > (score, member)) {
            place = before.end();
        }
        self.0.insert(place, item);
    }

    pub fn remove(&mut self, found: Found) {
        self.0.remove(found.place, 1);
    }

    #[inline]
    pub fn count_while(&self, passes: impl Fn(f64, &[u8]) -> bool) -> usize {
        self.0.iter().map(split).take_while(|&(score, member)| passes(score, member)).count()
    }

    #[inline]
    pub fn walk<'a>(
        &'a self,
        ranks: Range<usize>,
        order: Order,
        mut visit: impl FnMut(&'a [u8], f64) -> bool,
    ) {
        let visit = |item| visit(split(item).1, read_score(item));
        if order == Order::Rising {
            self.0.iter_from(self.0.place(ranks.start)).take(ranks.len()).all(visit);
        } else {
            let before = self.0.between(Place::START, self.0.place(ranks.end));
            before.rev().take(ranks.len()).all(visit);
        }
    }
}
