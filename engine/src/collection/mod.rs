//! Values with parts: hashes, lists, sets, sorted sets and streams.
//!
//! To the log a collection is a *header*, and, once it has outgrown its compact form, a set of
//! named *elements*. A write then logs the header and only the elements that it changed.

#[cfg(test)]
pub(crate) mod contract;
pub mod entries;
pub mod hash;
pub mod list;
pub mod packed;
pub(crate) mod pages;
pub mod set;
pub mod sorted_set;
pub mod stream;

use std::any::Any;

use crate::merge::ElementNames;
use crate::row::Millis;
use crate::table::Names;
use crate::undo::UndoLog;

/// The type of a key's value. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Bytes. Bitmaps and HyperLogLogs are strings too.
    String = 0,
    /// A sequence.
    List = 1,
    /// Distinct members.
    Set = 2,
    /// Distinct members, ordered by score.
    SortedSet = 3,
    /// Fields with values.
    Hash = 4,
    /// A log of entries, with consumer groups.
    Stream = 5,
}

impl Kind {
    /// Each at its number.
    pub(crate) const ALL: [Self; 6] =
        [Self::String, Self::List, Self::Set, Self::SortedSet, Self::Hash, Self::Stream];

    /// What `TYPE` calls it.
    pub fn name(self) -> &'static str {
        ["string", "list", "set", "zset", "hash", "stream"][self as usize]
    }
}

/// Makes an empty collection.
type Maker = fn() -> Box<dyn Collection>;

/// Each kind of collection, with the way to make one.
const MAKERS: &[(Kind, Maker)] = &[
    (Kind::String, || Box::<pages::Pages>::default()),
    // One line for each type.
    (Kind::Hash, || Box::new(hash::Hash::default())),
    (Kind::Stream, || Box::new(stream::Stream::default())),
    (Kind::Set, || Box::new(set::Set::default())),
    (Kind::List, || Box::new(list::List::default())),
    (Kind::SortedSet, || Box::new(sorted_set::SortedSet::default())),
];

/// An empty collection of the kind that is stored as `number`.
pub(crate) fn empty(number: u8) -> Result<Box<dyn Collection>, Malformed> {
    MAKERS.iter().find(|(kind, _)| *kind as u8 == number).map(|(_, make)| make()).ok_or(Malformed)
}

/// Whether a compact collection could have these names.
fn are_few_and_distinct<'a>(names: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut names: Vec<_> = names.take(packed::MAX_ITEMS + 1).collect();
    names.sort_unstable();
    names.len() <= packed::MAX_ITEMS && names.is_sorted_by(|a, b| a < b)
}

/// The key holds a value of another kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrongType;

/// Bytes that no collection of this kind would have written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// What a shard needs of a collection to store it, restore it and account for it.
///
/// An empty collection that is given another's header and then all its elements, in any order,
/// equals that other. So does an older state of it that is given the new header and the elements
/// that have changed since, provided that it was not compact. No edit makes a collection
/// compact again.
pub trait Collection: Any + Send + Sync {
    /// Which type it is.
    fn kind(&self) -> Kind;

    /// What `OBJECT ENCODING` says.
    fn encoding(&self) -> &'static str;

    /// Whether its key should be deleted.
    fn is_void(&self) -> bool;

    /// About how many bytes it takes, in constant time. It changes only with the collection.
    fn footprint(&self) -> usize;

    /// Whether the header holds all of it, so that it has no elements.
    fn is_compact(&self) -> bool;

    /// Appends the header. Unless the collection is compact, it is a few bytes.
    fn header(&self, out: &mut Vec<u8>);

    /// Takes on a header.
    fn set_header(&mut self, header: &[u8]) -> Result<(), Malformed>;

    /// Appends the value of an element, or returns false if there is none of this name.
    fn element(&self, name: &[u8], out: &mut Vec<u8>) -> bool;

    /// Sets or removes an element.
    fn set_element(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<(), Malformed>;

    /// Visits the name and value of every element.
    fn each_element(&self, visit: &mut dyn FnMut(&[u8], &[u8]));

    /// A copy that shares nothing mutable.
    fn duplicate(&self) -> Box<dyn Collection>;

    /// Frees a piece of a collection that is being thrown away, in well under a millisecond, and
    /// returns how many parts that was: 0 once dropping the rest is just as quick.
    fn shed(&mut self) -> usize;

    /// Starts loading what a search for an element will read.
    fn prefetch(&self, _ahead: Prefetch) {}

    /// No part has an earlier deadline than this. It takes constant time.
    fn next_deadline(&self) -> Option<Millis> {
        None
    }

    /// The latest deadline of the parts, if every part has one. It takes about constant time.
    fn last_deadline(&self) -> Option<Millis> {
        None
    }

    /// Removes up to `limit` parts whose deadline is before `now`, and returns how many.
    fn expire(&mut self, _now: Millis, _limit: usize, _changes: &mut Changes<'_>) -> usize {
        0
    }
}

/// One of the two steps in loading an element into the cache, with the hash of its name.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub(crate) hash: u64,
    pub(crate) first: bool,
}

impl Prefetch {
    /// The most of a compact collection that is loaded ahead. The processor finds the rest itself.
    const COMPACT_BYTES: usize = 256;

    fn buffer<T>(self, items: &[T]) {
        if self.first {
            let start = items.as_ptr().addr();
            let lines = start & !63..start + size_of_val(items).min(Self::COMPACT_BYTES);
            lines.step_by(64).for_each(crate::row::prefetch);
        }
    }

    #[inline]
    fn table(self, table: &Names) {
        if self.first {
            table.prefetch_slot(self.hash);
            table.prefetch_spill(self.hash);
        } else {
            table.prefetch_row(self.hash);
        }
    }
}

/// Is told what an edit changes. An edit that tells it nothing is no write.
#[derive(Default)]
pub struct Changes<'a> {
    /// Absent while the log does not need to know.
    pub(crate) names: Option<&'a mut ElementNames>,
    /// Absent unless the elements may have to be put back.
    pub(crate) undo: Option<&'a mut UndoLog>,
    pub(crate) any: bool,
    #[cfg(test)]
    pub(crate) reported: Option<contract::Reported>,
}

impl Changes<'_> {
    /// The header is about to change.
    #[inline]
    pub fn header(&mut self) {
        self.any = true;
    }

    /// An element is about to be added, changed or removed, and perhaps the header with it. `old`
    /// does what [`Collection::element`] would do before the change. It is called only when the
    /// change may have to be undone.
    #[inline]
    pub fn element(&mut self, name: &[u8], old: impl FnOnce(&mut Vec<u8>) -> bool) {
        self.any = true;
        if let Some(names) = &mut self.names {
            names.push(name);
        }
        #[cfg(test)]
        if let Some(reported) = &mut self.reported {
            let mut value = Vec::new();
            return reported.push((name.to_vec(), old(&mut value).then_some(value)));
        }
        if let Some(undo) = &mut self.undo {
            undo.push_element(name, old);
        }
    }
}
