//! Writes to the server that is being filled, and keeps count.

use std::fmt::Display;
use std::rc::Rc;

use heatsink_engine::{Db, Millis};

use super::Existing;
use super::nodes::{Nodes, Sent};
use crate::cli::link::{Link, LinkError, Value};
use crate::cli::progress::Progress;
use crate::cli::{Failure, say};
use crate::top::printable;

/// Replies are read once this many keys are on their way, or this many bytes.
const KEYS_IN_FLIGHT: usize = 1024;
const BYTES_IN_FLIGHT: usize = 8 << 20;
/// How much of a key is shown.
const SHOWN_BYTES: usize = 200;

pub const TOO_LARGE: &str = "its DUMP payload is past the limit of 512 MB";

/// When a key expires.
#[derive(Clone, Copy)]
pub enum Lifetime {
    Endless,
    Until(Millis),
    Millis(u64),
}

pub struct Target {
    nodes: Nodes,
    existing: Existing,
    /// The keys whose `RESTORE` has yet to be answered.
    in_flight: Vec<Sent>,
    bytes_in_flight: usize,
    /// The bar that lines are printed above.
    pub progress: Rc<Progress>,
    keys: u64,
    libraries: u64,
    kept: u64,
    left_out: u64,
}

/// The code of each function library. A server that has no functions has none.
pub fn libraries(link: &mut Link) -> Result<Result<Vec<Vec<u8>>, String>, LinkError> {
    let code = |library: Value| {
        let Value::List(fields) = library else { return None };
        let mut fields = fields.into_iter();
        fields.position(|field| field == Value::Text(b"library_code".into()))?;
        if let Value::Text(code) = fields.next()? { Some(code) } else { None }
    };
    Ok(match link.call(&[b"FUNCTION", b"LIST", b"WITHCODE"])? {
        Value::List(all) => all
            .into_iter()
            .map(code)
            .collect::<Option<_>>()
            .ok_or_else(|| "the reply to FUNCTION LIST makes no sense".to_owned()),
        Value::Error(message) if message.starts_with("ERR unknown command") => Ok(Vec::new()),
        Value::Error(message) => Err(message),
        other => return Err(link.unexpected("FUNCTION LIST", &other)),
    })
}

fn shown(name: &[u8]) -> String {
    let more = if name.len() > SHOWN_BYTES { "..." } else { "" };
    format!("\"{}\"{more}", printable(&name[..name.len().min(SHOWN_BYTES)]))
}

impl Target {
    pub fn new(nodes: Nodes, existing: Existing) -> Self {
        Self {
            nodes,
            existing,
            in_flight: Vec::new(),
            bytes_in_flight: 0,
            progress: Rc::new(Progress::new()),
            keys: 0,
            libraries: 0,
            kept: 0,
            left_out: 0,
        }
    }

    pub fn has_run_id(&mut self, id: &str) -> Result<bool, LinkError> {
        let has = |any, link: &mut Link| Ok(any || link.info("server")?.get("run_id") == Some(id));
        self.nodes.links().try_fold(false, has)
    }

    /// Unless told what to do with them, refuses keys in the databases that will be written.
    pub fn check_empty(&mut self, is_written: impl Fn(u32) -> bool) -> Result<(), LinkError> {
        for link in self.nodes.links().filter(|_| self.existing == Existing::Refuse) {
            if let Some((db, _)) = link.info("keyspace")?.databases().find(|it| is_written(it.0)) {
                return Err(link.error(format_args!(
                    "database {db} holds keys; say which value wins, with --existing keep or replace"
                )));
            }
        }
        Ok(())
    }

    pub fn select(&mut self, db: Db) -> Result<(), LinkError> {
        if db != self.nodes.db() {
            self.settle()?;
            self.nodes.select(db)?;
        }
        Ok(())
    }

    /// Sends a key of the selected database, as a payload of `DUMP`.
    pub fn put(&mut self, key: &[u8], life: Lifetime, payload: &[u8]) -> Result<(), LinkError> {
        // To RESTORE, 0 is no expiry.
        let ttl = match life {
            Lifetime::Endless => 0,
            Lifetime::Until(millis) | Lifetime::Millis(millis) => millis.max(1),
        };
        let ttl = ttl.to_string();
        let mut command: Vec<&[u8]> = vec![b"RESTORE", key, ttl.as_bytes(), payload];
        command.extend(matches!(life, Lifetime::Until(_)).then_some(&b"ABSTTL"[..]));
        command.extend((self.existing == Existing::Replace).then_some(&b"REPLACE"[..]));
        self.in_flight.push(self.nodes.send(&command)?);
        self.bytes_in_flight += key.len() + payload.len();
        if self.in_flight.len() >= KEYS_IN_FLIGHT || self.bytes_in_flight >= BYTES_IN_FLIGHT {
            self.settle()?;
        }
        Ok(())
    }

