//! XREAD and XREADGROUP, which read several streams and may wait for them.

use std::ops::Range;
use std::time::Duration;

use heatsink_engine::Millis;
use heatsink_engine::collection::Kind;
use heatsink_engine::collection::stream::{GroupEditor, Id, Pending, Stream};

use super::groups::{checked_name, no_key_or_group, with_consumer};
use super::replies::{self, Budget, Limit, Span};
use super::{clamped, fail, ids, or_all};
use crate::blocking::{Wait, timeout};
use crate::commands::Arity::AtLeast;
use crate::commands::parse::{Keyword, Options};
use crate::commands::{Call, Command, CommandError, Effect, Flag, Keys, Outcome, Run, View};
use crate::protocol::{Args, Protocol, Reply};

pub const COMMANDS: &[Command] = &[
    Command::new("xread", AtLeast(4), Keys::Streams { from: 1 }, Effect::Read, Run::Data(xread))
        .with(&[Flag::Parks]),
    Command::new(
        "xreadgroup",
        AtLeast(7),
        Keys::Streams { from: 4 },
        Effect::Write,
        Run::Data(xreadgroup),
    )
    .with(&[Flag::Parks]),
];

/// The arguments that are keys: the first half of those after STREAMS.
pub fn keys(args: Args<'_>) -> Range<usize> {
    let mut at = 1;
    while let Some(word) = args.get(at) {
        at += 1;
        match Keyword::new(word).as_str() {
            "noack" => {}
            "block" | "count" => at += 1,
            "group" => at += 2,
            "streams" if (args.len() - at).is_multiple_of(2) => return at..at.midpoint(args.len()),
            _ => break,
        }
    }
    0..0
}

struct Request<'a> {
    keys: Range<usize>,
    most: usize,
    /// Absent without BLOCK.
    timeout: Option<Option<Duration>>,
    /// A group and a consumer.
    reader: Option<(&'a [u8], &'a [u8])>,
    acknowledges: bool,
}

impl<'a> Request<'a> {
    fn parse(call: &Call<'a>, in_group: bool, now: Millis) -> Outcome<Self> {
        let mut request =
            Self { keys: 0..0, most: usize::MAX, timeout: None, reader: None, acknowledges: true };
        let mut options = Options::new(call.args, 1);
        loop {
            let keyword = options.keyword().ok_or(CommandError::Syntax)?;
            match (keyword.as_str(), options.remaining()) {
                ("block", 1..) => request.timeout = Some(timeout::millis(options.value()?, now)?),
                ("count", 1..) => request.most = or_all(clamped(options.value()?)?),
                ("group", 2..) | ("noack", _) if !in_group => {
                    return Err(CommandError::other(format!(
                        "The {} option is only supported by XREADGROUP. You called XREAD instead.",
                        keyword.as_str().to_uppercase()
                    )));
                }
                ("group", 2..) => request.reader = Some((options.value()?, options.value()?)),
                ("noack", _) => request.acknowledges = false,
                ("streams", left @ 1..) if left % 2 == 1 => {
                    return Err(CommandError::other(format!(
                        "Unbalanced '{}' list of streams: for each stream key an ID or '{}' must \
                         be specified.",
                        call.name(),
                        if in_group { '>' } else { '$' }
                    )));
                }
                ("streams", left @ 1..) => {
                    request.keys = call.args.len() - left..call.args.len() - left / 2;
                    return Ok(request);
                }
                _ => return Err(CommandError::Syntax),
            }
        }
    }

    /// The argument that has the id for the key in argument `at`.
    fn id_at(&self, at: usize) -> usize {
        at + self.keys.len()
    }

    fn wait(&self) -> Option<Wait> {
        self.timeout.map(|timeout| Wait::new(Kind::Stream, self.keys.clone(), timeout))
    }
}

/// Runs `attempt`. If that has no reply, the caller waits or gets nil.
fn serve<'v>(
    view: &mut View<'v>,
    call: &Call<'_>,
    wait: Option<Wait>,
    reply: &mut Reply,
    attempt: impl FnOnce(&mut View<'v>, &mut Reply) -> Outcome<bool>,
) -> Outcome {
    if let Some(wait) = wait {
        return view.block(call, wait, reply, attempt);
    }
    if !attempt(view, reply)? {
        reply.nil_array();
    }
    Ok(())
}

/// What one stream gives.
enum Share {
    Span(Span),
    Listed(Vec<Id>),
}

