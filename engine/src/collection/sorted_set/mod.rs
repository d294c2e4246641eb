//! Sorted sets: distinct members, ordered by score and then by their bytes.
//!
//! A member's *rank* is how many come before it. A score is never NaN, and minus zero is kept as
//! zero.

mod compact;
mod entry;
mod large;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::Range;

use self::compact::Compact;
use self::large::{Large, write_element};
use super::entries::{Entries, Source};
use super::{Changes, Collection, Kind, Malformed};

pub(super) const SCORE_BYTES: usize = size_of::<f64>();

/// The first byte of a header.
const COMPACT: u8 = 0;
const LARGE: u8 = 1;

/// Which way to go through ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// From the lowest score.
    Rising,
    /// From the highest.
    Falling,
}

/// A sorted set. Finding a member's rank, or a rank's member, takes logarithmic time.
#[derive(Clone)]
pub struct SortedSet(Form);

#[derive(Clone)]
enum Form {
    Compact(Compact),
    Large(Box<Large>),
}

impl Default for SortedSet {
    fn default() -> Self {
        Self(Form::Compact(Compact::default()))
    }
}

/// The score at the start of `bytes`.
#[inline]
pub fn read_score(bytes: &[u8]) -> f64 {
    f64::from_le_bytes(*bytes.first_chunk().expect("a score is stored here"))
}

fn is_storable(score: f64) -> bool {
    !score.is_nan() && (score != 0.0 || score.is_sign_positive())
}

impl SortedSet {
    /// How many members there are.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Compact(compact) => compact.0.len(),
            Form::Large(large) => large.len(),
        }
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A member's score.
    #[inline]
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        match &self.0 {
            Form::Compact(compact) => compact.find(member).map(|found| found.score),
            Form::Large(large) => large.score(member),
        }
    }

    /// A member's rank and score.
    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        match &self.0 {
            Form::Compact(compact) => compact.find(member).map(|found| (found.rank, found.score)),
            Form::Large(large) => large.rank(member),
        }
    }

    /// How many members have a score below `score`, or, with `or_equal`, not above it.
    pub fn count_below_score(&self, score: f64, or_equal: bool) -> usize {
        self.count_while(|it, _| it < score || (or_equal && it == score))
    }

    /// The same by bytes. Unless all scores are equal, it is just some number up to the length.
    pub fn count_below_member(&self, member: &[u8], or_equal: bool) -> usize {
        self.count_while(|_, it| if or_equal { it <= member } else { it < member })
    }

    #[inline]
    fn count_while(&self, passes: impl Fn(f64, &[u8]) -> bool) -> usize {
        match &self.0 {
            Form::Compact(compact) => compact.count_while(passes),
            Form::Large(large) => large.tree.count_while(|it| passes(it.score, it.member())),
        }
    }

    /// Visits the members with these ranks, which must exist, while `visit` returns true.
    #[inline]
    pub fn walk<'a>(
        &'a self,
        ranks: Range<usize>,
        order: Order,
        visit: impl FnMut(&'a [u8], f64) -> bool,
    ) {
        match &self.0 {
            Form::Compact(compact) => compact.walk(ranks, order, visit),
            Form::Large(large) => large.walk(ranks, order, visit),
        }
    }

    fn each<'a>(&'a self, visit: &mut dyn FnMut(&'a [u8], f64)) {
        self.walk(0..self.len(), Order::Rising, |member, score| {
            visit(member, score);
            true
        });
    }

    /// The members in any order, each with a value for [`read_score`].
    pub fn entries(&self) -> Entries<'_> {
        Entries(match &self.0 {
            Form::Compact(compact) => Source::Scored(&compact.0),
            Form::Large(large) => Source::Table(&large.scores),
        })
    }

    /// Gives a member the score that `decide` makes of its present one, if it makes any.
    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        changes: &mut Changes<'_>,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) {
        let decide = |old| {
            // Adding zero drops the sign of minus zero, and changes nothing else.
            let score = decide(old)? + 0.0;
            assert!(!score.is_nan(), "a score is a number");
            (old != Some(score)).then_some(score)
        };
        let compact = match &mut self.0 {
            Form::Compact(compact) => compact,
            Form::Large(large) => return large.update(member, changes, decide),
        };
        let found = compact.find(member);
        let Some(score) = decide(found.map(|found| found.score)) else { return };
        changes.header();
        if found.is_some() || compact.has_room_for(member) {
            compact.put(member, score, found);
        } else {
            self.outgrow(member, score);
        }
    }

    /// Adds a member, or changes its score.
    pub fn insert(&mut self, member: &[u8], score: f64, changes: &mut Changes<'_>) {
        self.update(member, changes, |_| Some(score));
    }

    #[cold]
    fn outgrow(&mut self, member: &[u8], score: f64) {
        let mut large = Self(Form::Large(Box::default()));
        let mut add = |member: &[u8], score| large.insert(member, score, &mut Changes::default());
        self.each(&mut add);
        add(member, score);
        *self = large;
    }

    /// Removes a member, and returns whether it was there.
    pub fn remove(&mut self, member: &[u8], changes: &mut Changes<'_>) -> bool {
        match &mut self.0 {
            Form::Compact(compact) => {
                let Some(found) = compact.find(member) else { return false };
                changes.header();
                compact.remove(found);
                true
            }
            Form::Large(large) => large.remove(member, changes),
        }
    }

    /// Removes the members with these ranks, which must exist.
    pub fn remove_ranks(&mut self, ranks: Range<usize>, changes: &mut Changes<'_>) {
        match &mut self.0 {
            _ if ranks.is_empty() => {}
            Form::Compact(Compact(items)) => {
                changes.header();
                items.remove(items.place(ranks.start), ranks.len());
            }
            Form::Large(large) => large.remove_ranks(ranks, changes),
        }
    }
}

