//! The `LEASE.*` commands.

use std::time::{Duration, Instant};

use heatsink_engine::{Claimant, Expiry, OwnedKey};

use super::Arity::{AtLeast, Exactly};
use super::{Call, Command, CommandError, Effect, Flag, Keys, Outcome, Run, View, parse};
use crate::lease::{self, Full};
use crate::partition::Partition;
use crate::protocol::Reply;

const DEFAULT_TERM: Duration = Duration::from_secs(10);
const DEFAULT_WAIT: Duration = Duration::from_secs(30);
/// The longest that a lease lasts without being extended, or that anyone waits: a day.
const MAX_SPAN_MS: u64 = 86_400_000;
const MAX_TTL_MS: u64 = i64::MAX as u64 / 2;
/// Every waiter gets a copy of a failure's message, so it is cut here.
const MAX_MESSAGE_BYTES: usize = 4096;

pub const COMMANDS: &[Command] = &[
    Command::new("lease.get", AtLeast(2), Keys::At(1), Effect::Read, Run::Data(get))
        .with(&[Flag::Parks]),
    Command::new("lease.set", AtLeast(4), Keys::At(1), Effect::Grow, Run::Data(set)),
    Command::new("lease.fail", Exactly(4), Keys::At(1), Effect::None, Run::Data(fail)),
    Command::new("lease.release", Exactly(3), Keys::At(1), Effect::None, Run::Data(release)),
    Command::new("lease.extend", Exactly(4), Keys::At(1), Effect::None, Run::Data(extend)),
];

impl From<Full> for CommandError {
    fn from(_: Full) -> Self {
        Self::other(
            "too many leases: a core takes 1,000,000 holders and waiters, on 128 MB of keys",
        )
    }
}

/// The argument called `name`, a number of milliseconds from `least` to `most`.
fn millis(name: &str, text: Option<&[u8]>, least: u64, most: u64) -> Outcome<u64> {
    let number = parse::int(text.ok_or(CommandError::Syntax)?).ok();
    let number = number.and_then(|number| u64::try_from(number).ok());
    number.filter(|number| (least..=most).contains(number)).ok_or_else(|| {
        CommandError::other(format!(
            "{name} must be a number of milliseconds from {least} to {most}"
        ))
    })
}

fn get(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (mut term, mut wait, mut refresh_ms) = (DEFAULT_TERM, DEFAULT_WAIT, 0);
    let mut options = call.args.from(2);
    while let Some(option) = options.next() {
        if option.eq_ignore_ascii_case(b"term") {
            term = Duration::from_millis(millis("TERM", options.next(), 1, MAX_SPAN_MS)?);
        } else if option.eq_ignore_ascii_case(b"wait") {
            wait = Duration::from_millis(millis("WAIT", options.next(), 0, MAX_SPAN_MS)?);
        } else if option.eq_ignore_ascii_case(b"refresh") {
            refresh_ms = millis("REFRESH", options.next(), 0, MAX_TTL_MS)?;
        } else {
            return Err(CommandError::Syntax);
        }
    }

    let (db, key, caller, refresh_before) =
        (view.db, call.key(), view.caller, view.now + refresh_ms);
    let partition = view.partition(key);
    if let Some(row) = partition.data.get(db, key)
        && row.deadline().is_none_or(|deadline| deadline >= refresh_before)
    {
        lease::reply_value(row.string()?, reply);
        return Ok(());
    }

    let (now, name) = (Instant::now(), OwnedKey::new(db, key));
    partition.settle_deadlines(now);
    let Partition { data, leases, .. } = partition;
    match (data.get(db, key), leases.is_loading(&name)) {
        (None, true) if wait.is_zero() || !caller.may_park => return Err(lease::wait_timeout()),
        (None, true) => {
            leases.wait(&name, caller, term, now + wait)?;
            return Err(CommandError::Parked);
        }
        (None, false) => lease::reply_load(&leases.grant(name, caller, term, now)?, reply),
        (Some(row), false)
            if row.string().is_ok()
                && let Ok(token) = leases.grant(name, caller, term, now) =>
        {
            reply.array(3);
            reply.bulk("refresh");
            reply.value(row.string()?);
            reply.bulk(token);
        }
        (Some(row), _) => {
            lease::reply_value(row.string()?, reply);
            return Ok(());
        }
    }
    data.claim(Claimant::Lease, db, key);
    Ok(())
}

/// Does `act` if the call's token names the lease on its key, and replies whether it does.
fn as_holder(
    view: &mut View<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
    act: impl FnOnce(&mut Partition, &OwnedKey, Instant),
) -> Outcome {
    let (now, key) = (Instant::now(), OwnedKey::new(view.db, call.key()));
    let partition = view.partition(call.key());
    partition.settle_deadlines(now);
    // A void lease betrays a write, so the reply has to wait for that write.
    partition.data.get(key.db(), key.key());
    let held = partition.leases.is_held(&key, call.args.at(2));
    if held {
        act(partition, &key, now);
    }
    reply.int(held.into());
    Ok(())
}

fn set(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let expiry = match call.args.get(4) {
        None => Expiry::Never,
        Some(option) if option.eq_ignore_ascii_case(b"px") && call.args.len() == 6 => {
            Expiry::At(view.now + millis("PX", call.args.get(5), 1, MAX_TTL_MS)?)
        }
        Some(_) => return Err(CommandError::Syntax),
    };
    let mut held = false;
    as_holder(view, call, reply, |_, _, _| held = true)?;
    if held {
        view.store(call.key(), call.args.at(3).into(), expiry, "set");
        view.partition(call.key()).settle_writes();
    }
    Ok(())
}

fn fail(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    as_holder(view, call, reply, |partition, key, _| {
        let message = call.args.at(3);
        // A little more is decoded than is kept, so that the cut falls between characters.
        let text = String::from_utf8_lossy(&message[..message.len().min(MAX_MESSAGE_BYTES + 4)]);
        let text = text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
        partition.fail(key, &CommandError::Coded("LOADFAILED", text.into()));
    })
}

fn release(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    as_holder(view, call, reply, Partition::vacate)
}

fn extend(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let term = Duration::from_millis(millis("the term", call.args.get(3), 1, MAX_SPAN_MS)?);
    as_holder(view, call, reply, |partition, key, now| partition.leases.extend(key, now + term))
}
