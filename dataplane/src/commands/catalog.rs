//! COMMAND: the table, as clients see it.

use super::Arity::{AtLeast, Exactly};
use super::manual::{self, syntax};
use super::parse::{self, Keyword};
use super::{Call, Command, CommandError, Context, Effect, Flag, Keys, Outcome, table};
use crate::access::Traits;
use crate::glob;
use crate::protocol::Reply;

pub const COMMANDS: &[Command] =
    &[Command { arity: AtLeast(1), ..Command::parent("command", ALL) }];

const ALL: &[Command] = &[
    Command::keyless("command", Exactly(1), info),
    Command::keyless("command|count", Exactly(2), count),
    Command::keyless("command|info", AtLeast(2), info),
    Command::keyless("command|docs", AtLeast(2), docs),
    Command::keyless("command|list", AtLeast(2), list),
    Command::keyless("command|getkeys", AtLeast(3), |_, call, reply| getkeys(false, call, reply)),
    Command::keyless("command|getkeysandflags", AtLeast(3), |_, call, reply| {
        getkeys(true, call, reply)
    }),
    manual::help("command|help"),
];

/// A name of a few bytes earns a description of a few thousand.
const MAX_NAMES: usize = 10_000;

fn count(_: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.count(table::all().count());
    Ok(())
}

