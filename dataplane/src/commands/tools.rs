//! What operators' tools ask for: MONITOR, SLOWLOG, MEMORY USAGE, WAIT and WAITAOF.

use super::Arity::{AtLeast, Exactly};
use super::error::excerpt;
use super::parse::{self, Options};
use super::{Call, Command, CommandError, Context, Effect, Flag, Keys, Outcome, Run, View, manual};
use crate::protocol::Reply;
use crate::settings::Engine;

pub const COMMANDS: &[Command] = &[
    Command::keyless("monitor", Exactly(1), monitor).with(&[Flag::NoMulti]),
    Command::parent("slowlog", SLOWLOG),
    Command::parent("memory", MEMORY),
    Command::keyless("wait", Exactly(3), wait),
    Command::keyless("waitaof", Exactly(4), waitaof),
];

const SLOWLOG: &[Command] = &[
    Command::keyless("slowlog|get", AtLeast(2), slowlog_get),
    Command::keyless("slowlog|len", Exactly(2), |cx, _, reply| {
        reply.count(cx.view.node.slowlog().entries.len());
        Ok(())
    }),
    Command::keyless("slowlog|reset", Exactly(2), |cx, _, reply| {
        cx.view.node.slowlog().entries.clear();
        reply.ok();
        Ok(())
    }),
    manual::help("slowlog|help"),
];

const MEMORY: &[Command] = &[
    Command::new("memory|usage", AtLeast(3), Keys::At(2), Effect::Read, Run::Data(memory_usage)),
    manual::help("memory|help"),
];

impl Context<'_> {
    pub(super) fn set_monitoring(&mut self, on: bool) {
        if std::mem::replace(&mut self.session.monitoring, on) != on {
            self.view.node.monitors.set(self.view.caller.address, on);
            self.session.card.details().monitoring = on;
        }
    }
}

fn monitor(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    if reply.is_native() {
        return Err(CommandError::other("MONITOR needs a RESP connection; use valkey-cli"));
    }
    cx.set_monitoring(true);
    reply.ok();
    Ok(())
}

fn slowlog_get(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.len() > 3 {
        return Err(CommandError::other(format!(
            "unknown subcommand or wrong number of arguments for '{}'. Try SLOWLOG HELP.",
            excerpt(&call.args[1])
        )));
    }
    // As an unsigned number, -1 is more than there can be.
    let typed = call.args.get(2).unwrap_or(b"10");
    let count = parse::at_least(-1, typed, "count should be greater than or equal to -1")?;
    let log = cx.view.node.slowlog();
    reply.array(log.entries.len().min(count));
    for entry in log.entries.iter().take(count) {
        reply.array(6);
        let numbers = [entry.id, entry.unix_secs, entry.took.as_micros() as u64];
        numbers.into_iter().for_each(|number| reply.int(number as i64));
        reply.array(entry.arguments.len());
        entry.arguments.iter().for_each(|argument| reply.bulk(argument));
        reply.bulk(&entry.peer);
        reply.bulk(&entry.client_name);
    }
    Ok(())
}

/// Every row knows its size, so `SAMPLES` changes nothing.
fn memory_usage(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut options = Options::new(call.args, 3);
    while let Some(keyword) = options.keyword() {
        if keyword.as_str() != "samples" || parse::int(options.value()?)? < 0 {
            return Err(CommandError::Syntax);
        }
    }
    match view.get(call.key()) {
        Some(row) => reply.count(row.footprint()),
        None => reply.nil(),
    }
    Ok(())
}

fn check_timeout(text: &[u8]) -> Outcome {
    match parse::int(text) {
        Ok(0..) => Ok(()),
        Ok(_) => Err(CommandError::other("timeout is negative")),
        Err(_) => Err(CommandError::other("timeout is not an integer or out of range")),
    }
}

/// No replica can ever acknowledge, so there is nothing to wait for.
fn wait(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    parse::int(&call.args[1])?;
    check_timeout(&call.args[2])?;
    reply.count(cx.view.fewest_backups());
    Ok(())
}

/// This reply follows those of the connection's writes, and they wait for the disk.
fn waitaof(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let local @ 0..=1 = parse::int(&call.args[1])? else {
        return Err(CommandError::other("value is out of range, value must between 0 and 1"));
    };
    parse::at_least(0, &call.args[2], "value is out of range, must be positive")?;
    check_timeout(&call.args[3])?;
    let durable = cx.view.node.settings.current().engine == Engine::Durable;
    if local == 1 && !durable {
        let message = "WAITAOF cannot be used when numlocal is set but appendonly is disabled.";
        return Err(CommandError::other(message));
    }
    reply.array(2);
    reply.int(durable.into());
    reply.count(if durable { cx.view.fewest_backups() } else { 0 });
    Ok(())
}
