//! MONITOR: the connections that are shown every command, and the lines that they get.

use std::fmt::{Display, Write};
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use heatsink_engine::Db;

use crate::commands::Call;
use crate::node::{Address, Node};
use crate::pubsub::{Body, Publication};

/// A line shows at most this much of a command's arguments.
const MAX_SHOWN_BYTES: usize = 1 << 20;

/// Commands that Valkey counts as administrative, and does not show.
const HIDDEN: &[&str] = &[
    "acl|",
    "client|kill",
    "client|list",
    "client|no-evict",
    "client|unblock",
    "config|",
    "monitor",
    "peer.",
    "shutdown",
    "slowlog|",
];

#[derive(Default)]
pub struct Monitors {
    all: RwLock<Vec<Address>>,
    any: AtomicBool,
}

impl Monitors {
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Ordering::SeqCst)
    }

    pub fn set(&self, who: Address, on: bool) {
        let mut all = self.all.write().expect("a panic ends the process");
        all.retain(|other| *other != who);
        all.extend(on.then_some(who));
        self.any.store(!all.is_empty(), Ordering::SeqCst);
    }
}

impl Node {
    /// Shows a command to the monitors, unless too many messages are on their way already.
    #[cold]
    pub fn show(&self, call: &Call<'_>, db: Db, source: &dyn Display, out: &mut Vec<Publication>) {
        if HIDDEN.iter().any(|it| call.name().starts_with(it)) || self.channels.is_congested() {
            return;
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut line = format!("{}.{:06} [{db} {source}]", now.as_secs(), now.subsec_micros());
        for argument in call.without_secrets() {
            let Some(room) = MAX_SHOWN_BYTES.checked_sub(line.len()) else {
                line += " ...";
                break;
            };
            quote(&argument[..argument.len().min(room)], &mut line);
        }
        let monitors = self.monitors.all.read().expect("a panic ends the process").clone();
        self.channels.send(monitors, Body::Command(line), out);
    }
}

/// Adds an argument as `valkey-cli` would read it back, in printable ASCII alone.
fn quote(argument: &[u8], line: &mut String) {
    *line += " \"";
    for &byte in argument {
        match byte {
            b'\'' => line.push('\''),
            0x07 => *line += "\\a",
            0x08 => *line += "\\b",
            _ => _ = write!(line, "{}", byte.escape_ascii()),
        }
    }
    line.push('"');
}
