//! Lets a request go on only while this node serves its bucket. Otherwise it is redirected,
//! refused, or waits with its connection.

use std::collections::HashMap;
use std::time::Duration;

use crate::cluster::replica::{Bucket, Time, Verdict};
use crate::cluster::{self, bucket_of};
use crate::commands::replication::no_replicas;
use crate::commands::{Call, CommandError, Resolved, databases};
use crate::protocol::Inbox;
use crate::reactor::Reactor;
use crate::session::Session;

/// Requests wait this long for a bucket, and are then refused until it is served again.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Waiting requests try again this often, besides when a door opens.
const RETRY: Duration = Duration::from_millis(100);

/// What keeps a request from running.
pub enum Hindrance {
    Wait,
    Refuse(CommandError),
}

#[derive(Default)]
pub struct Waiting {
    /// For each bucket that requests wait for, when the first and the last of them tried.
    buckets: HashMap<Bucket, (Time, Time)>,
    openings_seen: u64,
    next_retry: Time,
}

impl Reactor {
    #[inline]
    fn verdict(&self, call: &Call<'_>, bucket: Bucket, writes: bool) -> Verdict {
        let permit = self.node.doors.permit(bucket);
        call.verdict(writes, |writes| permit.admits(writes, self.replication.turn_time))
    }

    /// Whether a request with named keys may go on.
    #[inline]
    pub(in crate::reactor) fn passes_door(&self, call: &Call<'_>) -> bool {
        self.node.cluster.is_none()
            || call.resolved.key_at == 0
            || self.verdict(call, bucket_of(call.key()), call.resolved.command.writes())
                == Verdict::Run
    }

    /// The first of the next requests, up to `end`, that may not go on.
    #[inline]
    pub(in crate::reactor) fn first_at_door(&self, inbox: &Inbox<Resolved>, end: usize) -> usize {
        if self.node.cluster.is_none() {
            return end;
        }
        (inbox.next..end).find(|&at| !self.passes_door(&Call::of(&inbox.batch, at))).unwrap_or(end)
    }

    /// What the cluster has against any request, if anything.
    #[inline(never)]
    pub(in crate::reactor) fn hindrance(
        &mut self,
        call: &Call<'_>,
        session: &Session,
    ) -> Option<Hindrance> {
        let (writes, me) = (call.writes(session), self.cluster().me);
        let slot = match &session.multi {
            _ if call.resolved.key_at != 0 && self.passes_door(call) => return None,
            _ if call.resolved.key_at != 0 => heatsink_wire::slot(call.key().bytes),
            Some(multi) if call.name() == "exec" => multi.slot?,
            None if databases::COMMANDS.iter().any(|it| it.name == call.name()) => {
                let table = self.cluster().table();
                let mut own = (0..).zip(&table.buckets).filter(|(_, it)| it.primary == me);
                return own.find_map(|(bucket, _)| self.hindrance_at(call, bucket, writes));
            }
            _ => return None,
        };
        let bucket = heatsink_wire::bucket_of_slot(slot);
        if self.verdict(call, bucket, writes) == Verdict::Run {
            return None;
        }
        let table = self.cluster().table();
        match table.primary(bucket) {
            Some(primary) if primary.id == me => self.hindrance_at(call, bucket, writes),
            _ => Some(Hindrance::Refuse(cluster::redirect_slot(&table, slot))),
        }
    }

    /// The same for one bucket, of which this node is the primary.
    fn hindrance_at(&mut self, call: &Call<'_>, bucket: Bucket, writes: bool) -> Option<Hindrance> {
        match self.verdict(call, bucket, writes) {
            Verdict::Run => return None,
            Verdict::NoReplicas => return Some(Hindrance::Refuse(no_replicas())),
            Verdict::Wait => {}
        }
        let now = self.replication.turn_time;
        let (first, last) = self.replication.waiting.buckets.entry(bucket).or_insert((now, now));
        *last = now;
        Some(match now < *first + LONGEST_WAIT && !self.node.is_stopping() {
            true => Hindrance::Wait,
            false => Hindrance::Refuse(CommandError::Coded(
                "CLUSTERDOWN",
                "the slot's primary can reach neither its backups nor etcd".into(),
            )),
        })
    }

    pub(super) fn announce_opening(&mut self) {
        self.node.doors.announce_opening();
        // A core that is about to sleep looks for mail, but not at the doors.
        self.node.cores.iter().for_each(|core| core.wake());
    }

    /// Gives the requests that wait another try, if something has changed.
    #[inline]
    pub(super) fn retry_at_doors(&mut self) {
        let (now, doors) = (self.replication.turn_time, &self.node.doors);
        let waiting = &mut self.replication.waiting;
        let openings = doors.openings();
        let has_opened = std::mem::replace(&mut waiting.openings_seen, openings) != openings;
        if !waiting.buckets.is_empty() && (has_opened || now >= waiting.next_retry) {
            waiting.next_retry = now + RETRY;
            waiting.buckets.retain(|&bucket, (_, last)| {
                now < *last + LONGEST_WAIT
                    && doors.permit(bucket).admits(true, now) == Verdict::Wait
            });
            self.unthrottle();
        }
    }
}
