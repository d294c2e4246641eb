//! Commands on streams: adding, removing and listing entries.

pub mod claim;
pub mod groups;
mod ids;
pub mod info;
pub mod read;
mod replies;

use heatsink_engine::collection::Changes;
use heatsink_engine::collection::stream::{Id, Stream, Threshold, Trim};

use self::ids::Wanted;
use self::replies::{Limit, Span};
use super::Arity::{self, AtLeast, Exactly};
use super::Effect::{self, Grow, Read, Write};
use super::parse::{self, Keyword, Options};
use super::{Call, Class, Command, CommandError, Handler, Keys, Outcome, Run, View};
use crate::protocol::{Args, Reply};

/// The most that the names and values of one entry may add up to.
const MAX_ENTRY_BYTES: usize = 512 << 20;
/// The most entries that an approximate trim removes, unless it has a LIMIT.
const DEFAULT_TRIM_LIMIT: usize = 10_000;

const fn command(name: &'static str, arity: Arity, effect: Effect, handler: Handler) -> Command {
    Command::new(name, arity, Keys::At(1), effect, Run::Data(handler))
}

const fn subcommand(name: &'static str, arity: Arity, effect: Effect, run: Handler) -> Command {
    Command::new(name, arity, Keys::At(2), effect, Run::Data(run))
}

pub const COMMANDS: &[Command] = &[
    command("xadd", AtLeast(5), Grow, xadd),
    command("xtrim", AtLeast(4), Write, xtrim),
    command("xdel", AtLeast(3), Write, xdel),
    command("xsetid", AtLeast(3), Grow, xsetid),
    command("xlen", Exactly(2), Read, xlen),
    command("xrange", AtLeast(4), Read, |view, call, reply| range(false, view, call, reply)),
    command("xrevrange", AtLeast(4), Read, |view, call, reply| range(true, view, call, reply)),
];

fn fail<T>(message: &'static str) -> Outcome<T> {
    Err(CommandError::other(message))
}

fn no_such_key() -> CommandError {
    CommandError::other("no such key")
}

/// An integer, with negative ones counting as 0.
fn clamped(text: &[u8]) -> Outcome<usize> {
    Ok(parse::int(text)?.max(0) as usize)
}

fn not_negative(text: &[u8], message: &'static str) -> Outcome<usize> {
    usize::try_from(parse::int(text)?).or(fail(message))
}

/// Users write 0 for no limit.
fn or_all(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}

/// The ids from argument `first` on, once all are known to be valid.
fn checked_ids(args: Args<'_>, first: usize) -> Outcome<impl Iterator<Item = Id>> {
    let ids = args.from(first).map(ids::exact);
    ids.clone().try_for_each(|id| id.map(drop))?;
    Ok(ids.flatten())
}

/// The options that XADD and XTRIM share.
#[derive(Default)]
struct Trimming {
    threshold: Option<Threshold>,
    approximate: bool,
    limit: Option<usize>,
}

