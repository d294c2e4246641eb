//! CLIENT.

mod filter;
mod profile;
mod tracking;

use self::filter::Filter;
pub use self::profile::Profile;
use super::Arity::{AtLeast, Exactly};
use super::connection::label;
use super::parse::{self, Keyword, Options};
use super::{
    Call, Command, CommandError, Context, Effect, Flag, Keys, MAX_REPLY_BYTES, Outcome, Run, View,
    manual,
};
use crate::node::Details;
use crate::protocol::Reply;
use crate::session::Replies;

pub const COMMANDS: &[Command] = &[Command::parent("client", CLIENT)];

const CLIENT: &[Command] = &[
    Command::keyless("client|id", Exactly(2), id),
    Command::keyless("client|getname", Exactly(2), getname),
    Command::keyless("client|setname", Exactly(3), setname),
    Command::keyless("client|setinfo", Exactly(4), setinfo),
    Command::keyless("client|info", Exactly(2), info),
    Command::keyless("client|list", AtLeast(2), list),
    Command::keyless("client|kill", AtLeast(3), kill),
    Command::new("client|unblock", AtLeast(3), Keys::AllShards, Effect::None, Run::Data(unblock)),
    Command::keyless("client|reply", Exactly(3), replies).with(&[Flag::NoMulti]),
    Command::keyless("client|no-evict", Exactly(3), |cx, call, reply| {
        switch(|details| &mut details.no_evict, cx, call, reply)
    }),
    Command::keyless("client|no-touch", Exactly(3), |cx, call, reply| {
        switch(|details| &mut details.no_touch, cx, call, reply)
    }),
    Command::keyless("client|capa", AtLeast(3), capa),
    Command::keyless("client|tracking", AtLeast(3), tracking::tracking),
    Command::keyless("client|caching", Exactly(3), tracking::caching),
    Command::keyless("client|trackinginfo", Exactly(2), tracking::info),
    Command::keyless("client|getredir", Exactly(2), tracking::getredir),
    manual::help("client|help"),
];

fn id(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.int(cx.session.card.id as i64);
    Ok(())
}

fn getname(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    match cx.session.card.details().name.as_str() {
        "" => reply.nil(),
        name => reply.bulk(name),
    }
    Ok(())
}

fn setname(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    cx.session.card.details().name = label("Client names", &call.args[2])?;
    reply.ok();
    Ok(())
}

fn setinfo(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (mut options, mut details) = (Options::new(call.args, 2), cx.session.card.details());
    let field = match Keyword::new(options.value()?).as_str() {
        "lib-name" => &mut details.library_name,
        "lib-ver" => &mut details.library_version,
        _ => return Err(CommandError::other(format!("Unrecognized option '{}'", options.last()))),
    };
    *field = label(&options.last(), &call.args[3])?;
    reply.ok();
    Ok(())
}

/// A core brings a card up to date only after a batch, so this connection's may be behind.
fn refresh_own_card(cx: &Context<'_>, call: &Call<'_>) {
    let mut details = cx.session.update_card();
    (details.last_command, details.last_active) = (call.name(), cx.view.now);
}

fn info(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    refresh_own_card(cx, call);
    reply.verbatim(&Profile::of(&cx.session.card, cx.view.now).to_string());
    Ok(())
}

fn list(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    refresh_own_card(cx, call);
    let filter =
        Filter::parse(Options::new(call.args, 2), &cx.view.node.access, cx.session.card.id, false)?;
    let mut text = String::new();
    for card in cx.view.node.clients.list() {
        let profile = Profile::of(&card, cx.view.now);
        if filter.admits(&profile) {
            text += &profile.to_string();
        }
        if text.len() > MAX_REPLY_BYTES {
            return Err(CommandError::other("the reply is past the limit of 1 GB; add a filter"));
        }
    }
    reply.verbatim(&text);
    Ok(())
}

fn unblock(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    // Valkey reads a reason only if it is the last argument.
    let reason = call.args.get(3).filter(|_| call.args.len() == 4);
    let error = match Keyword::new(reason.unwrap_or(b"timeout")).as_str() {
        "timeout" => None,
        "error" => {
            Some(CommandError::Coded("UNBLOCKED", "client unblocked via CLIENT UNBLOCK".into()))
        }
        _ => return Err(CommandError::other("CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
    };
    let (client, mut any) = (parse::int(&call.args[2])? as u64, false);
    view.partitions.iter_mut().flatten().for_each(|it| any |= it.unblock(client, error.as_ref()));
    reply.int(any.into());
    Ok(())
}

fn kill(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    refresh_own_card(cx, call);
    let (own, by_address) = (cx.session.card.id, call.args.len() == 3);
    let filter = match by_address {
        true => Filter::address(call.args.at(2)),
        false => Filter::parse(Options::new(call.args, 2), &cx.view.node.access, own, true)?,
    };
    let mut doomed = cx.view.node.clients.list();
    doomed.retain(|card| filter.admits(&Profile::of(card, cx.view.now)));
    for card in &doomed {
        // The caller still gets its reply.
        if card.id == own { cx.session.quitting = true } else { cx.view.node.kill(card) }
    }
    match (by_address, doomed.len()) {
        (true, 0) => return Err(CommandError::other("No such client")),
        (true, _) => reply.ok(),
        (false, killed) => reply.count(killed),
    }
    Ok(())
}

fn replies(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if reply.is_native() {
        let message = "CLIENT REPLY is not allowed on a native connection: each call needs a reply";
        return Err(CommandError::other(message));
    }
    cx.session.replies = match (Keyword::new(&call.args[2]).as_str(), cx.session.replies) {
        ("on", _) => Replies::On,
        ("off", _) | ("skip", Replies::Off) => Replies::Off,
        ("skip", _) => Replies::SkipNext,
        _ => return Err(CommandError::Syntax),
    };
    reply.ok();
    Ok(())
}

/// The server evicts no client and keeps no access times, so these only show in CLIENT LIST.
fn switch(
    flag: fn(&mut Details) -> &mut bool,
    cx: &mut Context<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    *flag(&mut cx.session.card.details()) = match Keyword::new(&call.args[2]).as_str() {
        "on" => true,
        "off" => false,
        _ => return Err(CommandError::Syntax),
    };
    reply.ok();
    Ok(())
}

/// Unknown capabilities are ignored, so that a newer client can announce them.
fn capa(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    cx.session.card.details().follows_redirects |=
        call.args.from(2).any(|word| word.eq_ignore_ascii_case(b"redirect"));
    reply.ok();
    Ok(())
}
