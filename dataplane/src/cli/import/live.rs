//! Reads a running Redis or Valkey, with no command that writes.

use heatsink_engine::storage::Meter;
use heatsink_engine::{DATABASES, Db};

use super::Options;
use super::target::{Lifetime, TOO_LARGE, Target, libraries};
use super::url::Url;
use crate::cli::Failure;
use crate::cli::link::{Link, LinkError, Place, Value};
use crate::top::printable;

const TYPES: [&[u8]; 6] = [b"string", b"list", b"set", b"zset", b"hash", b"stream"];
const SCAN_COUNT: &[u8] = b"512";

/// The source buffers the payloads that are asked for together, so they are limited to about this.
const BATCH_BYTES: u64 = 8 << 20;
/// What a key is taken to weigh if the source will not say.
const ASSUMED_BYTES: u64 = 256 << 10;
/// A key that takes more memory than this is not dumped, which would stall the source for long.
const MAX_KEY_MEMORY: u64 = 4 << 30;

pub fn copy(url: &Url, options: &Options, target: &mut Target) -> Result<(), Failure> {
    let mut source = Source::open(url, options)?;
    source.check(options, target)?;
    let mut databases = source.databases()?;
    databases.retain(|&(db, _)| url.db.is_none_or(|only| only == db));
    if let Some(db) = url.db {
        // A database that does not exist must not pass for an empty one.
        source.select(db)?;
    }
    let destination = |db: u32| options.into_db.map_or(db, u32::from);
    target.check_empty(|written| databases.iter().any(|&(db, _)| destination(db) == written))?;

    target.progress.begin("importing", databases.iter().map(|(_, keys)| keys).sum());
    match libraries(&mut source.link)? {
        Ok(all) => all.iter().try_for_each(|code| target.load_library(code))?,
        Err(cause) => target.leave_out(1, "any function libraries", cause),
    }
    for (db, keys) in databases {
        let Some(into) = Db::try_from(destination(db)).ok().filter(|&db| db < DATABASES) else {
            let cause = "Heatsink has databases 0 to 15; name it in the URL, and add --into-db";
            target.leave_out(keys, format_args!("database {db}, with {keys} keys"), cause);
            target.progress.advance(keys);
            continue;
        };
        source.select(db)?;
        target.select(into)?;
        let mut cursor = Some(b"0".to_vec());
        while let Some(from) = cursor {
            let keys;
            (cursor, keys) = source.scan(&from)?;
            target.progress.advance(keys.len() as u64);
            source.copy_keys(keys, target)?;
        }
    }
    Ok(())
}

type Cursor = Vec<u8>;

struct Source {
    link: Link,
    db: u32,
    /// Whether it gives deadlines, as Redis does from 7.0 on, or only the time left.
    has_deadlines: bool,
}

