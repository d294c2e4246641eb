//! Which rows a request needs from disk, and waiting for them in the middle of atomic work.

use heatsink_engine::{Db, Key, Shard, Use};

use super::parse::{self, Keyword};
use super::{Call, CommandError, Effect, Keys, Outcome, Tally, View};
use crate::script::HOST;

/// One thing that a request needs in memory.
#[derive(Clone, Copy)]
pub enum Need<K> {
    Key(Db, K, Use),
    /// The exact number of keys, on every shard.
    Count(Db),
}

impl Need<Key<'_>> {
    #[inline]
    pub fn tell(self, shard: &mut Shard) {
        match self {
            Self::Key(db, key, usage) => shard.want(db, key, usage),
            Self::Count(db) => shard.want_count(db),
        }
    }
}

fn db_in(argument: &[u8]) -> Option<Db> {
    parse::int32(argument).and_then(parse::db).ok()
}

impl<'a> Call<'a> {
    #[inline]
    fn usage(&self) -> Use {
        let command = self.resolved.command;
        let is_deadline = |at| matches!(Keyword::new(self.args.at(at)).as_str(), "ex" | "px");
        match (command.effect, command.name, self.args.len()) {
            (Effect::Grow, "set", 3) | (Effect::Grow, "mset" | "setex" | "psetex", _) => {
                Use::Replace
            }
            (Effect::Grow, "set", 5) if is_deadline(3) => Use::Replace,
            _ => Use::Look,
        }
    }

    /// Whether it may come to need rows that [`each_need`](Self::each_need) cannot foresee.
    pub fn may_wait_for_disk(&self) -> bool {
        matches!(
            self.name(),
            "keys" | "scan" | "randomkey" | "dbsize" | "sort" | "sort_ro" | "exec"
        )
    }

    /// Lists what the request needs if it runs in `db`, and moves `db` on to that of the next one.
    /// What is missed here is read when it is used, which costs only time.
    #[inline]
    pub fn each_need(&self, db: &mut Db, mut each: impl FnMut(Need<Key<'a>>)) {
        let (command, args, usage) = (self.resolved.command, self.args, self.usage());
        match command.keys {
            Keys::At(_) if command.name == "peer.fetch" => {
                db_in(args.at(2)).inspect(|&db| each(Need::Key(db, self.key(), usage)));
            }
            Keys::At(_) => each(Need::Key(*db, self.key(), usage)),
            keys => {
                keys.positions(args).for_each(|at| each(Need::Key(*db, self.key_at(at), usage)))
            }
        }
        match command.name {
            "dbsize" => each(Need::Count(*db)),
            "select" => *db = db_in(args.at(1)).unwrap_or(*db),
            "move" | "copy" => {
                let target = self.key_at(if command.name == "move" { 1 } else { 2 });
                let named = args.from(2).skip(usize::from(command.name == "copy")).find_map(db_in);
                named.inspect(|&other| each(Need::Key(other, target, Use::Look)));
            }
            _ => {}
        }
    }
}

/// Gives the core a turn, if the running command has been set up for that.
pub(super) fn attend(tally: &mut Tally) {
    if tally.may_attend {
        HOST.with(|host| host.attend(tally));
    }
}

impl View<'_> {
    #[inline]
    fn has_cold_rows(&self) -> bool {
        self.partitions.iter().flatten().any(|partition| partition.data.is_partial())
    }

    /// Waits for the rows of a call that a script or a transaction is about to run.
    #[inline]
    pub fn fetch_for(&mut self, call: &Call<'_>) {
        if self.has_cold_rows() {
            self.fetch_needs(call);
        }
    }

    #[cold]
    fn fetch_needs(&mut self, call: &Call<'_>) {
        call.each_need(&mut { self.db }, |need| {
            if let Need::Key(_, key, _) = need {
                need.tell(self.shard(key));
            }
        });
        self.await_wanted();
    }

    /// Waits for the row of a key that no request has named.
    pub fn fetch(&mut self, key: Key<'_>) {
        if self.has_cold_rows() {
            Need::Key(self.db, key, Use::Look).tell(self.shard(key));
            self.await_wanted();
        }
    }

    fn await_wanted(&mut self) {
        for partition in self.partitions.iter_mut().flatten() {
            partition.data.await_wanted(&mut || attend(self.tally));
        }
    }

    /// Every shard in order, and what one should call while it waits for its disk.
    pub fn shards_and_idle(&mut self) -> (Vec<&mut Shard>, impl FnMut()) {
        let shards = self.partitions.iter_mut().flatten().map(|partition| &mut partition.data);
        (shards.collect(), || attend(self.tally))
    }

    /// Refuses a write that would take one key past what memory can hold.
    pub(super) fn check_key_size(&mut self, call: &Call<'_>) -> Outcome {
        let (command, limit, db) = (call.resolved.command, self.tally.key_limit, self.db);
        if command.effect != Effect::Grow || limit == usize::MAX || !command.flags.is_empty() {
            return Ok(());
        }
        let mut positions = command.keys.positions(call.args);
        let (share, target) = match command.keys {
            Keys::Pair(_) => (0, positions.last()),
            Keys::Rest { step: 2, .. } | Keys::Counted { step: 2, .. } => {
                (call.args.from(1).map(<[u8]>::len).max().unwrap_or(0), None)
            }
            _ => (call.args.size(), positions.next().filter(|_| call.usage() == Use::Look)),
        };
        let row = target.map(|at| call.key_at(at)).and_then(|key| self.shard(key).peek(db, key));
        if share + row.map_or(0, |row| row.footprint()) > limit {
            let text = format!(
                "one key may take at most {limit} bytes, half of 'maxmemory'; \
                 split it, or raise maxmemory"
            );
            return Err(CommandError::Coded("OOM", text.into()));
        }
        Ok(())
    }
}
