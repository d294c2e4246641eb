//! The write hook: who has to learn that a key was written.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hashbrown::HashTable;

use crate::feed::{Change, Feed};
use crate::key::{Db, Key, OwnedKey};

/// Tells any core whether a key has changed since the tripwire was laid.
#[derive(Clone, Debug, Default)]
pub struct Tripwire(Arc<AtomicBool>);

impl Tripwire {
    /// Whether the key has been written, or removed on expiry.
    #[inline]
    pub fn is_tripped(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Whether both are the same wire.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What happened to a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Written,
    Expired,
    /// A delete that found nothing still says that what was read earlier is out of date.
    DeletedAbsent,
}

/// Who has asked to be told of a key's next change. Each has claims of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimant {
    /// Is told of a write or a delete, even one that finds nothing, but not of expiry.
    Lease,
    /// Is told of a write, a delete that finds something, or expiry.
    Waiter,
    /// Is told of everything, for the sake of copies on other nodes.
    Zone,
}

impl Claimant {
    const ALL: [Self; 3] = [Self::Lease, Self::Waiter, Self::Zone];

    fn minds(self, event: Event) -> bool {
        match self {
            Self::Lease => event != Event::Expired,
            Self::Waiter => event != Event::DeletedAbsent,
            Self::Zone => true,
        }
    }
}

/// One of something for each [`Claimant`].
type ByClaimant<T> = [T; Claimant::ALL.len()];

struct Interest {
    key: OwnedKey,
    wire: Option<Tripwire>,
    /// Whether the wire guards a copy on another core.
    copied: bool,
    claimed: ByClaimant<bool>,
}

impl Interest {
    /// Returns whether anyone is still interested.
    fn on(
        &mut self,
        event: Event,
        broken: &mut ByClaimant<Vec<OwnedKey>>,
        copied: &mut usize,
    ) -> bool {
        if let Some(wire) = self.wire.take_if(|_| event != Event::DeletedAbsent) {
            wire.0.store(true, Ordering::SeqCst);
            *copied -= usize::from(std::mem::take(&mut self.copied));
        }
        for claimant in Claimant::ALL.into_iter().filter(|claimant| claimant.minds(event)) {
            if std::mem::take(&mut self.claimed[claimant as usize]) {
                broken[claimant as usize].push(self.key.clone());
            }
        }
        self.is_wanted()
    }

    fn is_wanted(&self) -> bool {
        self.claimed.contains(&true)
            || self.wire.as_ref().is_some_and(|wire| Arc::strong_count(&wire.0) > 1)
    }
}

#[derive(Default)]
pub(crate) struct Hook {
    interests: HashTable<Interest>,
    broken: ByClaimant<Vec<OwnedKey>>,
    /// How many interests are `copied`.
    copied: usize,
    /// The place in `interests` where `tidy` goes on.
    tidied: usize,
    pub feed: Feed,
    /// While the changes may yet be undone, their events wait in `held`.
    is_holding: bool,
    held: Vec<(OwnedKey, Event)>,
}

impl Hook {
    fn interest(&mut self, db: Db, key: Key<'_>) -> &mut Interest {
        self.tidy(4);
        self.interests
            .entry(key.hash, |interest| interest.key.is(db, key), |other| other.key.key().hash)
            .or_insert_with(|| Interest {
                key: OwnedKey::new(db, key),
                wire: None,
                copied: false,
                claimed: [false; _],
            })
            .into_mut()
    }

    pub fn tripwire(&mut self, db: Db, key: Key<'_>) -> Tripwire {
        self.interest(db, key).wire.get_or_insert_default().clone()
    }

    pub fn guard_copy(&mut self, db: Db, key: Key<'_>) -> Tripwire {
        let interest = self.interest(db, key);
        let wire = interest.wire.get_or_insert_default().clone();
        let is_new = !std::mem::replace(&mut interest.copied, true);
        self.copied += usize::from(is_new);
        wire
    }

    #[inline]
    pub fn is_copied(&self, key: Key<'_>) -> bool {
        self.interests.find(key.hash, |it| it.copied && it.key.is(it.key.db(), key)).is_some()
    }

    #[inline]
    pub fn has_copies(&self) -> bool {
        self.copied > 0
    }

    pub fn claim(&mut self, claimant: Claimant, db: Db, key: Key<'_>) {
        self.interest(db, key).claimed[claimant as usize] = true;
    }

    pub fn unclaim(&mut self, claimant: Claimant, db: Db, key: Key<'_>) {
        if let Ok(mut entry) = self.interests.find_entry(key.hash, |other| other.key.is(db, key)) {
            entry.get_mut().claimed[claimant as usize] = false;
            if !entry.get().is_wanted() {
                self.copied -= usize::from(entry.remove().0.copied);
            }
        }
    }

    #[inline]
    pub fn has_broken(&self, claimant: Claimant) -> bool {
        !self.broken[claimant as usize].is_empty()
    }

    #[inline]
    pub fn next_broken(&mut self, claimant: Claimant) -> Option<OwnedKey> {
        self.broken[claimant as usize].pop()
    }

    #[inline]
    pub fn fire(&mut self, db: Db, key: Key<'_>, event: Event) {
        if event == Event::Written {
            self.feed.note(db, key, Change::Written);
        }
        if !self.interests.is_empty()
            && let Ok(mut entry) =
                self.interests.find_entry(key.hash, |other| other.key.is(db, key))
        {
            if self.is_holding {
                self.held.push((entry.get().key.clone(), event));
            } else if !entry.get_mut().on(event, &mut self.broken, &mut self.copied) {
                entry.remove();
            }
        }
    }

    pub fn hold(&mut self) {
        self.is_holding = true;
    }

    /// Stops holding events back, and fires those whose changes `stand`.
    pub fn release(&mut self, stand: bool) {
        self.is_holding = false;
        for (key, event) in std::mem::take(&mut self.held).into_iter().filter(|_| stand) {
            self.fire(key.db(), key.key(), event);
        }
    }

    /// Fires for every key of interest in `db`, which is being replaced as a whole.
    pub fn fire_all(&mut self, db: Db, exists: impl Fn(Key<'_>) -> bool) {
        self.interests.retain(|interest| {
            interest.key.db() != db || {
                let changed = exists(interest.key.key());
                let event = if changed { Event::Written } else { Event::DeletedAbsent };
                interest.on(event, &mut self.broken, &mut self.copied)
            }
        });
    }

    /// Fires for the keys of interest that `is_gone`, as if they had been written.
    pub fn fire_where(&mut self, is_gone: impl Fn(Key<'_>) -> bool) {
        self.interests.retain(|interest| {
            !is_gone(interest.key.key())
                || interest.on(Event::Written, &mut self.broken, &mut self.copied)
        });
    }

    /// Holders let go of a tripwire without telling the shard, so look at the next few slots for
    /// those that nobody holds.
    pub fn tidy(&mut self, slots: usize) {
        if self.interests.is_empty() {
            if self.interests.capacity() > 1024 {
                self.interests = HashTable::new();
            }
            return;
        }
        for _ in 0..slots.min(self.interests.num_buckets()) {
            self.tidied = (self.tidied + 1) % self.interests.num_buckets();
            if let Ok(entry) = self.interests.get_bucket_entry(self.tidied)
                && !entry.get().is_wanted()
            {
                self.copied -= usize::from(entry.remove().0.copied);
            }
        }
    }
}
