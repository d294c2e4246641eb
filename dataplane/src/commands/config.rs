//! CONFIG.

use heatsink_engine::DATABASES;

use super::Arity::{AtLeast, Exactly};
use super::error::excerpt;
use super::{
    Call, Command, CommandError, Context, Effect, Keys, Outcome, Run, info, manual, parse,
};
use crate::access::{DEFAULT_USER, User};
use crate::glob;
use crate::protocol::{MAX_VALUE_BYTES, Reply};
use crate::settings::{Engine, SettingError, Settings};

pub const COMMANDS: &[Command] = &[Command::parent("config", CONFIG)];

const CONFIG: &[Command] = &[
    Command::keyless("config|get", AtLeast(3), get),
    Command::keyless("config|set", AtLeast(4), set),
    Command::new(
        "config|resetstat",
        Exactly(2),
        Keys::AllShards,
        Effect::None,
        Run::Data(info::reset_counters),
    ),
    manual::help("config|help"),
];

/// Redis's settings that tools ask about, with the values that describe this server.
fn facts(settings: &Settings) -> [(&'static str, String); 6] {
    let durable = settings.current().engine == Engine::Durable;
    [
        ("appendonly", if durable { "yes" } else { "no" }.into()),
        ("appendfsync", if durable { "always" } else { "no" }.into()),
        ("cluster-enabled", if settings.current().etcd.is_empty() { "no" } else { "yes" }.into()),
        ("databases", DATABASES.to_string()),
        ("proto-max-bulk-len", MAX_VALUE_BYTES.to_string()),
        ("timeout", "0".into()),
    ]
}

fn get(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let settings = &cx.view.node.settings;
    let (mut rest, mut found) = (settings.list(), Vec::new());
    rest.extend(facts(settings));
    if cx.session.login.is_full() {
        let password = settings.current().requirepass;
        let entry = rest.iter_mut().find(|it| it.0 == "requirepass").expect("it is declared");
        entry.1 = String::from_utf8_lossy(password.reveal()).into_owned();
    }
    for typed in call.args.from(2) {
        let pattern = parse::pattern(typed)?.to_ascii_lowercase();
        for (name, value) in rest.extract_if(.., |it| glob::matches(&pattern, it.0.as_bytes())) {
            // A name that was given in full comes back as it was typed.
            found.push((if pattern == name.as_bytes() { typed } else { name.as_bytes() }, value));
        }
    }
    reply.map(found.len());
    for (name, value) in found {
        reply.bulk(name);
        reply.bulk(value);
    }
    Ok(())
}

fn set(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if !call.args.len().is_multiple_of(2) {
        return Err(CommandError::Syntax);
    }
    let refusal = |error: SettingError| CommandError::other(error.to_string());
    let settings = &cx.view.node.settings;
    let (facts, mut changes) = (facts(settings), Vec::new());
    for (name, value) in call.args.from(2).zip(call.args.from(3)).step_by(2) {
        match facts.iter().find(|fact| name.eq_ignore_ascii_case(fact.0.as_bytes())) {
            // Scripts often set what is so already, such as `timeout 0`.
            Some((_, fact)) if value.eq_ignore_ascii_case(fact.as_bytes()) => {}
            Some(_) => return Err(refusal(SettingError::Immutable(excerpt(name).into()))),
            None => changes.push((name, value)),
        }
    }
    let apply = || settings.set(&changes).map_err(refusal);
    match changes.iter().find(|(name, _)| name.eq_ignore_ascii_case(b"requirepass")) {
        None => apply()?,
        Some((_, password)) => {
            let edit = |user: &mut User| {
                user.set_only_password(password);
                Ok(())
            };
            cx.view.node.access.edit(DEFAULT_USER.into(), edit, apply)?;
            cx.announce_users();
        }
    }
    cx.view.node.follow_memory_settings();
    cx.view.follow_observers();
    reply.ok();
    Ok(())
}
