//! HyperLogLogs: strings in Redis's format, from which a count of distinct elements is estimated.

mod dense;
mod estimate;
mod sketch;
mod sparse;

use heatsink_engine::{Expiry, Key};

use self::estimate::Observation;
use self::sketch::{REGISTERS, Registers, Sketch};
use super::Arity::AtLeast;
use super::Effect::{Grow, Read};
use super::{Call, Class, Command, Keys, Outcome, Run, View};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] = &[
    Command::new("pfadd", AtLeast(2), Keys::At(1), Grow, Run::Data(pfadd)),
    Command::new("pfcount", AtLeast(2), Keys::ALL, Read, Run::Data(pfcount)),
    Command::new("pfmerge", AtLeast(2), Keys::ALL, Grow, Run::Data(pfmerge)),
];

fn sketch<'v>(view: &'v mut View<'_>, key: Key<'_>) -> Outcome<Option<Sketch<'v>>> {
    view.string(key)?.map(Sketch::new).transpose()
}

fn pfadd(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (key, mut seen) = (call.key(), call.args.from(2).map(Observation::of));
    let changed = match sketch(view, key)? {
        Some(dense) if dense.is_dense() => add_in_place(seen, view, key)?,
        found => {
            let mut sketch = found.unwrap_or_else(Sketch::empty);
            seen.try_for_each(|seen| sketch.add(seen))?;
            let changed = sketch.into_changed();
            changed.map(|bytes| view.put(key, bytes[..].into(), Expiry::Keep)).is_some()
        }
    };
    if changed {
        view.notify(Class::String, "pfadd", key);
    }
    reply.int(changed.into());
    Ok(())
}

/// Adding to a dense sketch cannot fail, so it needs no copy to work on.
fn add_in_place(
    mut seen: impl Iterator<Item = Observation>,
    view: &mut View<'_>,
    key: Key<'_>,
) -> Outcome<bool> {
    let (db, mut changed) = (view.db, false);
    loop {
        let string = view.string(key)?.expect("the key was just found");
        let Some((at, bytes)) = seen.find_map(|seen| dense::patch(&string, seen)) else {
            return Ok(changed);
        };
        if let Some((at, byte)) = sketch::staleness_patch(&string) {
            view.shard(key).splice(db, key, at, &[byte]);
        }
        view.shard(key).splice(db, key, at, &bytes);
        changed = true;
    }
}

/// The highest of each register in all the call's keys, and whether any of those is dense.
fn union(view: &mut View<'_>, call: &Call<'_>) -> Outcome<(Registers, bool)> {
    let (mut registers, mut any_dense) = ([0; REGISTERS], false);
    for at in 1..call.args.len() {
        if let Some(sketch) = sketch(view, call.key_at(at))? {
            sketch.merge_into(&mut registers)?;
            any_dense |= sketch.is_dense();
        }
    }
    Ok((registers, any_dense))
}

fn pfcount(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.int(match call.args.len() {
        2 => sketch(view, call.key())?.map_or(Ok(0), |sketch| sketch.count())?,
        _ => estimate::count(&union(view, call)?.0),
    });
    Ok(())
}

fn pfmerge(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (registers, any_dense) = union(view, call)?;
    view.notify_absent_sources(call, 1);
    let target = sketch(view, call.key())?.unwrap_or_else(Sketch::empty);
    let bytes = target.raised_to(&registers, any_dense)?;
    view.put(call.key(), bytes[..].into(), Expiry::Keep);
    view.notify(Class::String, "pfadd", call.key());
    reply.ok();
    Ok(())
}
