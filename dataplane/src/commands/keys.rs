//! Commands on keys by name, whatever they hold.

use heatsink_engine::{Db, Key, Row};

use super::Arity::{AtLeast, Exactly};
use super::parse::{self, Options};
use super::{
    Call, Class, Command, CommandError, Effect, Gather, Keys, Outcome, Piece, Run, View, manual,
};
use crate::protocol::{Args, Reply};

const fn counting(name: &'static str, effect: Effect, piece: Piece) -> Command {
    Command::new(name, AtLeast(2), Keys::ALL, effect, Run::EachKey(piece, Gather::Sum))
}

pub const COMMANDS: &[Command] = &[
    counting("del", Effect::Write, delete),
    counting("unlink", Effect::Write, delete),
    counting("exists", Effect::Read, exists),
    counting("touch", Effect::Read, exists),
    Command::new("type", Exactly(2), Keys::At(1), Effect::Read, Run::Data(type_of)),
    Command::new("rename", Exactly(3), Keys::Pair(1), Effect::Write, Run::Data(rename)),
    Command::new("renamenx", Exactly(3), Keys::Pair(1), Effect::Write, Run::Data(renamenx)),
    Command::new("copy", AtLeast(3), Keys::Pair(1), Effect::Grow, Run::Data(copy)),
    Command::new("move", Exactly(3), Keys::At(1), Effect::Write, Run::Data(move_key)),
    Command::parent("object", OBJECT),
];

const OBJECT: &[Command] = &[
    Command::new("object|encoding", Exactly(3), Keys::At(2), Effect::Read, Run::Data(encoding)),
    Command::new("object|refcount", Exactly(3), Keys::At(2), Effect::Read, Run::Data(refcount)),
    Command::new("object|idletime", Exactly(3), Keys::At(2), Effect::Read, Run::Data(idletime)),
    Command::new("object|freq", Exactly(3), Keys::At(2), Effect::Read, Run::Data(freq)),
    manual::help("object|help"),
];

/// Redis calls a string up to this length embedded.
const EMBEDDED_BYTES: usize = 44;

fn delete(view: &mut View<'_>, key: Key<'_>, _: Args<'_>, _: &mut Reply) -> i64 {
    view.del(key).into()
}

fn exists(view: &mut View<'_>, key: Key<'_>, _: Args<'_>, _: &mut Reply) -> i64 {
    view.get(key).is_some().into()
}

fn type_of(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.status(view.get(call.key()).map_or("none", |row| row.kind().name()));
    Ok(())
}

/// Whether `from` is in the selected database and may go to `to` in `db`.
fn can_go(view: &mut View<'_>, from: Key<'_>, db: Db, to: Key<'_>, replace: bool) -> bool {
    view.get(from).is_some() && (replace || view.shard(to).get(db, to).is_none())
}

impl View<'_> {
    /// Puts a row at a key, which counts as new even if it held something.
    pub(super) fn put_anew(&mut self, db: Db, key: Key<'_>, row: Row) {
        self.shard(key).delete(db, key);
        self.shard(key).put_row(db, key, row);
    }
}

/// Moves a key of the selected database, and returns whether it could.
fn transfer(view: &mut View<'_>, from: Key<'_>, db: Db, to: Key<'_>, replace: bool) -> bool {
    let row = can_go(view, from, db, to, replace).then(|| view.remove(from)).flatten();
    let Some(row) = row else { return false };
    view.put_anew(db, to, row);
    let (left, came) =
        if db == view.db { ("rename_from", "rename_to") } else { ("move_from", "move_to") };
    view.notify(Class::Generic, left, from);
    view.notify_in(db, Class::Generic, came, to);
    true
}

fn try_rename(view: &mut View<'_>, call: &Call<'_>, replace: bool) -> Outcome<bool> {
    let (from, to) = (call.key(), call.key_at(2));
    view.get(from).ok_or(CommandError::other("no such key"))?;
    Ok(from.bytes != to.bytes && transfer(view, from, view.db, to, replace))
}

fn rename(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    try_rename(view, call, true)?;
    reply.ok();
    Ok(())
}

fn renamenx(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.int(try_rename(view, call, false)?.into());
    Ok(())
}

fn same_object() -> CommandError {
    CommandError::other("source and destination objects are the same")
}

/// Refuses to put a key of the selected database into `db`, if it could not fit there.
fn check_room_for(view: &mut View<'_>, key: Key<'_>, db: Db) -> Outcome {
    let bytes = view.get(key).map(Row::footprint);
    bytes.map_or(Ok(()), |bytes| view.check_room(db, bytes))
}

fn copy(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (mut options, mut db, mut replace) = (Options::new(call.args, 3), view.db, false);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "replace" => replace = true,
            "db" => db = parse::db(parse::int32(options.value()?)?)?,
            _ => return Err(CommandError::Syntax),
        }
    }
    let (from, to) = (call.key(), call.key_at(2));
    if db == view.db && from.bytes == to.bytes {
        return Err(same_object());
    }
    check_room_for(view, from, db)?;
    let row = can_go(view, from, db, to, replace).then(|| view.get(from).cloned()).flatten();
    reply.int(row.is_some().into());
    if let Some(row) = row {
        view.put_anew(db, to, row);
        view.notify_in(db, Class::Generic, "copy_to", to);
    }
    Ok(())
}

fn move_key(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let db = parse::db(parse::int32(&call.args[2])?)?;
    if db == view.db {
        return Err(same_object());
    }
    if view.node.settings.current().namespace_quotas[usize::from(db)] != 0 {
        check_room_for(view, call.key(), db)?;
    }
    reply.int(transfer(view, call.key(), db, call.key(), false).into());
    Ok(())
}

/// The encoding that Redis would give the value if it were set anew.
fn encoding(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    match view.get(call.key()).map(|row| row.any_collection().ok_or_else(|| row.value())) {
        None => reply.nil(),
        Some(Ok(collection)) => reply.bulk(collection.encoding()),
        Some(Err(value)) if parse::int(&value).is_ok() => reply.bulk("int"),
        Some(Err(value)) => {
            reply.bulk(if value.len() <= EMBEDDED_BYTES { "embstr" } else { "raw" })
        }
    }
    Ok(())
}

/// Replies with a number about the call's key, if that exists.
fn about(number: i64, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    match view.get(call.key()) {
        Some(_) => reply.int(number),
        None => reply.nil(),
    }
    Ok(())
}

fn refcount(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    about(1, view, call, reply)
}

/// Rows keep no access time. With 0, a tool that deletes idle keys deletes none that is in use.
fn idletime(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    about(0, view, call, reply)
}

/// Like Redis's counter it is logarithmic and ends at 255: each doubling of the rate adds 10.
fn freq(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let rate = view.node.hot.requests_per_sec(view.db, call.key().bytes);
    about(((10.0 * (1.0 + rate).log2()) as u8).into(), view, call, reply)
}