    /// Reads the replies to all that was sent.
    fn settle(&mut self) -> Result<(), LinkError> {
        let (mut fatal, mut refused) = (None, Vec::new());
        self.bytes_in_flight = 0;
        let sent = std::mem::take(&mut self.in_flight);
        let received = self.nodes.receive(sent, |sent, reply, link| match reply {
            Value::Text(_) => self.keys += 1,
            Value::Error(message) if message.starts_with("BUSYKEY") => self.kept += 1,
            Value::Error(ref message) if let Some(cause) = message.strip_prefix("ERR ") => {
                refused.push((sent.key().to_vec(), explain(cause).to_owned()));
            }
            // Such as a lack of memory, disk or permission, which the next key would meet too.
            other => _ = fatal.get_or_insert_with(|| link.unexpected("RESTORE", &other)),
        });
        refused.into_iter().for_each(|(key, cause)| self.leave_out_key(&key, cause));
        fatal.map_or(received, Err)
    }

    /// In a cluster each node has libraries of its own.
    pub fn load_library(&mut self, code: &[u8]) -> Result<(), LinkError> {
        self.settle()?;
        let (mut is_loaded, mut refusal) = (false, None);
        for link in self.nodes.links() {
            let reply = match self.existing {
                Existing::Replace => link.call(&[b"FUNCTION", b"LOAD", b"REPLACE", code])?,
                Existing::Refuse | Existing::Keep => link.call(&[b"FUNCTION", b"LOAD", code])?,
            };
            let Value::Error(message) = reply else {
                is_loaded = true;
                continue;
            };
            let is_kept = message.starts_with("ERR Library")
                && message.ends_with("already exists")
                && (self.existing == Existing::Keep
                    || libraries(link)?.is_ok_and(|all| all.iter().any(|it| it == code)));
            refusal = refusal.or((!is_kept).then_some(message));
        }
        if let Some(message) = refusal {
            let first_line = code.split(|&byte| byte == b'\n').next().unwrap_or_default();
            self.leave_out(1, format_args!("library {}", shown(first_line)), message);
        } else if is_loaded {
            self.libraries += 1;
        } else {
            self.kept += 1;
        }
        Ok(())
    }

    /// Sets a hot mark in the selected database, given the arguments of `HOT.MARK`.
    pub fn mark(&mut self, arguments: &[&[u8]]) -> Result<(), LinkError> {
        self.settle()?;
        let command = [&[&b"HOT.MARK"[..]], arguments].concat();
        if let Value::Error(message) = self.nodes.first().call(&command)? {
            self.leave_out(1, format_args!("mark {}", shown(&arguments.join(&b' '))), message);
        }
        Ok(())
    }

    /// Names a key that was to go into the selected database.
    pub fn leave_out_key(&mut self, key: &[u8], cause: impl Display) {
        let db = self.nodes.db();
        self.leave_out(1, format_args!("key {} for database {db}", shown(key)), cause);
    }

    pub fn leave_out(&mut self, count: u64, what: impl Display, cause: impl Display) {
        self.left_out += count;
        self.progress.suspend(|| say(format_args!("left out {what}: {cause}")));
    }

    /// Prints the final count, unless a failure has come before anything was done.
    pub fn conclude(mut self, copied: Result<(), Failure>) -> Result<(), Failure> {
        let settled = self.settle();
        drop(self.progress);
        let Self { keys, libraries, kept, left_out, .. } = self;
        if copied.is_ok() || keys + libraries + kept + left_out > 0 {
            say(format_args!(
                "imported {keys} keys and {libraries} libraries; \
                 kept {kept} that the target had; left out {left_out}"
            ));
        }
        copied?;
        settled?;
        match (self.nodes.evicted()?, left_out) {
            (0, 0) => Ok(()),
            (0, _) => Err("the import is incomplete; what was left out is named above".into()),
            (evicted, _) => {
                Err(format!("the target evicted {evicted} keys meanwhile; raise its maxmemory")
                    .into())
            }
        }
    }
}

/// `RESTORE` keeps to Redis's words, which would not help here.
fn explain(cause: &str) -> &str {
    match cause {
        "DUMP payload version or checksum are wrong" => {
            "the source writes a newer DUMP format than this Heatsink reads"
        }
        "Bad data format" => "Heatsink lacks the encoding of its value",
        other => other,
    }
}
