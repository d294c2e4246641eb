//! Which writes get `OOM`, and when commands evict.

use heatsink_engine::Db;

use super::{Call, CommandError, Effect, Outcome, View, parse};
use crate::memory::{Memory, Occasion};
use crate::session::Session;

/// Whether a request from a client is refused for want of memory.
#[inline]
pub fn refuses(memory: &Memory, call: &Call<'_>, session: &Session) -> bool {
    let command = call.resolved.command;
    match &session.multi {
        Some(multi) if command.name == "exec" => {
            let (mut db, mut queued) = (session.db, 0..multi.queued.len());
            memory.is_any_full()
                && queued.any(|index| {
                    let call = Call::of(&multi.queued, index);
                    db = selected(&call).unwrap_or(db);
                    call.resolved.command.effect == Effect::Grow && memory.is_full(db)
                })
        }
        multi => {
            let db = multi.as_ref().and_then(|multi| multi.db).unwrap_or(session.db);
            command.effect == Effect::Grow && memory.refuses(db, call.args.size())
        }
    }
}

/// The database that a request selects, if it does.
pub(super) fn selected(call: &Call<'_>) -> Option<Db> {
    let number = call.args.get(1).filter(|_| call.name() == "select")?;
    parse::int32(number).and_then(parse::db).ok()
}

impl View<'_> {
    /// A pipeline is admitted as a whole, so a command that may take much looks again. Inside
    /// something atomic, only one that could never fit is refused.
    pub(super) fn would_outgrow_memory(&self, call: &Call<'_>) -> bool {
        let (command, memory) = (call.resolved.command, &self.node.memory);
        command.effect == Effect::Grow
            && command.flags.is_empty()
            && self.may_refuse(self.db)
            && memory.refuses(self.db, call.args.size())
    }

    fn may_refuse(&self, db: Db) -> bool {
        self.caller.may_park || !self.node.memory.is_full(db)
    }

    /// Refuses a command that would make a value of this size in `db`, if that could never fit.
    pub(super) fn check_room(&self, db: Db, bytes: usize) -> Outcome {
        match self.node.memory.refuses(db, bytes) && self.may_refuse(db) {
            true => Err(CommandError::OutOfMemory),
            false => Ok(()),
        }
    }

    /// Evicts in step with what the command has written.
    pub(super) fn settle_memory(&mut self) {
        let occasion = if self.caller.may_park { Occasion::Between } else { Occasion::Within };
        let held = self.partitions.iter_mut().flatten();
        held.for_each(|partition| partition.settle_memory(self.node, occasion));
    }
}
