//! Entries in replies, and the limit on how many a reply takes.

use std::ops::RangeInclusive;

use heatsink_engine::collection::stream::{Entries, Entry, Id};

use super::ids;
use crate::commands::{CommandError, MAX_REPLY_BYTES, Outcome};
use crate::protocol::Reply;

pub fn entry(entry: Entry<'_>, reply: &mut Reply) {
    reply.array(2);
    ids::reply(entry.id, reply);
    reply.array(entry.fields * 2);
    entry.each_item(|item| reply.value(item));
}

/// An array of entries. One that was deleted has nil in place of its fields.
pub fn listed(entries: &Entries, ids: &[Id], reply: &mut Reply) {
    reply.array(ids.len());
    for &id in ids {
        if let Some(found) = entries.get(id) {
            entry(found, reply);
        } else {
            reply.array(2);
            ids::reply(id, reply);
            reply.nil_array();
        }
    }
}

pub fn only_ids(ids: &[Id], reply: &mut Reply) {
    reply.array(ids.len());
    ids.iter().for_each(|&id| ids::reply(id, reply));
}

pub fn too_large() -> CommandError {
    CommandError::other("the reply is past the limit of 1 GB; ask for fewer entries")
}

/// How long a reply may get.
#[derive(Clone, Copy)]
pub struct Limit(usize);

impl Limit {
    pub const NONE: Self = Self(usize::MAX);

    /// For a reply that is about to begin.
    pub fn new(reply: &Reply) -> Self {
        Self(reply.bytes.len() + MAX_REPLY_BYTES)
    }

    #[inline]
    pub fn check(self, reply: &Reply) -> Outcome {
        if reply.bytes.len() > self.0 { Err(too_large()) } else { Ok(()) }
    }
}

/// Up to `most` of the entries with these ids.
pub struct Span {
    pub ids: RangeInclusive<Id>,
    pub most: usize,
    pub newest_first: bool,
}

impl Span {
    pub fn new(ids: RangeInclusive<Id>, most: usize) -> Self {
        Self { ids, most, newest_first: false }
    }

    pub fn reply(self, entries: &Entries, limit: Limit, reply: &mut Reply) -> Outcome {
        let count = entries.count(self.ids.clone(), self.most);
        let mut range = entries.range(self.ids);
        reply.array(count);
        for _ in 0..count {
            let next = if self.newest_first { range.next_back() } else { range.next() };
            entry(next.expect("the entries were counted"), reply);
            limit.check(reply)?;
        }
        Ok(())
    }
}

/// What is left of a reply's limit, for a command that must know before it changes anything.
pub struct Budget(usize);

impl Budget {
    pub const fn new() -> Self {
        Self(MAX_REPLY_BYTES)
    }

    /// Returns false if it is used up, and otherwise charges it for an entry, or for a bare id.
    pub fn admit(&mut self, entry: Option<Entry<'_>>) -> bool {
        const ID_BYTES: usize = 64;
        let admitted = self.0 > 0;
        self.0 = self.0.saturating_sub(entry.map_or(ID_BYTES, Entry::weight));
        admitted
    }
}
