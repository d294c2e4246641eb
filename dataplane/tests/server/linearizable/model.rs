//! One Redis with a few keys, as the specification that a history is checked against.

use porcupine_rs::Model;

use crate::harness::Value;

pub const CLIENTS: usize = 5;
/// These fall on all shards of three.
pub const KEYS: [&str; 5] = ["a", "b", "c", "d", "e"];

/// An index into [`KEYS`].
pub type Key = usize;

#[derive(Clone, Debug)]
pub enum Command {
    Get(Key),
    MGet(Vec<Key>),
    Exists(Vec<Key>),
    Keys,
    Set(Key, i64),
    /// A SET that expires at the history's one deadline.
    SetExpiring(Key, i64),
    Incr(Key),
    Del(Vec<Key>),
    MSet(Vec<Key>, i64),
    MSetNx(Vec<Key>, i64),
    Rename(Key, Key),
    FlushDb,
    Watch(Vec<Key>),
    Exec(Vec<Command>),
}

impl Command {
    /// What to send. The reply to the last line is the command's.
    pub fn lines(&self, deadline_ms: u128) -> Vec<String> {
        let each = |keys: &[Key], suffix: &str| -> String {
            keys.iter().map(|&key| format!(" {}{suffix}", KEYS[key])).collect()
        };
        vec![match self {
            Self::Get(key) => format!("GET {}", KEYS[*key]),
            Self::MGet(keys) => format!("MGET{}", each(keys, "")),
            Self::Exists(keys) => format!("EXISTS{}", each(keys, "")),
            Self::Keys => "KEYS *".to_owned(),
            Self::Set(key, value) => format!("SET {} {value}", KEYS[*key]),
            Self::SetExpiring(key, value) => {
                format!("SET {} {value} PXAT {deadline_ms}", KEYS[*key])
            }
            Self::Incr(key) => format!("INCR {}", KEYS[*key]),
            Self::Del(keys) => format!("DEL{}", each(keys, "")),
            Self::MSet(keys, value) => format!("MSET{}", each(keys, &format!(" {value}"))),
            Self::MSetNx(keys, value) => format!("MSETNX{}", each(keys, &format!(" {value}"))),
            Self::Rename(from, to) => format!("RENAME {} {}", KEYS[*from], KEYS[*to]),
            Self::FlushDb => "FLUSHDB".to_owned(),
            Self::Watch(keys) => format!("WATCH{}", each(keys, "")),
            Self::Exec(commands) => {
                let body = commands.iter().flat_map(|command| command.lines(deadline_ms)).collect();
                return [vec!["MULTI".to_owned()], body, vec!["EXEC".to_owned()]].concat();
            }
        }]
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    /// The client's `sequence`th command, and the reply that it got.
    Call { client: usize, sequence: usize, command: Command, reply: Value },
    /// The deadline's millisecond begins, and the next such step ends it. In between, as in Redis,
    /// a key that has the deadline lives on, but one that is given it is deleted.
    Deadline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Entry {
    value: i64,
    expiring: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Connection {
    /// The checker orders calls only by time. This adds the order within a pipeline.
    next_sequence: usize,
    watching: [bool; KEYS.len()],
    must_abort: bool,
    may_abort: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Redis {
    entries: [Option<Entry>; KEYS.len()],
    connections: [Connection; CLIENTS],
    at_or_past_deadline: bool,
}

impl Redis {
    /// Returns the entry that was there.
    fn put(&mut self, key: Key, entry: Option<Entry>) -> Option<Entry> {
        let old = std::mem::replace(&mut self.entries[key], entry);
        for connection in &mut self.connections {
            connection.must_abort |= connection.watching[key] && (old.is_some() || entry.is_some());
        }
        old
    }

    fn set_all(&mut self, keys: &[Key], value: i64) {
        for &key in keys {
            self.put(key, Some(Entry { value, expiring: false }));
        }
    }

    fn get(&self, key: Key) -> Value {
        self.entries[key].map_or(Value::NullBulk, |entry| Value::bulk(entry.value.to_string()))
    }

    fn present(&self, keys: &[Key]) -> i64 {
        keys.iter().filter(|&&key| self.entries[key].is_some()).count() as i64
    }

    /// Runs the command, and tells whether it could have got `reply`.
    fn explains(&mut self, client: usize, command: &Command, reply: &Value) -> bool {
        let expected = match command {
            Command::Get(key) => self.get(*key),
            Command::MGet(keys) => Value::Array(keys.iter().map(|&key| self.get(key)).collect()),
            Command::Exists(keys) => Value::Integer(self.present(keys)),
            Command::Keys => {
                let mut listed = reply.items().to_vec();
                listed.sort();
                let present = KEYS.iter().zip(self.entries).filter(|(_, entry)| entry.is_some());
                return present.map(|(name, _)| Value::bulk(name)).eq(listed);
            }
            Command::Set(key, value) => {
                self.set_all(&[*key], *value);
                Value::ok()
            }
            Command::SetExpiring(key, value) => {
                // Whether a key that is born expired counts as a change differs between versions.
                for connection in &mut self.connections {
                    connection.may_abort |= connection.watching[*key];
                }
                let entry = Entry { value: *value, expiring: true };
                self.put(*key, (!self.at_or_past_deadline).then_some(entry));
                Value::ok()
            }
            Command::Incr(key) => {
                let old = self.entries[*key].unwrap_or(Entry { value: 0, expiring: false });
                self.put(*key, Some(Entry { value: old.value + 1, ..old }));
                Value::Integer(old.value + 1)
            }
            Command::Del(keys) => {
                Value::Integer(keys.iter().filter_map(|&key| self.put(key, None)).count() as i64)
            }
            Command::MSet(keys, value) => {
                self.set_all(keys, *value);
                Value::ok()
            }
            Command::MSetNx(keys, _) if self.present(keys) > 0 => Value::Integer(0),
            Command::MSetNx(keys, value) => {
                self.set_all(keys, *value);
                Value::Integer(1)
            }
            Command::Rename(from, to) => match self.put(*from, None) {
                None => Value::Error("ERR no such key".to_owned()),
                moved => {
                    self.put(*to, moved);
                    Value::ok()
                }
            },
            Command::FlushDb => {
                self.remove_where(|_| true);
                Value::ok()
            }
            Command::Watch(keys) => {
                keys.iter().for_each(|&key| self.connections[client].watching[key] = true);
                Value::ok()
            }
            Command::Exec(commands) => return self.explains_exec(client, commands, reply),
        };
        expected == *reply
    }

    fn explains_exec(&mut self, client: usize, commands: &[Command], reply: &Value) -> bool {
        let watch = std::mem::take(&mut self.connections[client]);
        self.connections[client].next_sequence = watch.next_sequence;
        if *reply == Value::NullArray {
            return watch.must_abort || watch.may_abort;
        }
        !watch.must_abort
            && commands.len() == reply.items().len()
            && commands.iter().zip(reply.items()).all(|(c, reply)| self.explains(client, c, reply))
    }

    fn remove_where(&mut self, doomed: impl Fn(Entry) -> bool) {
        for key in 0..KEYS.len() {
            if self.entries[key].is_some_and(&doomed) {
                self.put(key, None);
            }
        }
    }
}

impl Model for Redis {
    type State = Self;
    type Op = Step;
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(state: &Self, step: &Step) -> (bool, Self) {
        let mut next = state.clone();
        let possible = match step {
            Step::Deadline => {
                next.remove_where(|entry| entry.expiring && state.at_or_past_deadline);
                next.at_or_past_deadline = true;
                true
            }
            Step::Call { client, sequence, command, reply } => {
                next.connections[*client].next_sequence += 1;
                *sequence == state.connections[*client].next_sequence
                    && next.explains(*client, command, reply)
            }
        };
        (possible, next)
    }
}
