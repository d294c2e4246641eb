//! What requests for one bucket may do.

use super::Time;

/// Whether a request may run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    /// It may.
    Run,
    /// Not here and now. If the table names another primary, it belongs there.
    #[default]
    Wait,
    /// It is a write, and too few copies are in sync.
    NoReplicas,
}

/// A bucket's standing with its primary. By default nothing may run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Permit {
    /// When the primary's lease ends.
    pub until: Time,
    /// What writes may do until then.
    pub writes: Verdict,
    /// A hand-over is about to pause it: only requests that were admitted before may still run.
    pub closing: bool,
}

impl Permit {
    /// For a request that has just come.
    #[inline]
    pub fn admits(&self, writes: bool, now: Time) -> Verdict {
        if self.closing { Verdict::Wait } else { self.allows(writes, now) }
    }

    /// For a request that is about to run.
    #[inline]
    pub fn allows(&self, writes: bool, now: Time) -> Verdict {
        match writes {
            _ if now >= self.until => Verdict::Wait,
            true => self.writes,
            false => Verdict::Run,
        }
    }
}
