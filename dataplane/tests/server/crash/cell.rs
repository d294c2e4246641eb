//! A few keys that one client writes, always together, and what they may hold after a crash.

use std::time::{Duration, SystemTime};

use fastrand::Rng;

use crate::harness::Value;

/// The time to live of a key that is meant to expire during the test.
pub const BRIEF_TTL: Duration = Duration::from_millis(5);

/// What one key holds. Each write has a version of its own, from which its value follows.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Content {
    Absent,
    Lasting(u64),
    /// With a deadline, in Unix milliseconds, that lies beyond the test.
    Dated(u64, u64),
    /// Expires [`BRIEF_TTL`] after it was written.
    Brief(u64),
}

pub struct Cell {
    db: usize,
    keys: Vec<String>,
    /// The contents after each write sent since the last start, oldest first.
    states: Vec<Vec<Content>>,
    /// The newest state that was acknowledged or seen. None before it may ever show again.
    floor: usize,
    version: u64,
}

impl Cell {
    /// A cell outside database 0 must have its database to itself, as it flushes it.
    pub fn new(db: usize, keys: Vec<String>) -> Self {
        Self { db, states: vec![vec![Content::Absent; keys.len()]], keys, floor: 0, version: 0 }
    }

    pub fn floor(&self) -> usize {
        self.floor
    }

    pub fn raise_floor(&mut self, state: usize) {
        self.floor = self.floor.max(state);
    }

    /// Picks a write. Returns its commands, and the state that their last reply acknowledges.
    pub fn write(&mut self, rng: &mut Rng) -> (Vec<String>, usize) {
        self.version += 1;
        let (version, value) = (self.version, self.value(self.version));
        let all = |content| vec![content; self.keys.len()];
        let each = |form: &dyn Fn(&str) -> String| -> Vec<String> {
            self.keys.iter().map(|key| form(key)).collect()
        };
        let atomically = |lines: Vec<String>| match lines.len() {
            1 => lines,
            _ => [vec!["MULTI".to_owned()], lines, vec!["EXEC".to_owned()]].concat(),
        };
        let sets = |options: &str| atomically(each(&|key| format!("SET {key} {value}{options}")));

        let (lines, state) = match (rng.u8(..10), &self.states[self.states.len() - 1][..]) {
            (0 | 1, _) if self.db != 0 => (vec!["FLUSHDB".to_owned()], all(Content::Absent)),
            (0 | 1, _) => (vec![format!("DEL {}", self.keys.join(" "))], all(Content::Absent)),
            (2 | 3, [_]) => {
                (sets(&format!(" PX {}", BRIEF_TTL.as_millis())), all(Content::Brief(version)))
            }
            (2 | 3, &[moved, _]) if moved != Content::Absent => {
                (vec![format!("RENAME {}", self.keys.join(" "))], vec![Content::Absent, moved])
            }
            (4, _) => {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
                let deadline = now + 86_400_000;
                (sets(&format!(" PXAT {deadline}")), all(Content::Dated(version, deadline)))
            }
            (5, [_, _, ..]) => {
                let watch = vec![format!("WATCH {}", self.keys[0])];
                ([watch, sets("")].concat(), all(Content::Lasting(version)))
            }
            (6, _) => (sets(""), all(Content::Lasting(version))),
            _ => {
                let pairs = each(&|key| format!("{key} {value}")).join(" ");
                (vec![format!("MSET {pairs}")], all(Content::Lasting(version)))
            }
        };
        self.states.push(state);
        (self.in_db(lines), self.states.len() - 1)
    }

    /// The commands of a read. [`saw`](Self::saw) takes their replies.
    pub fn read(&self) -> Vec<String> {
        self.in_db(vec![format!("MGET {}", self.keys.join(" "))])
    }

    /// Checks a read that was sent when the floor was `floor`, and holds the server to it.
    pub fn saw(&mut self, floor: usize, replies: &[Value]) {
        let values = self.without_selects(replies)[0].items();
        let state = self.oldest_match(floor, values, |index, content| match content {
            Content::Brief(_) if values[index].is_null() => true,
            _ => self.shows(content, &values[index]),
        });
        self.raise_floor(state);
    }

    /// The commands that [`recovered`](Self::recovered) takes the replies of.
    pub fn read_with_deadlines(&self) -> Vec<String> {
        let lines = |key| [format!("GET {key}"), format!("PEXPIRETIME {key}")];
        self.in_db(self.keys.iter().flat_map(lines).collect())
    }

    /// Checks what a restart left, once every brief key is due. It becomes the only valid state.
    pub fn recovered(&mut self, replies: &[Value]) {
        let replies = self.without_selects(replies);
        let expired = |content| match content {
            Content::Brief(_) => Content::Absent,
            _ => content,
        };
        let state = self.oldest_match(self.floor, replies, |index, content| {
            let deadline = match expired(content) {
                Content::Dated(_, deadline) => deadline.cast_signed(),
                Content::Lasting(_) => -1,
                _ => -2,
            };
            self.shows(expired(content), &replies[2 * index])
                && replies[2 * index + 1] == Value::Integer(deadline)
        });
        self.states = vec![self.states[state].iter().copied().map(expired).collect()];
        self.floor = 0;
    }

    /// How many keys database 0 holds for this cell, right after [`recovered`](Self::recovered).
    pub fn keys_in_db_zero(&self) -> usize {
        self.states[0].iter().filter(|&&content| self.db == 0 && content != Content::Absent).count()
    }

    fn oldest_match(
        &self,
        floor: usize,
        replies: &[Value],
        fits: impl Fn(usize, Content) -> bool,
    ) -> usize {
        let whole = |state: &Vec<Content>| state.iter().enumerate().all(|(i, &c)| fits(i, c));
        let found = self.states[floor..].iter().position(whole).unwrap_or_else(|| {
            let shown: Vec<_> =
                replies.iter().map(|r| format!("{:.40}", format!("{r:?}"))).collect();
            panic!(
                "{:?} in db {} hold {shown:#?}, which is lost, stale or torn; allowed: {:?}",
                self.keys,
                self.db,
                &self.states[floor..]
            )
        });
        floor + found
    }

    fn shows(&self, content: Content, reply: &Value) -> bool {
        match content {
            Content::Absent => reply.is_null(),
            Content::Lasting(version) | Content::Dated(version, _) | Content::Brief(version) => {
                *reply == Value::bulk(self.value(version))
            }
        }
    }

    /// Mostly small; a few span many blocks of the log.
    fn value(&self, version: u64) -> String {
        let stamp = format!("{version}@{}.", self.keys[0]);
        let seed = stamp.bytes().fold(0, |seed: u64, byte| seed.rotate_left(7) ^ u64::from(byte));
        let mut rng = Rng::with_seed(seed);
        let most = if rng.u8(..) == 0 { 4000 } else { 30 };
        stamp.repeat(rng.usize(1..most))
    }

    fn in_db(&self, lines: Vec<String>) -> Vec<String> {
        match self.db {
            0 => lines,
            db => [vec![format!("SELECT {db}")], lines, vec!["SELECT 0".to_owned()]].concat(),
        }
    }

    fn without_selects<'a>(&self, replies: &'a [Value]) -> &'a [Value] {
        if self.db == 0 { replies } else { &replies[1..replies.len() - 1] }
    }
}
