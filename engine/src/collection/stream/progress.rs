//! Counting how many entries a group has read, and how many it has left.
//!
//! A stream knows how many entries it ever had, and the highest id that was deleted, but not which
//! others were. So a count is known only where no deletion can have spoiled it.

use super::{Entries, Id, Position};

/// What a stream remembers of entries that may be gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// New entries get ids above this one.
    pub last: Id,
    /// The highest id that was deleted, other than by trimming.
    pub max_deleted: Id,
    /// How many entries were ever added.
    pub added: u64,
}

pub(super) struct Progress {
    history: History,
    first: Id,
    len: u64,
}

impl History {
    pub(super) fn progress(self, entries: &Entries) -> Progress {
        let first = entries.first().map_or(Id::ZERO, |entry| entry.id);
        Progress { history: self, first, len: entries.len() as u64 }
    }
}

impl Progress {
    /// The group's own count, unless an entry that it had not reached may have been deleted.
    fn trusted(&self, position: Position) -> Option<u64> {
        let deleted = self.history.max_deleted;
        let has_gap = self.len > 0 && deleted != Id::ZERO && deleted >= position.last;
        position.read.filter(|_| !has_gap)
    }

    /// How many entries were added up to `id`, where that follows from the stream's ends.
    fn added_up_to(&self, id: Id) -> Option<u64> {
        let History { last, max_deleted, added } = self.history;
        let gone = added.saturating_sub(self.len);
        match id {
            _ if added == 0 || (self.len == 0 && id <= last) => Some(added),
            _ if id != Id::ZERO && id < max_deleted => None,
            _ if id >= last => (id == last).then_some(added),
            _ if max_deleted != Id::ZERO && max_deleted >= self.first => None,
            _ => (id <= self.first).then(|| gone + u64::from(id == self.first)),
        }
    }

    /// Where a group is once it has read its next entry, which has this id.
    pub fn advance(&self, from: Position, id: Id) -> Position {
        let was_overtaken = from.last < self.first;
        let read = self.trusted(from).filter(|_| !was_overtaken).map(|read| read.saturating_add(1));
        Position { last: id, read: read.or_else(|| self.added_up_to(id)) }
    }

    /// As in Valkey, a group that trimming has overtaken counts what it missed until it next reads.
    pub fn lag(&self, position: Position) -> Option<i64> {
        if self.history.added == 0 {
            return Some(0);
        }
        let read = self.trusted(position).or_else(|| self.added_up_to(position.last))?;
        Some(self.history.added.wrapping_sub(read) as i64)
    }
}