/// The commands that a call names, or all if it names none.
fn asked_for(call: &Call<'_>) -> Outcome<Vec<Option<&'static Command>>> {
    match call.args.from(2).len() {
        0 => Ok(table::all().map(Some).collect()),
        1..=MAX_NAMES => Ok(call.args.from(2).map(table::by_full_name).collect()),
        _ => Err(CommandError::other("the request is past the limit of 10,000 command names")),
    }
}

fn info(_: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let commands = asked_for(call)?;
    reply.array(commands.len());
    for command in commands {
        match command {
            Some(command) => describe(command, reply),
            None => reply.nil(),
        }
    }
    Ok(())
}

/// The first key, the last (counted from the end if negative) and the step between them.
fn key_range(keys: Keys) -> Option<[i64; 3]> {
    match keys {
        Keys::At(at) => Some([at as i64, at as i64, 1]),
        Keys::Pair(at) => Some([at as i64, at as i64 + 1, 1]),
        Keys::OneThenCounted | Keys::OneThenFound(_) => Some([1, 1, 1]),
        Keys::AllButLast => Some([1, -2, 1]),
        Keys::Rest { first, step } => Some([first as i64, -1, step as i64]),
        _ => None,
    }
}

/// Whether only a request itself shows where all its keys are.
fn are_movable(keys: Keys) -> bool {
    let has_more = matches!(keys, Keys::OneThenCounted | Keys::OneThenFound(_));
    has_more || (keys.are_named() && key_range(keys).is_none())
}

fn describe(command: &'static Command, reply: &mut Reply) {
    reply.array(10);
    reply.bulk(command.name);
    reply.int(match command.arity {
        Exactly(count) => count as i64,
        AtLeast(count) => -(count as i64),
    });
    reply.flags(&[
        ("write", command.writes() && !command.has(Flag::Script)),
        ("readonly", command.effect == Effect::Read),
        ("denyoom", command.effect == Effect::Grow),
        ("blocking", command.has(Flag::Parks)),
        ("no_auth", command.has(Flag::BeforeLogin)),
        ("no_multi", command.has(Flag::NoMulti)),
        ("movablekeys", are_movable(command.keys)),
    ]);
    key_range(command.keys).unwrap_or_default().into_iter().for_each(|number| reply.int(number));
    let categories: Vec<_> = Traits::of(command).categories().collect();
    reply.set(categories.len());
    categories.iter().for_each(|category| reply.status(&format!("@{category}")));
    // There are no tips.
    reply.set(0);
    key_specs(command, reply);
    match command.subcommands().count() {
        0 => reply.set(0),
        count => reply.array(count),
    }
    command.subcommands().for_each(|subcommand| describe(subcommand, reply));
}

/// The most that a command may do to any of its keys.
fn key_flags(command: &Command, reply: &mut Reply) {
    let writes = command.writes();
    reply.flags(&[("RO", !writes), ("RW", writes), ("access", true), ("update", writes)]);
}

fn key_specs(command: &Command, reply: &mut Reply) {
    let parts = match command.keys {
        Keys::OneThenCounted => vec![Keys::At(1), Keys::Counted { count_at: 2, step: 1 }],
        Keys::OneThenFound(_) => vec![Keys::At(1), command.keys],
        keys => keys.are_named().then_some(keys).into_iter().collect(),
    };
    reply.set(parts.len());
    parts.into_iter().for_each(|keys| key_spec(command, keys, reply));
}

fn key_spec(command: &Command, keys: Keys, reply: &mut Reply) {
    let known = match (keys, key_range(keys)) {
        (Keys::OneThenFound(_), _) => None,
        (_, Some([first, last, step])) => {
            let last = if last < 0 { last } else { last - first };
            Some((first, "range", [("lastkey", last), ("keystep", step), ("limit", 0)]))
        }
        (Keys::Counted { count_at, step }, _) => {
            let fields = [("keynumidx", 0), ("firstkey", 1), ("keystep", step as i64)];
            Some((count_at as i64, "keynum", fields))
        }
        (Keys::Streams { from }, _) => {
            Some((from as i64, "range", [("lastkey", -1), ("keystep", 1), ("limit", 2)]))
        }
        _ => None,
    };
    reply.map(3);
    reply.bulk("flags");
    key_flags(command, reply);
    let steps = match &known {
        Some((from, kind, fields)) if matches!(keys, Keys::Streams { .. }) => {
            [("keyword", &[("startfrom", *from)][..]), (*kind, fields)]
        }
        Some((index, kind, fields)) => [("index", &[("index", *index)][..]), (*kind, fields)],
        None => [("unknown", &[][..]); 2],
    };
    for (step, (kind, fields)) in ["begin_search", "find_keys"].into_iter().zip(steps) {
        reply.bulk(step);
        reply.map(2);
        ["type", kind, "spec"].iter().for_each(|text| reply.bulk(text));
        reply.map(fields.len() + usize::from(kind == "keyword"));
        if kind == "keyword" {
            ["keyword", "STREAMS"].iter().for_each(|text| reply.bulk(text));
        }
        for &(name, number) in fields {
            reply.bulk(name);
            reply.int(number);
        }
    }
}

fn docs(_: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    document(asked_for(call)?.into_iter().flatten().collect(), reply);
    Ok(())
}

fn document(commands: Vec<&'static Command>, reply: &mut Reply) {
    let known: Vec<_> = commands.iter().filter_map(|it| Some((it, manual::entry(it)?))).collect();
    reply.map(known.len());
    for (command, entry) in known {
        let arguments = syntax::parse(entry.arguments());
        let subcommands: Vec<_> = command.subcommands().collect();
        reply.bulk(command.name);
        reply.map(2 + usize::from(!arguments.is_empty()) + usize::from(!subcommands.is_empty()));
        ["summary", entry.summary, "group", entry.group].iter().for_each(|text| reply.bulk(text));
        if !arguments.is_empty() {
            reply.bulk("arguments");
            syntax::reply(&arguments, reply);
        }
        if !subcommands.is_empty() {
            reply.bulk("subcommands");
            document(subcommands, reply);
        }
    }
}

fn list(_: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut commands: Vec<_> = table::with_subcommands().collect();
    if call.args.len() > 2 {
        if call.args.len() != 5 || !call.args[2].eq_ignore_ascii_case(b"filterby") {
            return Err(CommandError::Syntax);
        }
        let wanted = parse::pattern(&call.args[4])?.to_ascii_lowercase();
        match Keyword::new(&call.args[3]).as_str() {
            "module" => commands.clear(),
            "aclcat" => {
                commands.retain(|it| Traits::of(it).categories().any(|it| it.as_bytes() == wanted))
            }
            "pattern" => commands.retain(|it| glob::matches(&wanted, it.name.as_bytes())),
            _ => return Err(CommandError::Syntax),
        }
    }
    reply.array(commands.len());
    commands.iter().for_each(|command| reply.bulk(command.name));
    Ok(())
}

fn getkeys(with_flags: bool, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let args = call.args.slice(2, call.args.len() - 2);
    let command = table::find(args).ok_or(CommandError::other("Invalid command specified"))?;
    if !command.keys.are_named() {
        return Err(CommandError::other("The command has no key arguments"));
    }
    if !command.arity.allows(args.len()) {
        return Err(CommandError::other("Invalid number of arguments specified for command"));
    }
    let positions = command.keys.positions(args);
    if positions.len() == 0 {
        return Err(CommandError::other("Invalid arguments specified for command"));
    }
    reply.array(positions.len());
    for at in positions {
        if with_flags {
            reply.array(2);
        }
        reply.bulk(args.at(at));
        if with_flags {
            key_flags(command, reply);
        }
    }
    Ok(())
}