impl Trimming {
    /// Returns false if the keyword starts none of them.
    fn read(&mut self, keyword: &str, options: &mut Options<'_>) -> Outcome<bool> {
        match keyword {
            _ if options.remaining() == 0 => return Ok(false),
            "maxlen" | "minid" if self.threshold.is_some() => {
                return fail(
                    "syntax error, MAXLEN and MINID options at the same time are not compatible",
                );
            }
            "maxlen" | "minid" => {
                let mut text = options.value()?;
                if matches!(text, b"~" | b"=") && options.remaining() > 0 {
                    (self.approximate, text) = (text == b"~", options.value()?);
                }
                self.threshold = Some(if keyword == "minid" {
                    Threshold::MinId(ids::exact(text)?)
                } else {
                    Threshold::MaxLen(not_negative(text, "The MAXLEN argument must be >= 0.")?)
                });
            }
            "limit" => {
                let message = "The LIMIT argument must be >= 0.";
                self.limit = Some(not_negative(options.value()?, message)?);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    #[inline]
    fn finish(self, required: bool) -> Outcome<Option<Trim>> {
        match (self.threshold, self.limit) {
            (None, Some(1..)) => {
                fail("syntax error, LIMIT cannot be used without specifying a trimming strategy")
            }
            (None, _) if required => {
                fail("syntax error, XTRIM must be called with a trimming strategy")
            }
            (_, Some(_)) if !self.approximate => {
                fail("syntax error, LIMIT cannot be used without the special ~ option")
            }
            (threshold, limit) => {
                let roughly = self.approximate.then(|| limit.map_or(DEFAULT_TRIM_LIMIT, or_all));
                Ok(threshold.map(|threshold| Trim { threshold, roughly }))
            }
        }
    }
}

fn xadd(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut options = Options::new(call.args, 2);
    let (mut trimming, mut creates, mut wanted) = (Trimming::default(), true, Wanted::Any);
    while let Ok(word) = options.value() {
        if word == b"*" {
            break;
        }
        let keyword = Keyword::new(word);
        if keyword.as_str() == "nomkstream" {
            creates = false;
        } else if !trimming.read(keyword.as_str(), &mut options)? {
            wanted = Wanted::parse(word)?;
            break;
        }
    }
    let trim = trimming.finish(false)?;
    let fields = call.args.from(call.args.len() - options.remaining());
    if fields.len() == 0 || fields.len() % 2 == 1 {
        return Err(CommandError::Arity(call.name()));
    }
    if wanted == Wanted::Exactly(Id::ZERO) {
        return fail("The ID specified in XADD must be greater than 0-0");
    }
    if call.args.size() > MAX_ENTRY_BYTES
        && fields.clone().map(<[u8]>::len).sum::<usize>() > MAX_ENTRY_BYTES
    {
        return fail("the entry is past the limit of 512 MB");
    }
    let (key, now) = (call.key(), view.now);
    if !creates && view.collection::<Stream>(key)?.is_none() {
        reply.nil();
        return Ok(());
    }
    let add = |stream: &mut Stream, changes: &mut Changes<'_>| -> Outcome<usize> {
        let id = wanted.after(stream.history().last, now)?;
        stream.add(id, fields, changes);
        ids::reply(id, reply);
        Ok(trim.map_or(0, |trim| stream.trim(trim, changes)))
    };
    let trimmed = view.edit_or_create(key, add)??;
    view.notify(Class::Stream, "xadd", key);
    if trimmed > 0 {
        view.notify(Class::Stream, "xtrim", key);
    }
    Ok(())
}

/// Replies with how many entries went, and announces it if any did.
fn removed(count: Option<usize>, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) {
    if count > Some(0) {
        view.notify(Class::Stream, call.name(), call.key());
    }
    reply.count(count.unwrap_or(0));
}

fn xtrim(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (mut options, mut trimming) = (Options::new(call.args, 2), Trimming::default());
    while let Some(keyword) = options.keyword() {
        if !trimming.read(keyword.as_str(), &mut options)? {
            return Err(CommandError::Syntax);
        }
    }
    let trim = trimming.finish(true)?.expect("it was required");
    let count = view.edit(call.key(), |stream: &mut Stream, changes| stream.trim(trim, changes))?;
    removed(count, view, call, reply);
    Ok(())
}

fn xdel(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let count = view.edit(call.key(), |stream: &mut Stream, changes| {
        checked_ids(call.args, 2).map(|ids| ids.filter(|&id| stream.delete(id, changes)).count())
    })?;
    removed(count.transpose()?, view, call, reply);
    Ok(())
}

fn xsetid(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let too_low = |than| {
        Err(CommandError::other(format!("The ID specified in XSETID is smaller than {than}")))
    };
    let last = ids::exact(&call.args[2])?;
    let (mut options, mut added, mut deleted) = (Options::new(call.args, 3), None, Id::ZERO);
    while let Some(keyword) = options.keyword() {
        match (keyword.as_str(), options.value()?) {
            ("entriesadded", text) => {
                added = Some(not_negative(text, "entries_added must be positive")?);
            }
            ("maxdeletedid", text) => deleted = ids::exact(text)?,
            _ => return Err(CommandError::Syntax),
        }
        if last < deleted {
            return too_low("the provided max_deleted_entry_id");
        }
    }
    let set = |stream: &mut Stream, changes: &mut Changes<'_>| {
        let mut history = stream.history();
        if last < history.max_deleted {
            return too_low("current max_deleted_entry_id");
        }
        if stream.entries().last().is_some_and(|top| last < top.id) {
            return too_low("the target stream top item");
        }
        if added.is_some_and(|added| added < stream.entries().len()) {
            return fail(
                "The entries_added specified in XSETID is smaller than the target stream length",
            );
        }
        history.last = last;
        history.added = added.map_or(history.added, |added| added as u64);
        if deleted != Id::ZERO {
            history.max_deleted = deleted;
        }
        stream.set_history(history, changes);
        Ok(())
    };
    view.edit(call.key(), set)?.ok_or_else(no_such_key)??;
    view.notify(Class::Stream, "xsetid", call.key());
    reply.ok();
    Ok(())
}

fn xlen(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.count(view.collection::<Stream>(call.key())?.map_or(0, |it| it.entries().len()));
    Ok(())
}

fn range(newest_first: bool, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (low, high) = if newest_first { (3, 2) } else { (2, 3) };
    let ids = ids::interval(&call.args[low], &call.args[high])?;
    let (mut options, mut most) = (Options::new(call.args, 4), usize::MAX);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "count" => most = clamped(options.value()?)?,
            _ => return Err(CommandError::Syntax),
        }
    }
    match view.collection::<Stream>(call.key())? {
        None => reply.array(0),
        Some(_) if most == 0 => reply.nil_array(),
        Some(stream) => {
            Span { ids, most, newest_first }.reply(stream.entries(), Limit::new(reply), reply)?;
        }
    }
    Ok(())
}