impl Collection for SortedSet {
    fn kind(&self) -> Kind {
        Kind::SortedSet
    }

    fn encoding(&self) -> &'static str {
        if self.is_compact() { "listpack" } else { "skiplist" }
    }

    fn is_void(&self) -> bool {
        self.is_empty()
    }

    fn footprint(&self) -> usize {
        size_of::<Self>()
            + match &self.0 {
                Form::Compact(compact) => compact.0.footprint(),
                Form::Large(large) => large.footprint(),
            }
    }

    fn is_compact(&self) -> bool {
        matches!(self.0, Form::Compact(_))
    }

    fn header(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Form::Compact(compact) => {
                out.push(COMPACT);
                out.extend_from_slice(compact.0.as_bytes());
            }
            Form::Large(_) => out.push(LARGE),
        }
    }

    fn set_header(&mut self, header: &[u8]) -> Result<(), Malformed> {
        match header {
            [COMPACT, items @ ..] => self.0 = Form::Compact(Compact::from_bytes(items)?),
            [LARGE] if self.is_compact() => self.0 = Form::Large(Box::default()),
            [LARGE] => {}
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn element(&self, name: &[u8], out: &mut Vec<u8>) -> bool {
        !self.is_compact() && write_element(self.score(name), out)
    }

    fn set_element(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        match value {
            _ if self.is_compact() => return Err(Malformed),
            Some(value) if value.len() == SCORE_BYTES && is_storable(read_score(value)) => {
                self.insert(name, read_score(value), &mut Changes::default());
            }
            Some(_) => return Err(Malformed),
            None => _ = self.remove(name, &mut Changes::default()),
        }
        Ok(())
    }

    fn each_element(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        if !self.is_compact() {
            self.each(&mut |member, score| visit(member, &score.to_le_bytes()));
        }
    }

    fn duplicate(&self) -> Box<dyn Collection> {
        Box::new(self.clone())
    }

    fn prefetch(&self, ahead: super::Prefetch) {
        match &self.0 {
            Form::Compact(compact) => compact.0.prefetch(ahead),
            Form::Large(large) => ahead.table(&large.scores),
        }
    }

    fn shed(&mut self) -> usize {
        if let Form::Large(large) = &mut self.0 { large.shed() } else { 0 }
    }
}
