//! The HotZone's commands: those of native clients, and those between a zone and an owner.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use heatsink_engine::{Claimant, Key, OwnedKey, Row};
use heatsink_wire::{MAX_ZONE_KEY_LEN, bucket};

use super::Arity::{AtLeast, Exactly};
use super::{
    Call, Command, CommandError, Context, Effect, Flag, Keys, Outcome, Resolved, Run, View, parse,
};
use crate::cluster::boot_time;
use crate::cluster::zone::{Declined, Local, MAX_STRING_BYTES, Parked, Read, TERM, Terms, wire};
use crate::hot::MAX_COLLECTION_BYTES;
use crate::protocol::{Batch, Reply};
use crate::shard_set::shard_of;

/// A longer read goes to the owner rather than wait for a copy.
const MAX_PARKED_BYTES: usize = 4 << 10;

pub const COMMANDS: &[Command] = &[
    Command::keyless("zone.join", Exactly(1), join),
    Command::keyless("zone.read", AtLeast(4), read).with(&[Flag::NoMulti]),
    Command::new("peer.fetch", Exactly(8), Keys::At(1), Effect::Read, Run::Data(fetch))
        .with(&[Flag::Peer]),
    Command::keyless("peer.recall", Exactly(3), recall).with(&[Flag::Peer]),
];

impl From<Declined> for CommandError {
    fn from(declined: Declined) -> Self {
        match declined {
            Declined::Key => Self::Coded("NOZONE", "read this key from its owner".into()),
            Declined::Read => Self::Coded("TRYAGAIN", "the zone has no copy of the key yet".into()),
        }
    }
}

/// Runs `work` with the core's part of the HotZone.
#[inline]
fn with_local(
    view: &mut View<'_>,
    work: impl FnOnce(&mut Local, &mut View<'_>) -> Outcome,
) -> Outcome {
    let Some(mut local) = view.tally.zone.take() else {
        return Err(CommandError::other("This instance has cluster support disabled"));
    };
    let outcome = work(&mut local, view);
    view.tally.zone = Some(local);
    outcome
}

/// `ZONE.JOIN`: the number that decides the caller's zone.
fn join(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    with_local(&mut cx.view, |_, view| {
        reply.int(view.node.zones.tickets.fetch_add(1, Relaxed) as i64);
        Ok(())
    })
}

/// `ZONE.READ microseconds command key ...`: a read that takes a copy of up to that age.
fn read(cx: &mut Context<'_>, outer: &Call<'_>, reply: &mut Reply) -> Outcome {
    let micros = parse::int(&outer.args[1])?.try_into().or(Err(CommandError::NotAnInteger))?;
    let (staleness, args) =
        (Duration::from_micros(micros), outer.args.slice(2, outer.args.len() - 2));
    let call = Call { args, resolved: &Resolved::new(args, 1) };
    let (command, key) = (call.resolved.command, call.key());
    let is_plain =
        matches!(command.run, Run::Data(_) | Run::EachKey(..)) && command.flags.is_empty();
    if !is_plain || !call.only_reads_one_key() || call.resolved.key_at != 1 {
        return Err(CommandError::other("a zone runs only commands that read one key"));
    }
    with_local(&mut cx.view, |local, view| {
        let now = boot_time();
        if !local.mirror.covers(view.db, key, now, staleness) {
            ask_keeper(local, view, &call, staleness, now)?;
        }
        local.mirror.serve(view, &call, staleness.is_zero(), now, reply);
        Ok(())
    })
}

/// Puts a copy that is good for the read into the mirror, if the keeper has one.
#[cold]
fn ask_keeper(
    local: &mut Local,
    view: &View<'_>,
    call: &Call<'_>,
    staleness: Duration,
    now: Duration,
) -> Outcome {
    let (zones, home) = (&view.node.zones, shard_of(call.key().bytes, view.node.cores.len()));
    let decline = |why: Declined| {
        zones.counts.declined.fetch_add(1, Relaxed);
        Err(why.into())
    };
    if call.key().bytes.len() > MAX_ZONE_KEY_LEN || call.args.size() > MAX_PARKED_BYTES {
        return decline(Declined::Read);
    }
    let parked = || {
        let mut request = Batch::default();
        request.push(call.args, 0, *call.resolved);
        Parked { caller: view.caller, db: view.db, request }
    };
    let key = OwnedKey::new(view.db, call.key());
    match zones.keeper(home).read(&key, staleness, now, parked) {
        Read::Hit(held) => {
            local.mirror.reflect(&key, held);
            Ok(())
        }
        Read::Waits => {
            local.stirred.insert(home);
            Err(CommandError::Parked)
        }
        Read::Declined(why) => decline(why),
    }
}

fn is_too_large(row: &Row) -> bool {
    row.footprint() > if row.string().is_ok() { MAX_STRING_BYTES } else { MAX_COLLECTION_BYTES }
}

/// `PEER.FETCH`, which [`wire`] describes. It must be sent to the core that owns the key.
fn fetch(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let ((db, zone, ask), key) = (wire::read_ask(call.args)?, call.key());
    // A link selects no database, and the request is counted in that of the view.
    view.db = db;
    with_local(view, |local, view| {
        let bucket = bucket(key.bytes);
        let table = view.node.cluster.as_ref().expect("it has a zone").table();
        let epoch = table.buckets.get(usize::from(bucket)).map(|placement| placement.epoch);
        let is_here = local.core == shard_of(key.bytes, view.node.cores.len());
        let epoch = epoch.filter(|_| is_here && key.bytes.len() <= MAX_ZONE_KEY_LEN);
        let epoch = epoch.ok_or(Declined::Key)?;

        let counter = &mut view.tally.counter;
        counter.record_reads(key.hash, db, key.bytes, ask.reads.count, ask.reads.bytes);
        let is_busy = counter.is_read_hot(key.hash, db);
        let is_calm = counter.wants_copy(key.hash, db, key.bytes);
        let is_hot = is_busy || counter.is_marked(db, key.bytes);
        let (wall, partition) = (view.now, view.partition(key));
        if !is_hot || partition.data.get(db, key).is_some_and(is_too_large) {
            return Err(Declined::Key.into());
        }
        local.notice_writes(&mut partition.data);
        let (now, terms) = (boot_time(), Terms { epoch, is_busy });
        let may_lease = || {
            is_calm && partition.replica.as_mut().is_some_and(|it| it.grant_copy(now, bucket, TERM))
        };
        let grant = local.lender.lend(&OwnedKey::new(db, key), zone, &ask, terms, now, may_lease);
        let grant = grant.ok_or(Declined::Key)?;
        partition.data.claim(Claimant::Zone, db, key);
        wire::write_grant(grant, &ask, partition.data.get(db, key), wall, reply);
        Ok(())
    })
}

/// `PEER.RECALL db key`: once this is answered, the zone has no lease on the key.
fn recall(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (db, key, node) = (parse::db(parse::int32(&call.args[1])?)?, &call.args[2], cx.view.node);
    node.zones.keeper(shard_of(key, node.cores.len())).recall(&OwnedKey::new(db, Key::new(key)));
    reply.ok();
    Ok(())
}
