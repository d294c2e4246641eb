//! The state of one link: what it has yet to send, what it is owed, and when to connect again.

use std::time::{Duration, Instant};

use heatsink_wire::RequestBuilder;
use slab::Slab;

/// A link takes no request while this much waits to be sent. One request may pass the mark.
const MAX_UNSENT_BYTES: usize = 16 << 20;
/// Nor while this many are unanswered. They fit one frame, even with many arguments each.
const MAX_UNANSWERED: usize = 16_384;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long connecting and greeting may take.
const GREETING_LIMIT: Duration = Duration::from_secs(2);

/// Why a link did not take a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsent {
    /// It has just failed, and pauses before it connects again.
    Down,
    /// Too much waits. There is room again once replies have come.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has no connection, and makes one for the first request after this time.
    Idle(Instant),
    /// The hello is on its way, until this time at the latest.
    Hello(Instant),
    /// So is `PEER.HELLO`.
    Introduction(Instant),
    Up,
}

pub struct Line {
    pub stage: Stage,
    /// That of its connection, unless it is idle.
    pub slot: u32,
    /// Requests that the connection has not been given.
    pub frame: RequestBuilder,
    /// What the connection held of earlier ones when it was last looked at.
    pub backlog_bytes: usize,
    /// Its user has given it up, and has yet to be told that it is lost.
    pub is_dropped: bool,
    has_complained: bool,
    /// By the id on the wire, each unanswered request's tag.
    owed: Slab<u64>,
    pause: Duration,
}

impl Line {
    pub fn new(now: Instant) -> Self {
        Self {
            stage: Stage::Idle(now),
            slot: 0,
            frame: RequestBuilder::new(),
            backlog_bytes: 0,
            is_dropped: false,
            has_complained: false,
            owed: Slab::new(),
            pause: Duration::ZERO,
        }
    }

    pub fn check_room(&self, now: Instant) -> Result<(), Unsent> {
        match self.stage {
            Stage::Idle(until) if now < until => Err(Unsent::Down),
            _ if self.is_dropped => Err(Unsent::Down),
            _ if self.owed.len() >= MAX_UNANSWERED
                || self.backlog_bytes + self.frame.data_len() >= MAX_UNSENT_BYTES
                || !self.frame.has_room(heatsink_wire::MAX_ARGS / 2, 0) =>
            {
                Err(Unsent::Full)
            }
            _ => Ok(()),
        }
    }

    /// Begins a request, whose name and arguments have to follow.
    pub fn begin(&mut self, tag: u64) -> &mut RequestBuilder {
        self.frame.begin(self.owed.insert(tag) as u32);
        &mut self.frame
    }

    pub fn connecting(&mut self, slot: u32, now: Instant) {
        (self.slot, self.stage) = (slot, Stage::Hello(now + GREETING_LIMIT));
    }

    pub fn admitted(&mut self) {
        (self.stage, self.pause, self.has_complained) = (Stage::Up, Duration::ZERO, false);
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        matches!(self.stage, Stage::Hello(by) | Stage::Introduction(by) if by <= now)
    }

    /// The tag of the request that a reply answers, if it answers one.
    pub fn answered(&mut self, id: u32) -> Option<u64> {
        self.owed.try_remove(id as usize)
    }

    /// Whether no fault has been logged since the link last worked.
    pub fn is_first_complaint(&mut self) -> bool {
        !std::mem::replace(&mut self.has_complained, true)
    }

    /// Returns the tags of the requests that will get no reply.
    pub fn lost(&mut self, now: Instant) -> Vec<u64> {
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        (self.stage, self.backlog_bytes) = (Stage::Idle(now + self.pause), 0);
        (self.frame, self.is_dropped) = (RequestBuilder::new(), false);
        self.owed.drain().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_bounded_and_its_loss_names_what_was_unanswered() {
        let now = Instant::now();
        let mut line = Line::new(now);
        let taken = (0..).take_while(|&tag| {
            line.check_room(now).map(|()| line.begin(tag).arg(&[0; 1 << 20])).is_ok()
        });
        assert_eq!((taken.count(), line.check_room(now)), (16, Err(Unsent::Full)));
        assert_eq!((line.answered(3), line.answered(3)), (Some(3), None));
        assert_eq!(line.lost(now), Vec::from_iter((0..3).chain(4..16)));
        assert_eq!(line.check_room(now), Err(Unsent::Down));
        assert_eq!(line.check_room(now + FIRST_PAUSE), Ok(()));
        (0..20).for_each(|_| drop(line.lost(now)));
        assert_eq!(line.stage, Stage::Idle(now + LONGEST_PAUSE));
    }
}