impl Source {
    fn open(url: &Url, options: &Options) -> Result<Self, LinkError> {
        let mut link =
            Link::open(Place::Tcp(&url.host, url.port), url.is_tls.then(|| options.source_tls()))?;
        if !url.login.is_empty() {
            link.log_in(&url.login.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        }
        // Keeps the copy out of the source's eviction order. Older servers lack it.
        link.call(&[b"CLIENT", b"NO-TOUCH", b"ON"])?;
        let has_deadlines = matches!(link.call(&[b"PEXPIRETIME", b""])?, Value::Int(_));
        Ok(Self { link, db: 0, has_deadlines })
    }

    fn check(&mut self, options: &Options, target: &mut Target) -> Result<(), LinkError> {
        let info = self.link.info("server")?;
        if info.get("run_id").map_or(Ok(false), |id| target.has_run_id(id))? {
            return Err(self.link.error("it is the target too; check --from, --host and --port"));
        }
        match info.get("server_mode").or(info.get("redis_mode")) {
            Some("sentinel") => Err(self.link.error("it is a Sentinel; name the primary")),
            Some("cluster") if !options.one_node => Err(self.link.error(
                "it is one node of a cluster, with a part of the keys; \
                 import each primary in turn, with --one-node --existing keep",
            )),
            // Lets a replica answer.
            Some("cluster") => self.link.call(&[b"READONLY"]).map(drop),
            _ => Ok(()),
        }
    }

    /// The number of each database that holds keys, and how many.
    fn databases(&mut self) -> Result<Vec<(u32, u64)>, LinkError> {
        if self.link.info("heatsink")?.get("heatsink_version").is_none() {
            return Ok(self.link.info("keyspace")?.databases().collect());
        }
        // Heatsink's `INFO` never waits, so it may estimate, and names none while the disk is full.
        let mut databases = Vec::new();
        for db in 0..DATABASES.into() {
            self.select(db)?;
            match self.link.call(&[b"DBSIZE"])? {
                Value::Int(0) => {}
                Value::Int(keys @ 1..) => databases.push((db, keys as u64)),
                other => return Err(self.link.unexpected("DBSIZE", &other)),
            }
        }
        Ok(databases)
    }

    fn select(&mut self, db: u32) -> Result<(), LinkError> {
        if std::mem::replace(&mut self.db, db) != db {
            self.link.text(&["SELECT", &db.to_string()])?;
        }
        Ok(())
    }

    /// The next cursor, unless this is the end, and some keys.
    fn scan(&mut self, cursor: &[u8]) -> Result<(Option<Cursor>, Vec<Vec<u8>>), LinkError> {
        let mut reply = self.link.call(&[b"SCAN", cursor, b"COUNT", SCAN_COUNT])?;
        let take = |it: &mut Value| match it {
            Value::Text(text) => Some(std::mem::take(text)),
            _ => None,
        };
        if let Value::List(parts) = &mut reply
            && let [Value::Text(next), Value::List(keys)] = &mut parts[..]
            && let Some(keys) = keys.iter_mut().map(take).collect()
        {
            return Ok(((next != b"0").then(|| next.clone()), keys));
        }
        Err(self.link.unexpected("SCAN", &reply))
    }

    fn copy_keys(&mut self, keys: Vec<Vec<u8>>, target: &mut Target) -> Result<(), LinkError> {
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        for (key, bytes) in self.weigh(keys, target)? {
            if batch_bytes + bytes > BATCH_BYTES {
                self.dump(&std::mem::take(&mut batch), target)?;
                batch_bytes = 0;
            }
            batch.push(key);
            batch_bytes += bytes;
        }
        self.dump(&batch, target)
    }

    /// The keys that are worth dumping, each with about its size.
    fn weigh(
        &mut self,
        keys: Vec<Vec<u8>>,
        target: &mut Target,
    ) -> Result<Vec<(Vec<u8>, u64)>, LinkError> {
        for key in &keys {
            self.link.send(&[b"TYPE", key])?;
            self.link.send(&[b"MEMORY", b"USAGE", key])?;
        }
        let mut weighed = Vec::new();
        for key in keys {
            match (self.link.receive()?, self.link.receive()?) {
                (Value::Text(kind), _) if kind == b"none" => {}
                (Value::Text(kind), _) if !TYPES.contains(&&kind[..]) => {
                    let kind = printable(&kind);
                    target.leave_out_key(&key, format_args!("Heatsink lacks the type {kind}"));
                }
                (Value::Text(_), Value::Int(bytes @ 0..)) => match bytes as u64 {
                    bytes @ ..=MAX_KEY_MEMORY => weighed.push((key, bytes)),
                    _ => target.leave_out_key(&key, "it takes more than the limit of 4 GB"),
                },
                (Value::Text(_), _) => weighed.push((key, ASSUMED_BYTES)),
                (other, _) => self.withheld(&key, "TYPE", &other, target)?,
            }
        }
        Ok(weighed)
    }

    fn dump(&mut self, keys: &[Vec<u8>], target: &mut Target) -> Result<(), LinkError> {
        let expiry = if self.has_deadlines { "PEXPIRETIME" } else { "PTTL" };
        for key in keys {
            self.link.send(&[b"DUMP", key])?;
            self.link.send(&[expiry.as_bytes(), key])?;
        }
        for key in keys {
            match (self.link.receive()?, self.link.receive()?) {
                // It has been deleted, or has expired.
                (Value::Nil, _) | (_, Value::Int(-2)) => {}
                (Value::Text(payload), Value::Int(millis @ -1..)) => {
                    let lifetime = match u64::try_from(millis) {
                        Err(_) => Lifetime::Endless,
                        Ok(millis) if self.has_deadlines => Lifetime::Until(millis),
                        Ok(millis) => Lifetime::Millis(millis),
                    };
                    target.put(key, lifetime, &payload)?;
                }
                (Value::TooLong, _) => target.leave_out_key(key, TOO_LARGE),
                (Value::Text(_), other) => self.withheld(key, expiry, &other, target)?,
                (other, _) => self.withheld(key, "DUMP", &other, target)?,
            }
        }
        Ok(())
    }

    /// An error that concerns one key leaves that key out. Any other ends the import.
    fn withheld(
        &self,
        key: &[u8],
        command: &str,
        reply: &Value,
        target: &mut Target,
    ) -> Result<(), LinkError> {
        let concerns_key = |message: &str| match message.split_once(' ') {
            Some(("MOVED" | "ASK", _)) => true,
            Some(("NOPERM", words)) => !words.contains("permissions to run"),
            Some(("ERR", words)) => !words.starts_with("unknown command"),
            _ => false,
        };
        match reply {
            Value::Error(message) if concerns_key(message) => {
                target.leave_out_key(key, format_args!("the source says {message}"));
                Ok(())
            }
            other => Err(self.link.unexpected(command, other)),
        }
    }
}
