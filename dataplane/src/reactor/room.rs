//! Follows the room on the disk, and refuses the writes that would not reach the log.

use heatsink_engine::storage::Room;

use super::Reactor;
use crate::commands::{Call, CommandError, Effect, Flag, disk};
use crate::session::Session;

impl Reactor {
    /// Runs at the start of each turn.
    #[inline]
    pub(super) fn follow_room(&mut self) {
        let Some(space) = self.node.space.get() else { return };
        let room = space.room();
        // The shard may have been lent when the room last changed.
        if let Some(partition) = &mut self.own[0] {
            partition.data.excuse_expiry(room == Room::Exhausted);
        }
        if std::mem::replace(&mut self.room, room) != room {
            // Writers that wait for the log get their error instead.
            self.unthrottle();
        }
    }

    /// Submits again the log writes that found the disk full.
    pub(super) fn retry_writes(&mut self) {
        while let Some(write) = self.log.as_mut().and_then(|log| log.retry()) {
            self.ring.write(write);
        }
    }

    /// Why the disk keeps a request from running, or from being queued.
    #[inline]
    pub(super) fn disk_refusal(&self, call: &Call<'_>, session: &Session) -> Option<CommandError> {
        let command = call.resolved.command;
        let (effect, bytes) = match &session.multi {
            Some(multi) if command.name == "exec" => match (multi.grows, multi.writes) {
                (true, _) => (Effect::Grow, multi.queued.size()),
                (_, true) => (Effect::Write, multi.queued.size()),
                _ => return None,
            },
            // It may only read. Its commands are refused one by one.
            _ if command.has(Flag::Script) => return None,
            // The log's last segment has room for these, and they free the most.
            _ if matches!(command.name, "flushall" | "flushdb") => return None,
            _ => (command.effect, call.args.size()),
        };
        let refusal = disk::refusal(self.room, effect);
        refusal.or_else(|| disk::oversize(&self.node, effect, bytes, 0)).map(CommandError::Disk)
    }
}
