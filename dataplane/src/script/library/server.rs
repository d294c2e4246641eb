//! The functions of the `server` table, which is also called `redis`.

use super::{Env, Natives, to_text};
use crate::commands::table;
use crate::protocol::Protocol;
use crate::script::lua::{Fallible, Raise, Stack, Value};
use crate::script::sha1_hex;

/// A log line is cut after this many bytes.
const MAX_LOG_BYTES: usize = 1024;

pub const NATIVES: Natives = &[
    (
        "call",
        |stack, env| if env.world.call(stack, env.protocol)? { Err(Raise::Top) } else { Ok(()) },
    ),
    ("pcall", |stack, env| env.world.call(stack, env.protocol).map(drop)),
    ("error_reply", |stack, _| special_reply(stack, push_coded_error)),
    ("status_reply", |stack, _| special_reply(stack, |stack, text| push_field(stack, "ok", text))),
    ("acl_check_cmd", acl_check_command),
    ("log", log),
    ("set_repl", set_replication),
    ("setresp", set_protocol),
    ("sha1hex", sha1),
];

fn push_field(stack: &mut Stack<'_>, name: &str, text: &[u8]) {
    stack.push_table(0, 1);
    stack.push_text(text);
    stack.set_field(stack.top() - 1, name);
}

/// Pushes the table that stands for an error. The text starts with its code.
pub fn push_error(stack: &mut Stack<'_>, text: impl AsRef<[u8]>) {
    push_field(stack, "err", text.as_ref());
}

fn raise_error(stack: &mut Stack<'_>, message: &str) -> Raise {
    push_error(stack, format!("ERR {message}"));
    Raise::Top
}

/// The first word is the code, unless there is only one.
fn push_coded_error(stack: &mut Stack<'_>, text: &[u8]) {
    let mut text = text.strip_prefix(b"-").unwrap_or(text);
    while let [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    push_error(stack, [if text.contains(&b' ') { &b""[..] } else { b"ERR " }, text].concat());
}

fn special_reply(stack: &mut Stack<'_>, push: fn(&mut Stack<'_>, &[u8])) -> Fallible {
    match (stack.args(), stack.arg(1)) {
        (1, Value::Text(text)) => push(stack, text),
        _ => push_error(stack, "ERR wrong number or type of arguments"),
    }
    Ok(())
}

fn acl_check_command(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    if !matches!(stack.arg(1), Value::Text(name) if table::named(name).is_some()) {
        return Err(raise_error(stack, "Invalid command passed to server.acl_check_cmd()"));
    }
    match env.world.permits(stack) {
        Ok(permitted) => stack.push_bool(permitted),
        Err(error) => {
            push_error(stack, error);
            return Err(Raise::Top);
        }
    }
    Ok(())
}

fn log(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    if stack.args() < 2 {
        return Err(raise_error(stack, "server.log() requires two arguments or more."));
    }
    let Some(level) = stack.to_number(1) else {
        return Err(raise_error(stack, "First argument must be a number (log level)."));
    };
    let words = (2..=stack.args()).filter_map(|index| to_text(stack.arg(index)));
    let words: Vec<_> = words.collect();
    let bytes = words.iter().flat_map(|word| b" ".iter().chain(word.iter()));
    let line: Vec<_> = bytes.skip(1).take(MAX_LOG_BYTES).copied().collect();
    // Quoted, so that a script cannot forge a line or steer a terminal.
    let line = String::from_utf8_lossy(&line);
    match level as i64 {
        0 | 1 => tracing::debug!("a script says {line:?}"),
        2 => tracing::info!("a script says {line:?}"),
        3 => tracing::warn!("a script says {line:?}"),
        _ => return Err(raise_error(stack, "Invalid log level.")),
    }
    Ok(())
}

/// It changes nothing: every write is logged.
fn set_replication(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    if stack.args() != 1 {
        return Err(raise_error(stack, "server.set_repl() requires one argument."));
    }
    if !(0..=3).contains(&(stack.to_number(1).unwrap_or(0.0) as i64)) {
        let text = "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.";
        return Err(raise_error(stack, text));
    }
    Ok(())
}

fn set_protocol(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    if stack.args() != 1 {
        return Err(raise_error(stack, "server.setresp() requires one argument."));
    }
    env.protocol = match stack.to_number(1).map(|version| version as i64) {
        Some(2) => Protocol::Resp2,
        Some(3) => Protocol::Resp3,
        _ => return Err(raise_error(stack, "RESP version must be 2 or 3.")),
    };
    Ok(())
}

fn sha1(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    if stack.args() != 1 {
        return Err(raise_error(stack, "wrong number of arguments"));
    }
    env.tick()?;
    stack.push_text(sha1_hex(&to_text(stack.arg(1)).unwrap_or_default()));
    Ok(())
}
