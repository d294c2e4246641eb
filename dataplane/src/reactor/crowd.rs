//! Keeps the buffers of all connections together within `maxmemory-clients`.
//!
//! Past the limit the node is *crowded*. Connections then take in and put out only a little at a
//! time, and large requests arrive one by one. That slows clients down, and is enough unless some
//! do not read, or stop in mid-request. Those are closed, the heaviest first.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Reactor;
use super::connection::{CROWDED_BYTES, Connection, Phase};
use crate::node::Address;

/// A core reports its sum when that has changed by this much.
const STEP_BYTES: usize = 256 << 10;
/// How long a connection may hold much while the node is crowded.
const GRACE: Duration = Duration::from_secs(3);
/// At twice the limit, a connection whose own replies have grown past this is closed at once.
const HOARD_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Crowd {
    /// What this core's connections hold, and how much of that the node knows of.
    bytes: usize,
    reported: usize,
    /// What the other cores' hold.
    elsewhere: usize,
    pub limit: usize,
    since: Option<Instant>,
    /// The connections that are in the middle of a large request. The first may go on.
    uploads: VecDeque<Address>,
    /// The first of them has not been told.
    has_new_first: bool,
}

/// A connection's side of it.
#[derive(Default)]
pub struct Burden {
    bytes: usize,
    /// Since when it has held much while the node is crowded.
    heavy_since: Option<Instant>,
    is_uploading: bool,
    pub is_crowded: bool,
    /// Another connection's large request comes first.
    pub awaits_upload: bool,
}

impl Burden {
    /// Its requests are being answered, so what it holds is waiting for the server.
    pub fn excuse(&mut self) {
        self.heavy_since = None;
    }

    /// How much it may receive at once. A standing receive would take all that its socket holds.
    pub fn ration(&self) -> Option<u32> {
        (self.is_crowded && !self.is_uploading).then_some(CROWDED_BYTES as u32)
    }
}

impl Crowd {
    fn total(&self) -> usize {
        self.bytes + self.elsewhere
    }
}

impl Reactor {
    /// Follows what a connection holds, whenever it has been worked on.
    #[inline]
    pub(super) fn weigh(&mut self, connection: &mut Connection) {
        let bytes = connection.buffered_bytes();
        self.crowd.bytes += bytes;
        self.crowd.bytes -= std::mem::replace(&mut connection.burden.bytes, bytes);
        if self.crowd.total() > self.crowd.limit {
            self.crowd.since.get_or_insert(self.now);
        }
        if self.crowd.since.is_some() || connection.burden.is_crowded {
            self.restrain(connection);
        }
    }

    #[cold]
    fn restrain(&mut self, connection: &mut Connection) {
        let (crowd, address) = (&mut self.crowd, connection.address);
        let is_client = connection.link.is_none() && connection.session.peer.is_none();
        let is_crowded = crowd.since.is_some() && is_client;
        let is_uploading = is_crowded
            && connection.phase == Phase::Serving
            && connection.starved
            && connection.input_bytes() > CROWDED_BYTES;
        let burden = &mut connection.burden;
        match (std::mem::replace(&mut burden.is_uploading, is_uploading), is_uploading) {
            (false, true) => crowd.uploads.push_back(address),
            (true, false) => {
                crowd.has_new_first |= crowd.uploads.front() == Some(&address);
                crowd.uploads.retain(|other| *other != address);
            }
            _ => {}
        }
        burden.is_crowded = is_crowded;
        burden.awaits_upload = is_uploading && crowd.uploads.front() != Some(&address);
        // Waiting for its turn is not its fault.
        let is_heavy = is_crowded && burden.bytes > CROWDED_BYTES && !burden.awaits_upload;
        burden.heavy_since = is_heavy.then(|| burden.heavy_since.unwrap_or(self.now));
        let others = crowd.total() - burden.bytes;
        if is_crowded && others / 2 > crowd.limit && connection.outbox.copied_size() > HOARD_BYTES {
            self.expel(connection);
        }
    }

    fn expel(&mut self, connection: &mut Connection) {
        if connection.phase != Phase::Dead {
            let (peer, bytes) = (&connection.session.card.peer, connection.burden.bytes);
            tracing::warn!(%peer, bytes, "closed a client whose buffers are past maxmemory-clients");
            self.node.clients.evicted.fetch_add(1, Relaxed);
            connection.abort();
        }
    }

    /// Comes last for a connection that leaves the core.
    pub(super) fn unburden(&mut self, connection: &mut Connection) {
        self.crowd.bytes -= std::mem::take(&mut connection.burden.bytes);
    }

    /// Runs at the end of each turn.
    #[inline]
    pub(super) fn follow_crowd(&mut self) {
        let (crowd, shared) = (&mut self.crowd, &self.node.clients.buffered_bytes);
        if crowd.bytes.abs_diff(crowd.reported) > STEP_BYTES
            || (crowd.bytes == 0 && crowd.reported > 0)
        {
            shared.fetch_add(crowd.bytes.wrapping_sub(crowd.reported), Relaxed);
            crowd.reported = crowd.bytes;
        }
        crowd.elsewhere = shared.load(Relaxed) - crowd.reported;
        if crowd.since.is_some() && crowd.total() < crowd.limit / 4 * 3 {
            crowd.since = None;
            self.with_every_connection(|_| {});
        } else if std::mem::take(&mut crowd.has_new_first)
            && let Some(&first) = crowd.uploads.front()
        {
            self.with_client(first, |_, _| {});
        }
    }

    /// Closes the connections that have held much for too long. One alone may hold any amount, as
    /// long as it keeps nobody waiting.
    pub(super) fn thin_crowd(&mut self) {
        let Some(since) = self.crowd.since else { return };
        // Those that became heavy before the crowd have had no event since.
        let unnoticed = self.connections.iter().filter_map(|(_, it)| it.as_deref());
        let unnoticed =
            unnoticed.filter(|it| it.burden.bytes > CROWDED_BYTES && !it.burden.is_crowded);
        for address in unnoticed.map(|it| it.address).collect::<Vec<_>>() {
            self.with_client(address, |_, _| {});
        }
        if self.now < since + GRACE {
            return;
        }
        let all = self.connections.iter().filter_map(|(_, it)| it.as_deref());
        let overdue =
            all.filter(|it| it.burden.heavy_since.is_some_and(|at| at + GRACE <= self.now));
        let mut overdue: Vec<_> = overdue.map(|it| (it.burden.bytes, it.address)).collect();
        overdue.sort_unstable_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        let (mut total, goal) = (self.crowd.total(), self.crowd.limit / 4 * 3);
        // The heavy ones may be on another core, or be spared. A light one never pays for them.
        let share = goal / self.node.clients.count().max(1);
        for (bytes, address) in overdue {
            let holds_up_others = self.crowd.uploads.len() > 1 && self.crowd.uploads[0] == address;
            if holds_up_others || (bytes > share && total.saturating_sub(bytes) > goal) {
                total = total.saturating_sub(bytes);
                self.with_client(address, Self::expel);
            }
        }
    }
}
