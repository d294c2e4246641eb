//! FUNCTION. Whatever changes the libraries holds every shard, so no function runs meanwhile.

use std::sync::Arc;
use std::time::Duration;

use heatsink_engine::{Expiry, Key, SYSTEM_DB, Shard};

use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::parse::{self, Keyword};
use crate::commands::spec::on_all_shards as command;
use crate::commands::{
    Call, Command, CommandError, Context, Effect, Flag, Outcome, View, excerpt, manual,
};
use crate::protocol::Reply;
use crate::script::{self, Libraries, Library};
use crate::{glob, rdb};

/// How long a library's code may run when it is loaded.
const LOAD_TIME: Duration = Duration::from_millis(500);

pub const COMMANDS: &[Command] = &[
    command("function|delete", Exactly(3), Effect::Write, delete),
    command("function|dump", Exactly(2), Effect::None, dump),
    command("function|flush", AtLeast(2), Effect::Write, flush),
    command("function|list", AtLeast(2), Effect::None, list),
    command("function|load", AtLeast(3), Effect::Grow, load),
    command("function|restore", AtLeast(3), Effect::Grow, restore),
    Command::keyless("function|kill", Exactly(2), |cx, _, reply| super::kill(true, cx, reply)),
    Command::keyless("function|stats", Exactly(2), stats),
    manual::help("function|help"),
];

/// By which a node offers a library to one that has joined.
pub const INTERNAL: &[Command] =
    &[command("peer.function", Exactly(3), Effect::Grow, load).with(&[Flag::Peer])];

/// The libraries, for a reply that then waits until they are durable.
fn current(view: &mut View<'_>) -> Libraries {
    view.shards().for_each(Shard::depend_on_landmark);
    view.node.scripts.libraries().clone()
}

fn commit(view: &mut View<'_>, new: Libraries) {
    let old = current(view);
    for library in old.without(&new) {
        let row = library.row_key();
        let row = Key::new(row.as_bytes());
        view.shard(row).delete(SYSTEM_DB, row);
    }
    for library in new.without(&old) {
        let row = library.row_key();
        let row = Key::new(row.as_bytes());
        view.shard(row).put(SYSTEM_DB, row, (*library.code).into(), Expiry::Never);
    }
    view.shards().for_each(Shard::set_landmark);
    view.node.scripts.set_libraries(new);
}

fn too_many_arguments(call: &Call<'_>) -> CommandError {
    let word = excerpt(call.args.at(1));
    let text =
        format!("unknown subcommand or wrong number of arguments for '{word}'. Try FUNCTION HELP.");
    CommandError::other(text)
}

fn compile(view: &View<'_>, code: &[u8]) -> Outcome<Arc<Library>> {
    script::load_library(
        code,
        view.node.settings.current().script_maxmemory as usize,
        Some(LOAD_TIME),
    )
}

fn load(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut options = call.args.from(2).take(call.args.len() - 3);
    if let Some(word) = options.find(|word| !word.eq_ignore_ascii_case(b"replace")) {
        return Err(CommandError::other(format!("Unknown option given: {}", excerpt(word))));
    }
    let (code, mut libraries) = (call.args.at(call.args.len() - 1), current(view));
    let name = Library::name_in(code)?;
    if libraries.remove(&name) && call.args.len() == 3 {
        return Err(CommandError::other(format!("Library '{name}' already exists")));
    }
    libraries.add(compile(view, code)?)?;
    commit(view, libraries);
    reply.bulk(name);
    Ok(())
}

fn delete(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut libraries = current(view);
    if !libraries.remove(&String::from_utf8_lossy(call.args.at(2))) {
        return Err(CommandError::other("Library not found"));
    }
    commit(view, libraries);
    reply.ok();
    Ok(())
}

fn flush(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.len() > 3 {
        return Err(too_many_arguments(call));
    } else if !super::has_flush_option_or_none(call) {
        return Err(CommandError::other("FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    commit(view, Libraries::default());
    reply.ok();
    Ok(())
}

fn dump(view: &mut View<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.bulk(rdb::dump_libraries(current(view).iter().map(|library| &*library.code))?);
    Ok(())
}

fn restore(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.len() > 4 {
        return Err(too_many_arguments(call));
    }
    let (mut libraries, replace) =
        match Keyword::new(call.args.get(3).unwrap_or(b"append")).as_str() {
            "append" => (current(view), false),
            "replace" => (current(view), true),
            "flush" => (Libraries::default(), false),
            _ => {
                let text =
                    "Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.";
                return Err(CommandError::other(text));
            }
        };
    let mut restored = Libraries::default();
    for code in rdb::restore_libraries(call.args.at(2), Libraries::MAX_BYTES)? {
        let library = compile(view, &code)?;
        if restored.get(&library.name).is_some() || (libraries.remove(&library.name) && !replace) {
            return Err(CommandError::other(format!("Library {} already exists", library.name)));
        }
        restored.add(library)?;
    }
    restored.iter().try_for_each(|library| libraries.add(library.clone()))?;
    commit(view, libraries);
    reply.ok();
    Ok(())
}

fn list(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (mut with_code, mut pattern, mut words) = (false, None, call.args.from(2));
    while let Some(word) = words.next() {
        match Keyword::new(word).as_str() {
            "withcode" if !with_code => with_code = true,
            "libraryname" if pattern.is_none() => {
                let text = words
                    .next()
                    .ok_or(CommandError::other("library name argument was not given"))?;
                pattern = Some(parse::pattern(text)?.to_ascii_lowercase());
            }
            _ => return Err(CommandError::other(format!("Unknown argument {}", excerpt(word)))),
        }
    }
    let libraries = current(view);
    let is_wanted = |name: &str| {
        pattern.as_ref().is_none_or(|it| glob::matches(it, name.to_ascii_lowercase().as_bytes()))
    };
    let wanted: Vec<_> = libraries.iter().filter(|library| is_wanted(&library.name)).collect();
    reply.array(wanted.len());
    for library in wanted {
        reply.map(3 + usize::from(with_code));
        for text in ["library_name", &library.name, "engine", "LUA", "functions"] {
            reply.bulk(text);
        }
        reply.array(library.functions.len());
        for function in &library.functions {
            reply.map(3);
            ["name", &function.name, "description"].iter().for_each(|text| reply.bulk(text));
            reply.value_or_nil(function.description.as_deref().map(Into::into));
            reply.bulk("flags");
            reply.flags(&function.traits.flags.listed());
        }
        if with_code {
            reply.bulk("library_code");
            reply.bulk(&library.code);
        }
    }
    Ok(())
}

fn stats(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let scripts = &cx.view.node.scripts;
    reply.map(2);
    reply.bulk("running_script");
    match scripts.runners.oldest_function() {
        None => reply.nil(),
        Some(runner) => {
            reply.map(3);
            ["name", &runner.command[1], "command"].iter().for_each(|text| reply.bulk(text));
            reply.array(runner.command.len());
            runner.command.iter().for_each(|word| reply.bulk(word));
            reply.bulk("duration_ms");
            reply.int(runner.started.elapsed().as_millis() as i64);
        }
    }
    let libraries = scripts.libraries();
    reply.bulk("engines");
    reply.map(1);
    reply.bulk("LUA");
    reply.map(2);
    reply.bulk("libraries_count");
    reply.count(libraries.iter().len());
    reply.bulk("functions_count");
    reply.count(libraries.function_count());
    Ok(())
}