/// Replies with the share of each key, given by its argument, unless there are none.
fn reply_shares(
    view: &mut View<'_>,
    call: &Call<'_>,
    shares: Vec<(usize, Share)>,
    limit: Limit,
    reply: &mut Reply,
) -> Outcome<bool> {
    let as_pairs = reply.protocol == Protocol::Resp2;
    match shares.len() {
        0 => return Ok(false),
        len if as_pairs => reply.array(len),
        len => reply.map(len),
    }
    for (at, share) in shares {
        if as_pairs {
            reply.array(2);
        }
        reply.bulk(&call.args[at]);
        let entries = view.collection::<Stream>(call.key_at(at))?.expect("it was read").entries();
        match share {
            Share::Span(span) => span.reply(entries, limit, reply)?,
            Share::Listed(ids) => replies::listed(entries, &ids, reply),
        }
    }
    Ok(true)
}

fn xread(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let request = Request::parse(call, false, view.now)?;
    let (mut wait, mut shares) = (request.wait(), Vec::new());
    for at in request.keys.clone() {
        let stream = view.collection::<Stream>(call.key_at(at))?;
        let top = stream.and_then(|stream| stream.entries().last()).map(|entry| entry.id);
        let last = stream.map_or(Id::ZERO, |stream| stream.history().last);
        let after = match &call.args[request.id_at(at)] {
            b"$" => {
                if let Some(wait) = &mut wait {
                    wait.pinned.push((request.id_at(at), ids::spell(last, <[u8]>::to_vec)));
                }
                last
            }
            b"+" => last.previous().unwrap_or(Id::ZERO),
            b">" => {
                return fail(
                    "The > ID can be specified only when calling XREADGROUP using the GROUP \
                     <group> <consumer> option.",
                );
            }
            text => ids::exact(text)?,
        };
        if let Some(from) = after.next().filter(|_| top > Some(after)) {
            shares.push((at, Share::Span(Span::new(from..=Id::MAX, request.most))));
        }
    }
    let limit = Limit::new(reply);
    serve(view, call, wait, reply, |view, reply| reply_shares(view, call, shares, limit, reply))
}

/// Where a consumer's own pending entries are to be read from, or `None` for new entries.
fn history_start(text: &[u8]) -> Outcome<Option<Id>> {
    match text {
        b">" => Ok(None),
        [sign @ (b'$' | b'+')] => Err(CommandError::other(format!(
            "The {0} ID is meaningless in the context of XREADGROUP: you want to read the history \
             of this consumer by specifying a proper ID, or use the > ID to get new messages. The \
             {0} ID would just return an empty result set.",
            char::from(*sign)
        ))),
        _ => Ok(ids::exact(text)?.next()),
    }
}

/// Delivers once more what a consumer has pending.
fn redeliver(
    editor: &mut GroupEditor<'_, '_>,
    consumer: &[u8],
    (from, most): (Id, usize),
    now: Millis,
    budget: &mut Budget,
) -> Vec<Id> {
    let entries = editor.entries();
    let pending = editor.group().pending_in(from..=Id::MAX, Some(consumer)).map(|(id, _)| id);
    let ids: Vec<_> = pending.take(most).take_while(|&id| budget.admit(entries.get(id))).collect();
    for &id in ids.iter().filter(|&&id| entries.get(id).is_some()) {
        let old = editor.group().pending[&id].clone();
        let deliveries = old.deliveries.wrapping_add(1);
        editor.assign(id, Pending { delivered: now, deliveries, ..old });
    }
    ids
}

fn xreadgroup(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (request, now) = (Request::parse(call, true, view.now)?, view.now);
    let Some((group, consumer)) = request.reader else {
        return fail("Missing GROUP option for XREADGROUP");
    };
    for at in request.keys.clone() {
        if view.collection::<Stream>(call.key_at(at))?.and_then(|it| it.group(group)).is_none() {
            let place = " in XREADGROUP with GROUP option";
            return Err(no_key_or_group(&call.args[at], group, place));
        }
        history_start(&call.args[request.id_at(at)])?;
    }
    checked_name(consumer)?;
    let wait = request.wait().map(|wait| Wait { minds_removal: true, ..wait });
    serve(view, call, wait, reply, |view, reply| {
        let (mut shares, mut budget) = (Vec::new(), Budget::new());
        for at in request.keys.clone() {
            let start = history_start(&call.args[request.id_at(at)])?;
            let share = with_consumer(view, call.key_at(at), group, consumer, |editor| {
                if let Some(from) = start {
                    let ids = redeliver(editor, consumer, (from, request.most), now, &mut budget);
                    return Some(Share::Listed(ids));
                }
                let mut room = 0..request.most;
                let owner = request.acknowledges.then_some(consumer);
                let (first, last) = editor
                    .deliver(owner, now, |it| room.next().is_some() && budget.admit(Some(it)))?;
                Some(Share::Span(Span::new(first..=last, request.most)))
            })?;
            shares.extend(share.map(|share| (at, share)));
        }
        reply_shares(view, call, shares, Limit::NONE, reply)
    })
}
