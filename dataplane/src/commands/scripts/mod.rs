//! EVAL, FCALL and SCRIPT.

pub mod functions;

use super::Arity::{AtLeast, Exactly};
use super::parse::{self, Keyword};
use super::{
    Call, Command, CommandError, Context, Effect, Flag, Handler, Keys, Outcome, Run, View, manual,
};
use crate::protocol::Reply;
use crate::script::{self, no_script, parse_sha};

const fn runner(name: &'static str, effect: Effect, handler: Handler) -> Command {
    let keys = Keys::Counted { count_at: 2, step: 1 };
    Command::new(name, AtLeast(3), keys, effect, Run::Data(handler)).with(&[Flag::Script])
}

pub const COMMANDS: &[Command] = &[
    runner("eval", Effect::Write, eval),
    runner("eval_ro", Effect::Read, eval),
    runner("evalsha", Effect::Write, evalsha),
    runner("evalsha_ro", Effect::Read, evalsha),
    runner("fcall", Effect::Write, fcall),
    runner("fcall_ro", Effect::Read, fcall),
    Command::parent("function", functions::COMMANDS),
    Command::parent("script", SCRIPT),
];

const SCRIPT: &[Command] = &[
    Command::keyless("script|exists", AtLeast(3), exists),
    Command::keyless("script|flush", AtLeast(2), flush),
    Command::keyless("script|kill", Exactly(2), |cx, _, reply| kill(false, cx, reply)),
    Command::keyless("script|load", Exactly(3), load),
    Command::keyless("script|show", Exactly(3), show),
    manual::help("script|help"),
];

fn key_count(call: &Call<'_>) -> Outcome<usize> {
    match usize::try_from(parse::int(call.args.at(2))?) {
        Err(_) => Err(CommandError::other("Number of keys can't be negative")),
        Ok(keys) if keys > call.args.len() - 3 => {
            Err(CommandError::other("Number of keys can't be greater than number of args"))
        }
        Ok(keys) => Ok(keys),
    }
}

fn eval(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    script::run(view, call, key_count(call)?, reply)
}

fn evalsha(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.at(1).len() != size_of::<script::Sha>() {
        return Err(no_script());
    }
    eval(view, call, reply)
}

fn fcall(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let keys = key_count(call).map_err(|error| match error {
        _ if view.node.scripts.libraries().function(call.args.at(1)).is_none() => {
            CommandError::other("Function not found")
        }
        CommandError::NotAnInteger => CommandError::other("Bad number of keys provided"),
        other => other,
    });
    script::run(view, call, keys?, reply)
}

fn exists(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.array(call.args.len() - 2);
    for sha in call.args.from(2).map(parse_sha) {
        reply.int(sha.is_some_and(|sha| cx.view.node.scripts.cache().get(&sha).is_some()).into());
    }
    Ok(())
}

/// Whether a flush has at most the one option that it takes, which changes nothing.
fn has_flush_option_or_none(call: &Call<'_>) -> bool {
    call.args.len() <= 3
        && call
            .args
            .get(2)
            .is_none_or(|word| matches!(Keyword::new(word).as_str(), "sync" | "async"))
}

fn flush(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if !has_flush_option_or_none(call) {
        return Err(CommandError::other("SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    cx.view.node.scripts.flush();
    reply.ok();
    Ok(())
}

fn kill(functions: bool, cx: &mut Context<'_>, reply: &mut Reply) -> Outcome {
    cx.view.node.scripts.runners.kill(functions).map(|()| reply.ok())
}

fn load(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (node, body) = (cx.view.node, call.args.at(2));
    let flags = script::check_script(body, node.settings.current().script_maxmemory as usize)?;
    let sha = script::sha1_hex(body);
    node.scripts.keep(sha, body, flags, true)?;
    reply.bulk(sha);
    Ok(())
}

fn show(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let sha = parse_sha(call.args.at(2));
    let script = sha.and_then(|sha| cx.view.node.scripts.cache().get(&sha).cloned());
    reply.bulk(&script.ok_or_else(no_script)?.body);
    Ok(())
}
