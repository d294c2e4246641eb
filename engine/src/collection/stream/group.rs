//! A consumer group: how far it has read, its consumers, and what they have yet to acknowledge.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Id;
use crate::row::Millis;

/// About what each part takes in its maps, without its name.
const GROUP_BYTES: usize = 1024;
const CONSUMER_BYTES: usize = 320;
const PENDING_BYTES: usize = 120;

/// How far a group has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// Entries above this id are new to the group.
    pub last: Id,
    /// How many entries were ever added up to that id, if that is known.
    pub read: Option<u64>,
}

/// When a consumer was last heard of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    /// Its last attempt to read or claim.
    pub seen: Millis,
    /// The last time that it was given an entry to acknowledge.
    pub active: Option<Millis>,
}

/// An entry that was delivered and has not been acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    /// Who has it.
    pub consumer: Arc<[u8]>,
    /// The time of its last delivery.
    pub delivered: Millis,
    /// How often it was delivered.
    pub deliveries: u64,
}

/// A member of a group.
#[derive(Clone, Default)]
pub struct Consumer {
    /// When it was last heard of.
    pub times: Times,
    /// The ids of its pending entries.
    pub pending: BTreeSet<Id>,
}

/// Consumers that share out a stream's entries.
#[derive(Clone, Default)]
pub struct Group {
    /// How far it has read.
    pub position: Position,
    /// By name. The consumer of every pending entry is among them.
    pub consumers: BTreeMap<Arc<[u8]>, Consumer>,
    /// By id.
    pub pending: BTreeMap<Id, Pending>,
    consumer_bytes: usize,
}

impl Group {
    /// The pending entries with these ids: all of them, or those of one consumer.
    pub fn pending_in(
        &self,
        ids: RangeInclusive<Id>,
        consumer: Option<&[u8]>,
    ) -> impl Iterator<Item = (Id, &Pending)> {
        let any = !ids.is_empty();
        let of_all = (any && consumer.is_none()).then(|| self.pending.range(ids.clone()));
        let consumer = consumer.filter(|_| any).and_then(|name| self.consumers.get(name));
        let of_one = consumer.map(|consumer| consumer.pending.range(ids));
        let of_one = of_one.into_iter().flatten().map(|id| (id, &self.pending[id]));
        of_all.into_iter().flatten().chain(of_one).map(|(&id, pending)| (id, pending))
    }

    pub(super) fn footprint(&self) -> usize {
        GROUP_BYTES + self.consumer_bytes + self.pending.len() * PENDING_BYTES
    }

    /// The shared copy of a consumer's name. One that is absent is made.
    pub(super) fn enrol(&mut self, name: &[u8]) -> Arc<[u8]> {
        if let Some((name, _)) = self.consumers.get_key_value(name) {
            return name.clone();
        }
        let name = Arc::<[u8]>::from(name);
        self.consumers.insert(name.clone(), Consumer::default());
        self.consumer_bytes += CONSUMER_BYTES + name.len();
        name
    }

    fn consumer_mut(&mut self, name: &[u8]) -> &mut Consumer {
        self.consumers.get_mut(name).expect("the consumer is enrolled")
    }

    /// A consumer that is removed takes its pending entries along.
    pub(super) fn set_consumer(&mut self, name: &[u8], times: Option<Times>) {
        if let Some(times) = times {
            self.enrol(name);
            self.consumer_mut(name).times = times;
        } else if let Some(consumer) = self.consumers.remove(name) {
            self.consumer_bytes -= CONSUMER_BYTES + name.len();
            consumer.pending.iter().for_each(|id| drop(self.pending.remove(id)));
        }
    }

    /// Its consumer must be enrolled. Returns what it replaces.
    pub(super) fn set_pending(&mut self, id: Id, pending: Option<Pending>) -> Option<Pending> {
        let (old, moved) = match pending {
            Some(pending) => {
                let moved = self.consumer_mut(&pending.consumer).pending.insert(id);
                (self.pending.insert(id, pending), moved)
            }
            None => (self.pending.remove(&id), true),
        };
        if let Some(old) = old.as_ref().filter(|_| moved) {
            self.consumer_mut(&old.consumer).pending.remove(&id);
        }
        old
    }

    /// Frees some of its parts, and returns how many.
    pub(super) fn shed(&mut self, most: usize) -> usize {
        let mut shed_one = || match self.pending.last_key_value() {
            Some((&id, _)) => self.set_pending(id, None).is_some(),
            None => self.consumers.pop_last().is_some(),
        };
        (0..most).take_while(|_| shed_one()).count()
    }
}
