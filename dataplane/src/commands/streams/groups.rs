//! XGROUP, and what the other commands on consumer groups share with it.

use heatsink_engine::Key;
use heatsink_engine::collection::stream::{Group, GroupEditor, Id, Position, Stream};

use super::{fail, ids, subcommand};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::Effect::{Grow, Write};
use crate::commands::error::excerpt;
use crate::commands::parse::{self, Options};
use crate::commands::{Call, Class, Command, CommandError, Outcome, View, manual};
use crate::protocol::Reply;

/// Both names are stored with every pending entry.
const MAX_NAME_BYTES: usize = 4 << 10;

pub const COMMANDS: &[Command] = &[Command::parent(
    "xgroup",
    &[
        subcommand("xgroup|create", AtLeast(5), Grow, create),
        subcommand("xgroup|setid", AtLeast(5), Write, setid),
        subcommand("xgroup|destroy", Exactly(4), Write, destroy),
        subcommand("xgroup|createconsumer", Exactly(5), Grow, createconsumer),
        subcommand("xgroup|delconsumer", Exactly(5), Write, delconsumer),
        manual::help("xgroup|help"),
    ],
)];

/// The name for a group or a consumer that may have to be made.
pub fn checked_name(name: &[u8]) -> Outcome<&[u8]> {
    if name.len() > MAX_NAME_BYTES {
        return fail("the name of a group or consumer is past the limit of 4 KB");
    }
    Ok(name)
}

pub fn no_key_or_group(key: &[u8], group: &[u8], place: &str) -> CommandError {
    let (key, group) = (excerpt(key), excerpt(group));
    let message = format!("No such key '{key}' or consumer group '{group}'{place}");
    CommandError::Coded("NOGROUP", message.into())
}

/// The group that a subcommand names after its key.
pub fn named_group<'a>(stream: &'a Stream, call: &Call<'_>) -> Outcome<&'a Group> {
    stream.group(&call.args[3]).ok_or_else(|| {
        let (key, group) = (excerpt(&call.args[2]), excerpt(&call.args[3]));
        let message = format!("No such consumer group '{group}' for key name '{key}'");
        CommandError::Coded("NOGROUP", message.into())
    })
}

pub fn bad_options(call: &Call<'_>) -> CommandError {
    CommandError::other(format!(
        "unknown subcommand or wrong number of arguments for '{}'. Try {} HELP.",
        excerpt(&call.args[1]),
        excerpt(&call.args[0]).to_uppercase()
    ))
}

/// Edits a group, which the key must have.
fn edit_group<T>(
    view: &mut View<'_>,
    key: Key<'_>,
    group: &[u8],
    edit: impl FnOnce(&mut GroupEditor<'_, '_>) -> T,
) -> Outcome<T> {
    let result = view.edit(key, |it: &mut Stream, changes| it.edit_group(group, changes, edit))?;
    result.flatten().ok_or_else(|| no_key_or_group(key.bytes, group, ""))
}

/// Edits a group for one of its consumers, which is made if need be.
pub fn with_consumer<T>(
    view: &mut View<'_>,
    key: Key<'_>,
    group: &[u8],
    consumer: &[u8],
    edit: impl FnOnce(&mut GroupEditor<'_, '_>) -> T,
) -> Outcome<T> {
    let (consumer, now) = (checked_name(consumer)?, view.now);
    let (is_new, result) = edit_group(view, key, group, |it| (it.see(consumer, now), edit(it)))?;
    if is_new {
        view.notify(Class::Stream, "xgroup-createconsumer", key);
    }
    Ok(result)
}

fn existing<'a>(view: &'a mut View<'_>, call: &Call<'_>) -> Outcome<&'a Stream> {
    view.collection(call.key())?.ok_or(CommandError::other(
        "The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to \
         use the MKSTREAM option to create an empty stream automatically.",
    ))
}

/// ENTRIESREAD, and whether there is MKSTREAM.
fn read_options(call: &Call<'_>, may_create: bool) -> Outcome<(Option<u64>, bool)> {
    let (mut options, mut read, mut creates) = (Options::new(call.args, 5), None, false);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "mkstream" if may_create => creates = true,
            "entriesread" if options.remaining() > 0 => match parse::int(options.value()?)? {
                ..-1 => return fail("value for ENTRIESREAD must be positive or -1"),
                count => read = u64::try_from(count).ok(),
            },
            _ => return Err(bad_options(call)),
        }
    }
    Ok((read, creates))
}

fn create(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (read, creates) = read_options(call, true)?;
    let stream = if creates { view.collection(call.key())? } else { Some(existing(view, call)?) };
    if call.args.len() > 8 {
        return Err(bad_options(call));
    }
    let last = match &call.args[4] {
        b"$" => stream.map_or(Id::ZERO, |stream| stream.history().last),
        text => ids::exact(text)?,
    };
    let (name, at) = (checked_name(&call.args[3])?, Position { last, read });
    if !view
        .edit_or_create(call.key(), |it: &mut Stream, changes| it.add_group(name, at, changes))?
    {
        return Err(CommandError::Coded("BUSYGROUP", "Consumer Group name already exists".into()));
    }
    view.notify(Class::Stream, "xgroup-create", call.key());
    reply.ok();
    Ok(())
}

fn setid(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (read, _) = read_options(call, false)?;
    let stream = existing(view, call)?;
    named_group(stream, call)?;
    let last = match &call.args[4] {
        _ if call.args.len() > 7 => return Err(bad_options(call)),
        b"$" => stream.history().last,
        text => ids::bound(text, 0)?,
    };
    edit_group(view, call.key(), &call.args[3], |it| it.set_position(Position { last, read }))?;
    view.notify(Class::Stream, "xgroup-setid", call.key());
    reply.ok();
    Ok(())
}

fn destroy(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    existing(view, call)?;
    let name = &call.args[3];
    let gone = view.edit(call.key(), |it: &mut Stream, changes| it.remove_group(name, changes))?;
    if gone == Some(true) {
        view.notify(Class::Stream, "xgroup-destroy", call.key());
    }
    reply.int((gone == Some(true)).into());
    Ok(())
}

fn createconsumer(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let is_new = !named_group(existing(view, call)?, call)?.consumers.contains_key(&call.args[4]);
    if is_new {
        with_consumer(view, call.key(), &call.args[3], &call.args[4], |_| ())?;
    }
    reply.int(is_new.into());
    Ok(())
}

fn delconsumer(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    named_group(existing(view, call)?, call)?;
    let lost = edit_group(view, call.key(), &call.args[3], |it| it.remove_consumer(&call.args[4]))?;
    if lost.is_some() {
        view.notify(Class::Stream, "xgroup-delconsumer", call.key());
    }
    reply.count(lost.unwrap_or(0));
    Ok(())
}
