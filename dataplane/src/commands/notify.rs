//! Keyspace notifications: a command says what it did to a key, for those who subscribe.

use std::sync::atomic::Ordering;

use heatsink_engine::{Db, Key};

use super::View;
use crate::pubsub::Kind;

/// One letter of `notify-keyspace-events`, as a bit of [`Node::notifications`](crate::node::Node).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Not a class of events: they are sent on the channel of their key.
    Keyspace = 1,
    /// Not a class of events: they are sent on the channel of their name.
    Keyevent = 1 << 1,
    Generic = 1 << 2,
    String = 1 << 3,
    List = 1 << 4,
    Set = 1 << 5,
    Hash = 1 << 6,
    SortedSet = 1 << 7,
    Stream = 1 << 8,
}

impl View<'_> {
    /// Announces an event on a key of the selected database, once the write is committed.
    #[inline]
    pub fn notify(&mut self, class: Class, event: &str, key: Key<'_>) {
        self.notify_in(self.db, class, event, key);
    }

    /// Announces an event that may have taken a collection's last element, and then its deletion.
    #[inline]
    pub fn notify_removal(&mut self, class: Class, event: &str, key: Key<'_>) {
        if self.node.notifications.load(Ordering::Relaxed) != 0 {
            self.notify(class, event, key);
            if self.get(key).is_none() {
                self.notify(Class::Generic, "del", key);
            }
        }
    }

    #[inline]
    pub fn notify_in(&mut self, db: Db, class: Class, event: &str, key: Key<'_>) {
        let wanted = self.node.notifications.load(Ordering::Relaxed);
        if wanted & class as u32 != 0 {
            self.announce(wanted, db, event.as_bytes(), key.bytes);
        }
    }

    #[cold]
    fn announce(&mut self, wanted: u32, db: Db, event: &[u8], key: &[u8]) {
        let forms =
            [(Class::Keyspace, "keyspace", key, event), (Class::Keyevent, "keyevent", event, key)];
        for (_, prefix, name, payload) in forms.into_iter().filter(|it| wanted & it.0 as u32 != 0) {
            let channel = [format!("__{prefix}@{db}__:").as_bytes(), name].concat();
            self.node.channels.publish(
                Kind::Channel,
                &channel,
                payload,
                &mut self.tally.publications,
            );
        }
    }
}
