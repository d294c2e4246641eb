//! Changing a consumer group: delivering, claiming and acknowledging.

use std::sync::Arc;

use super::stored::{Part, Stored, store};
use super::{Entries, Entry, Group, History, Id, Pending, Position, Times};
use crate::collection::Changes;
use crate::row::Millis;

/// One group of a stream, open for changes, each of which it reports.
pub struct GroupEditor<'a, 'c> {
    pub(super) name: &'a [u8],
    pub(super) group: &'a mut Group,
    pub(super) entries: &'a Entries,
    pub(super) history: History,
    pub(super) changes: &'a mut Changes<'c>,
    /// Where the names of elements are put together.
    pub(super) scratch: &'a mut Vec<u8>,
}

impl<'a> GroupEditor<'a, '_> {
    /// The group as it is now.
    pub fn group(&self) -> &Group {
        self.group
    }

    /// The stream's entries.
    pub fn entries(&self) -> &'a Entries {
        self.entries
    }

    pub(super) fn report(&mut self, part: Part<'_>, old: Option<&impl Stored>) {
        self.changes.element(part.name(self.name, self.scratch), |out| store(old, out));
    }

    /// Moves the group.
    pub fn set_position(&mut self, position: Position) {
        let old = std::mem::replace(&mut self.group.position, position);
        if old != position {
            self.report(Part::Position, Some(&old));
        }
    }

    fn times(&self, consumer: &[u8]) -> Option<Times> {
        self.group.consumers.get(consumer).map(|it| it.times)
    }

    fn set_times(&mut self, consumer: &[u8], old: Option<Times>, times: Option<Times>) {
        if old != times {
            self.report(Part::Consumer(consumer), old.as_ref());
            self.group.set_consumer(consumer, times);
        }
    }

    /// Notes that a consumer has come by, and returns whether it is a new one.
    pub fn see(&mut self, consumer: &[u8], now: Millis) -> bool {
        let old = self.times(consumer);
        self.set_times(consumer, old, Some(Times { seen: now, ..old.unwrap_or_default() }));
        old.is_none()
    }

    /// Notes that a consumer gets entries, and returns its name for [`Pending::consumer`].
    pub fn activate(&mut self, consumer: &[u8], now: Millis) -> Arc<[u8]> {
        let old = self.times(consumer);
        self.set_times(consumer, old, Some(Times { seen: now, active: Some(now) }));
        self.group.enrol(consumer)
    }

    /// Removes a consumer, and returns how many pending entries went with it.
    pub fn remove_consumer(&mut self, consumer: &[u8]) -> Option<usize> {
        let Self { group, changes, name, scratch, .. } = self;
        let count = group.consumers.get(consumer)?.pending.len();
        for (id, old) in group.pending_in(Id::ZERO..=Id::MAX, Some(consumer)) {
            changes.element(Part::Pending(id).name(name, scratch), |out| store(Some(old), out));
        }
        self.set_times(consumer, self.times(consumer), None);
        Some(count)
    }

    /// Makes an entry pending with one of the group's consumers.
    pub fn assign(&mut self, id: Id, pending: Pending) {
        let old = self.group.set_pending(id, Some(pending));
        self.report(Part::Pending(id), old.as_ref());
    }

    /// Returns whether the entry was pending.
    pub fn acknowledge(&mut self, id: Id) -> bool {
        let old = self.group.set_pending(id, None);
        old.inspect(|old| self.report(Part::Pending(id), Some(old))).is_some()
    }

    /// Moves the group past its new entries while `takes` agrees, and returns the first id and the
    /// last. They become pending with the consumer, if there is one.
    pub fn deliver(
        &mut self,
        consumer: Option<&[u8]>,
        now: Millis,
        mut takes: impl FnMut(Entry<'_>) -> bool,
    ) -> Option<(Id, Id)> {
        let (entries, mut position) = (self.entries, self.group.position);
        let new = entries.range(position.last.next()?..=Id::MAX);
        let mut ids = new.take_while(|&entry| takes(entry)).map(|entry| entry.id).peekable();
        let first = *ids.peek()?;
        let consumer = consumer.map(|name| self.activate(name, now));
        let progress = self.history.progress(entries);
        for id in ids {
            position = progress.advance(position, id);
            if let Some(consumer) = consumer.clone() {
                self.assign(id, Pending { consumer, delivered: now, deliveries: 1 });
            }
        }
        self.set_position(position);
        Some((first, position.last))
    }
}
