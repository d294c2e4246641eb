//! Keyspace notifications: a command says what it did to a key, for those who subscribe.

use heatsink_engine::{Change, Db, Key};

use super::View;
use crate::pubsub::Kind;
pub use crate::settings::Class;

impl Class {
    /// The events that a shard reports by itself, since no one command causes them.
    pub(super) fn events_of(change: Change) -> &'static [(Self, &'static str)] {
        match change {
            Change::Written => &[],
            Change::Created => &[(Self::New, "new")],
            Change::Expired => &[(Self::Expired, "expired")],
            Change::PartsExpired => &[(Self::Hash, "hexpired")],
            Change::LastPartsExpired => &[(Self::Hash, "hexpired"), (Self::Generic, "del")],
            Change::Evicted => &[(Self::Evicted, "evicted")],
        }
    }

    /// The changes that a shard has to report for the classes in `wanted`.
    pub(super) fn changes_for(wanted: u32) -> u8 {
        let all = [
            Change::Created,
            Change::Expired,
            Change::PartsExpired,
            Change::LastPartsExpired,
            Change::Evicted,
        ];
        let is_wanted = |it: &Change| Self::events_of(*it).iter().any(|it| it.0.is_in(wanted));
        all.into_iter().filter(is_wanted).fold(0, |bits, change| bits | change as u8)
    }
}

impl View<'_> {
    #[inline]
    pub(super) fn wants(&self, class: Class) -> bool {
        class.is_in(self.node.settings.notifications())
    }

    /// Announces an event on a key of the selected database, once the write is committed.
    #[inline]
    pub fn notify(&mut self, class: Class, event: &str, key: Key<'_>) {
        self.notify_in(self.db, class, event, key);
    }

    /// Announces an event that may have taken a collection's last element, and then its deletion.
    #[inline]
    pub fn notify_removal(&mut self, class: Class, event: &str, key: Key<'_>) {
        if self.tally.observed {
            self.notify(class, event, key);
            if self.wants(Class::Generic) && self.get(key).is_none() {
                self.notify(Class::Generic, "del", key);
            }
        }
    }

    /// Announces a miss if a key that has just been looked up is not there.
    pub(super) fn notify_if_absent(&mut self, key: Key<'_>) {
        let db = self.db;
        if self.wants(Class::KeyMiss) && self.shard(key).peek(db, key).is_none() {
            self.notify(Class::KeyMiss, "keymiss", key);
        }
    }

    #[inline]
    pub fn notify_in(&mut self, db: Db, class: Class, event: &str, key: Key<'_>) {
        if self.tally.observed {
            self.announce_in_order(db, class, event, key);
        }
    }

    /// The key may have expired or been created on the way, and those events come first.
    #[cold]
    fn announce_in_order(&mut self, db: Db, class: Class, event: &str, key: Key<'_>) {
        if self.wants(class) {
            self.announce_own_changes();
            self.announce(db, class, event, key);
        }
    }

    pub(super) fn announce(&mut self, db: Db, class: Class, event: &str, key: Key<'_>) {
        let (channels, event, key) = (&self.node.channels, event.as_bytes(), key.bytes);
        if !self.wants(class) || channels.is_congested() {
            return;
        }
        let forms =
            [(Class::Keyspace, "keyspace", key, event), (Class::Keyevent, "keyevent", event, key)];
        for (form, prefix, name, payload) in forms {
            if self.wants(form) {
                let channel = [format!("__{prefix}@{db}__:").as_bytes(), name].concat();
                channels.publish(Kind::Channel, &channel, payload, &mut self.tally.publications);
            }
        }
    }
}
