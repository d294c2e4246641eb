//! DUMP and RESTORE.

use bytes::Bytes;
use heatsink_engine::Value;

use super::Arity::{AtLeast, Exactly};
use super::deadline::Scale;
use super::parse::{self, Options};
use super::{
    Call, Class, Command, CommandError, Effect, Keys, MAX_REPLY_BYTES, Outcome, Run, View,
};
use crate::protocol::Reply;
use crate::rdb;

/// The most that one payload may unpack to, unless `maxmemory` is less.
const MAX_RESTORED_BYTES: u64 = 4 << 30;

pub const COMMANDS: &[Command] = &[
    Command::new("dump", Exactly(2), Keys::At(1), Effect::Read, Run::Data(dump)),
    Command::new("restore", AtLeast(4), Keys::At(1), Effect::Grow, Run::Data(restore)),
];

impl From<rdb::Error> for CommandError {
    fn from(error: rdb::Error) -> Self {
        Self::other(error.to_string())
    }
}

fn dump(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let payload = view.get(call.key()).map(|row| rdb::dump(row, MAX_REPLY_BYTES)).transpose()?;
    reply.value_or_nil(payload.map(Bytes::from).as_ref().map(Value::sharing_if_large));
    Ok(())
}

/// `IDLETIME` and `FREQ` are checked and dropped, since rows keep neither.
fn restore(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut options = Options::new(call.args, 4);
    let (mut replace, mut scale, mut idle, mut freq) = (false, Scale::Millis, false, false);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "replace" => replace = true,
            "absttl" => scale = Scale::UnixMillis,
            "idletime" if !freq => match parse::int(options.value()?)? {
                0.. => idle = true,
                _ => return Err(CommandError::other("Invalid IDLETIME value, must be >= 0")),
            },
            "freq" if !idle => match parse::int(options.value()?)? {
                0..=255 => freq = true,
                _ => {
                    return Err(CommandError::other("Invalid FREQ value, must be >= 0 and <= 255"));
                }
            },
            _ => return Err(CommandError::Syntax),
        }
    }
    let (db, key) = (view.db, call.key());
    if !replace && view.get(key).is_some() {
        return Err(CommandError::Coded("BUSYKEY", "Target key name already exists.".into()));
    }
    let deadline = match parse::int(&call.args[2])? {
        ..0 => return Err(CommandError::other("Invalid TTL value, must be >= 0")),
        0 => None,
        number => Some(scale.deadline(number, view.now, call)?),
    };
    let limit = match view.node.settings.current().maxmemory {
        0 => MAX_RESTORED_BYTES,
        maxmemory => maxmemory.min(MAX_RESTORED_BYTES),
    };
    let row = rdb::restore(&call.args[3], key.bytes, deadline, view.now, limit as usize)?;
    match row.filter(|_| deadline.is_none_or(|deadline| deadline > view.now)) {
        Some(row) => {
            view.put_anew(db, key, row);
            view.notify(Class::Generic, "restore", key);
        }
        None => _ = view.del(key),
    }
    reply.ok();
    Ok(())
}
