//! The latest refusals, for `ACL LOG`.

use std::collections::VecDeque;

use heatsink_engine::Millis;

use crate::protocol::Reply;

/// A refusal like one of the last few, within this time, only adds to its count.
const GROUPING_MS: Millis = 60_000;
const GROUPED_ENTRIES: usize = 10;
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Login,
    Command,
    Key,
    Channel,
    Database,
}

/// Where the refused command was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    TopLevel,
    Multi,
    Script,
}

#[derive(PartialEq, Eq)]
struct Refusal {
    reason: Reason,
    place: Place,
    object: Vec<u8>,
    user: Vec<u8>,
}

struct Entry {
    refusal: Refusal,
    id: u64,
    count: u64,
    client: Vec<u8>,
    created: Millis,
    updated: Millis,
}

#[derive(Default)]
pub struct Log {
    /// Newest first.
    entries: VecDeque<Entry>,
    next_id: u64,
    /// By reason.
    totals: [u64; 5],
    pub capacity: usize,
}

fn cut(text: &[u8]) -> Vec<u8> {
    text[..text.len().min(MAX_TEXT_BYTES)].to_vec()
}

impl Log {
    /// `client` is its line in `CLIENT LIST`.
    pub fn add(
        &mut self,
        (reason, place): (Reason, Place),
        object: &[u8],
        user: &[u8],
        client: &str,
        now: Millis,
    ) {
        self.totals[reason as usize] += 1;
        let refusal = Refusal { reason, place, object: cut(object), user: cut(user) };
        let is_alike = |it: &Entry| it.refusal == refusal && now <= it.updated + GROUPING_MS;
        let alike = self.entries.iter().take(GROUPED_ENTRIES).position(is_alike);
        let (id, count, created) = match alike.and_then(|place| self.entries.remove(place)) {
            Some(earlier) => (earlier.id, earlier.count, earlier.created),
            None => (self.next_id, 0, now),
        };
        self.next_id += u64::from(count == 0);
        let client = cut(client.trim_end().as_bytes());
        self.entries.push_front(Entry {
            refusal,
            id,
            count: count + 1,
            client,
            created,
            updated: now,
        });
        self.entries.truncate(self.capacity);
    }

    /// How many refusals there have been since the start.
    pub fn total(&self, reason: Reason) -> u64 {
        self.totals[reason as usize]
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// Writes the newest `count` entries.
    pub fn reply(&self, count: usize, now: Millis, reply: &mut Reply) {
        reply.array(count.min(self.entries.len()));
        for Entry { refusal, id, count, client, created, updated } in
            self.entries.iter().take(count)
        {
            let reason = ["auth", "command", "key", "channel", "database"][refusal.reason as usize];
            let place = ["toplevel", "multi", "lua"][refusal.place as usize];
            reply.map(10);
            reply.bulk("count");
            reply.int(*count as i64);
            ["reason", reason, "context", place, "object"].iter().for_each(|it| reply.bulk(it));
            reply.bulk(&refusal.object);
            reply.bulk("username");
            reply.bulk(&refusal.user);
            reply.bulk("age-seconds");
            reply.double(&(now.saturating_sub(*updated) as f64 / 1000.0).to_string());
            reply.bulk("client-info");
            reply.bulk(client);
            for (name, number) in [
                ("entry-id", id),
                ("timestamp-created", created),
                ("timestamp-last-updated", updated),
            ] {
                reply.bulk(name);
                reply.int(*number as i64);
            }
        }
    }
}
