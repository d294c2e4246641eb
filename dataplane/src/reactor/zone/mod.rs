//! Drives the HotZone's state machines: `lending` as the owner of keys, `keeping` as a zone.

mod keeping;
mod lending;

use std::time::{Duration, Instant};

use heatsink_engine::OwnedKey;
use heatsink_engine::storage::Seq;

use super::Reactor;
use crate::cluster::boot_time;
use crate::cluster::zone::Local;
use crate::node::Address;

/// What one core sends to another for the HotZone's sake.
pub enum Notice {
    /// The keeper has been given work.
    Stirred,
    /// A connection is about to write these keys.
    Hold(Address, Vec<OwnedKey>),
    /// It may now.
    Resume(Address),
}

#[derive(Default)]
pub struct Timers {
    /// When the lender or the keeper wants its tick.
    pub deadline: Option<Instant>,
    keeper_due: Option<Duration>,
    /// The last that the watermark was held to, if any.
    ceiling: Option<Seq>,
}

impl Reactor {
    fn local(&mut self) -> &mut Local {
        self.tally.zone.as_mut().expect("the node is one of a cluster")
    }

    pub(super) fn heed(&mut self, notice: Notice) {
        match notice {
            Notice::Stirred => self.zone.keeper_due = Some(Duration::ZERO),
            Notice::Hold(address, keys) => self.hold_write(address, &keys),
            Notice::Resume(address) => self.with_client(address, |_, connection| {
                (connection.throttled, connection.has_recalled) = (false, true);
            }),
        }
    }

    /// Runs at the end of each turn.
    #[inline]
    pub(super) fn tend_zone(&mut self) {
        if self.tally.zone.is_some() {
            self.tend_local();
        }
    }

    fn tend_local(&mut self) {
        for core in std::mem::take(&mut self.local().stirred).iter() {
            match core == self.core {
                true => self.heed(Notice::Stirred),
                false => self.send(core, super::Mail::Zone(Notice::Stirred)),
            }
        }
        if self.zone.keeper_due.is_none() && self.local().lender.deadline().is_none() {
            self.zone.deadline = None;
            return self.act_as_lender();
        }
        let now = boot_time();
        if self.zone.keeper_due.is_some_and(|due| due <= now) {
            self.zone.keeper_due = self.act_as_keeper(now);
        }
        self.notice_lent_writes();
        self.local().lender.tick(now);
        self.act_as_lender();
        let due = self.local().lender.deadline().into_iter().chain(self.zone.keeper_due).min();
        self.zone.deadline = due.map(|due| Instant::now() + due.saturating_sub(now));
    }
}
