//! Commands about the connection itself.

use super::Arity::{AtLeast, Exactly};
use super::info::REDIS_VERSION;
use super::parse::{self, Options};
use super::{Call, Command, CommandError, Context, Flag, Outcome};
use crate::access::DEFAULT_USER;
use crate::protocol::{Protocol, Reply};
use crate::session::Replies;

const AT_ANY_TIME: &[Flag] = &[Flag::Immediate, Flag::WhileSubscribed, Flag::BeforeLogin];
/// The longest name of a connection or of its library.
const MAX_LABEL_BYTES: usize = 64 << 10;

pub const COMMANDS: &[Command] = &[
    Command::keyless("ping", AtLeast(1), ping).with(&[Flag::WhileSubscribed]),
    Command::keyless("echo", Exactly(2), echo),
    Command::keyless("select", Exactly(2), select),
    Command::keyless("hello", AtLeast(1), hello).with(&[Flag::BeforeLogin]),
    Command::keyless("auth", AtLeast(2), auth).with(&[Flag::BeforeLogin]),
    Command::keyless("reset", Exactly(1), reset).with(AT_ANY_TIME),
    Command::keyless("quit", AtLeast(1), quit).with(AT_ANY_TIME),
    Command::keyless("readonly", Exactly(1), |cx, _, reply| read_only(true, cx, reply)),
    Command::keyless("readwrite", Exactly(1), |cx, _, reply| read_only(false, cx, reply)),
];

fn ping(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.len() > 2 {
        return Err(CommandError::Arity(call.name()));
    }
    match call.args.get(1) {
        message if cx.session.is_listening() => {
            reply.array(2);
            reply.bulk("pong");
            reply.bulk(message.unwrap_or_default());
        }
        Some(message) => reply.bulk(message),
        None => reply.status("PONG"),
    }
    Ok(())
}

fn echo(_: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.bulk(&call.args[1]);
    Ok(())
}

fn select(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    cx.session.db = parse::db(parse::int32(&call.args[1])?)?;
    reply.ok();
    Ok(())
}

/// Text that can stand in a line of CLIENT LIST. Errors call it `what`.
pub fn label(what: &str, text: &[u8]) -> Outcome<String> {
    let fault = if text.len() > MAX_LABEL_BYTES {
        "cannot be past the limit of 64 KB."
    } else if !text.iter().all(u8::is_ascii_graphic) {
        "cannot contain spaces, newlines or special characters."
    } else {
        return Ok(String::from_utf8_lossy(text).into_owned());
    };
    Err(CommandError::other(format!("{what} {fault}")))
}

fn auth(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let default = cx.view.node.access.named(DEFAULT_USER.as_bytes());
    match call.args.len() {
        2 if default.is_some_and(|user| user.takes_any_password()) => Err(CommandError::other(
            "AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        2 | 3 => cx.log_in(call).map(|()| reply.ok()),
        _ => Err(CommandError::Syntax),
    }
}

fn hello(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let protocol = match call.args.get(1).map(parse::int) {
        None => cx.session.protocol,
        Some(Ok(2)) => Protocol::Resp2,
        Some(Ok(3)) => Protocol::Resp3,
        Some(Ok(_)) => {
            return Err(CommandError::Coded("NOPROTO", "unsupported protocol version".into()));
        }
        Some(Err(_)) => {
            return Err(CommandError::other("Protocol version is not an integer or out of range"));
        }
    };
    let (mut options, mut name) = (Options::new(call.args, 2), None);
    while let Some(keyword) = options.keyword() {
        match (keyword.as_str(), options.remaining()) {
            ("auth", 2..) => _ = (options.value()?, options.value()?),
            ("setname", 1..) => name = Some(label("Client names", options.value()?)?),
            _ => {
                let message = format!("Syntax error in HELLO option '{}'", options.last());
                return Err(CommandError::other(message));
            }
        }
    }
    cx.log_in(call)?;
    if cx.session.login.is_guest() {
        let message = "HELLO must be called with the client already authenticated, otherwise the \
            HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
            select the RESP protocol version at the same time";
        return Err(CommandError::Coded("NOAUTH", message.into()));
    }
    if let Some(name) = name {
        cx.session.card.details().name = name;
    }
    speak(protocol, cx, reply);

    reply.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|it| reply.bulk(it));
    reply.int(cx.session.protocol.version());
    reply.bulk("id");
    reply.int(cx.session.card.id as i64);
    ["mode", cx.view.node.mode(), "role", "master", "modules"].iter().for_each(|it| reply.bulk(it));
    reply.array(0);
    Ok(())
}

/// Changes between the versions of RESP. A native connection stays native.
fn speak(protocol: Protocol, cx: &mut Context<'_>, reply: &mut Reply) {
    if cx.session.protocol != Protocol::Native {
        (cx.session.protocol, reply.protocol) = (protocol, protocol);
    }
}

fn reset(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    speak(Protocol::Resp2, cx, reply);
    cx.set_tracking(None);
    cx.set_monitoring(false);
    cx.session.log_in(None);
    cx.follow_user();
    let session = &mut *cx.session;
    session.end_transaction();
    cx.view.node.channels.unsubscribe_all(cx.view.caller.address, &mut session.subscriptions);
    (session.db, session.replies) = (0, Replies::On);
    let mut details = session.card.details();
    details.name.clear();
    (details.read_only, details.no_evict, details.no_touch) = (false, false, false);
    reply.status("RESET");
    Ok(())
}

fn quit(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    cx.session.quitting = true;
    reply.ok();
    Ok(())
}

/// Only primaries serve reads, so this only shows in CLIENT LIST.
fn read_only(on: bool, cx: &mut Context<'_>, reply: &mut Reply) -> Outcome {
    cx.session.card.details().read_only = on;
    reply.ok();
    Ok(())
}
