//! Checks what clients see, as they see it.
//!
//! Each key is a list to which every write appends, and every reply shows the whole list. Such a
//! history needs no search. It is linearizable just if all lists that are shown are prefixes of one,
//! that one has no call twice and none that was denied, and each reply shows at least what any had
//! shown before its call began. A write of unknown outcome may be in the list or not.

use super::network::Micros;

pub type Key = u8;
pub type CallId = usize;

/// Names one list. Each time a node runs a write, that makes a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version(pub u32);

#[derive(Clone, Copy, Default)]
struct List {
    before: Version,
    last: CallId,
    len: usize,
}

#[derive(Default)]
struct Call {
    key: Key,
    /// How long the list was known to be when the call began, or as much earlier as it allows.
    least: usize,
    /// For a single-flight load, what the key held when the lease was granted.
    basis: Option<Version>,
    is_listed: bool,
    is_denied: bool,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("key {0} showed {1:?}, which lacks a write that was shown or acknowledged")]
    Lost(Key, Version),
    #[error("key {0} showed {1:?}, which is older than the reader allows")]
    Stale(Key, Version),
    #[error("call {0} has run twice")]
    Repeated(CallId),
    #[error("call {0} was said not to have run, and has")]
    Denied(CallId),
    #[error("call {0} has stored a loaded value over a later write")]
    LateLoad(CallId),
    #[error("two in-sync copies of bucket {0} differ, although nothing is being written")]
    Diverged(u16),
    #[error("{0}")]
    Invariant(String),
}

pub struct History {
    lists: Vec<List>,
    calls: Vec<Call>,
    /// By key, each prefix of the longest list that was shown, and when that much was first known.
    shown: Vec<Vec<(Version, Micros)>>,
    pub violation: Option<Violation>,
}

impl History {
    pub fn new(keys: usize) -> Self {
        let shown = vec![vec![(Version::default(), 0)]; keys];
        Self { lists: vec![List::default()], calls: Vec::new(), shown, violation: None }
    }

    pub fn report(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
    }

    /// Begins a call that has to see all that was known at `as_of`, and all of `own`.
    pub fn begin(&mut self, key: Key, as_of: Micros, own: Version) -> CallId {
        let known = self.shown[usize::from(key)][1..].partition_point(|it| it.1 <= as_of);
        self.calls.push(Call { key, least: known.max(self.list(own).len), ..Call::default() });
        self.calls.len() - 1
    }

    /// Says that a write may run only on `basis`.
    pub fn require(&mut self, call: CallId, basis: Version) {
        self.calls[call].basis = Some(basis);
    }

    fn list(&self, version: Version) -> List {
        self.lists[version.0 as usize]
    }

    /// What a node has after it has run `call` on `before`.
    pub fn append(&mut self, before: Version, call: CallId) -> Version {
        self.lists.push(List { before, last: call, len: self.list(before).len + 1 });
        Version(self.lists.len() as u32 - 1)
    }

    /// Ends a call with its reply.
    pub fn answer(&mut self, call: CallId, version: Version, now: Micros) {
        let Call { key, least, .. } = self.calls[call];
        self.show(key, version, now);
        if self.list(version).len < least {
            self.report(Violation::Stale(key, version));
        }
    }

    /// Ends a write that has certainly not run.
    pub fn deny(&mut self, call: CallId) {
        self.calls[call].is_denied = true;
        if self.calls[call].is_listed {
            self.report(Violation::Denied(call));
        }
    }

    fn show(&mut self, key: Key, version: Version, now: Micros) {
        let List { before, last, len } = self.list(version);
        if let Some(&(shown, _)) = self.shown[usize::from(key)].get(len) {
            if shown != version {
                self.report(Violation::Lost(key, version));
            }
            return;
        }
        self.show(key, before, now);
        self.shown[usize::from(key)].push((version, now));
        let call = &mut self.calls[last];
        if std::mem::replace(&mut call.is_listed, true) {
            self.report(Violation::Repeated(last));
        } else if call.is_denied {
            self.report(Violation::Denied(last));
        } else if call.basis.is_some_and(|basis| basis != before) {
            self.report(Violation::LateLoad(last));
        }
    }

    /// Whether a copy with this version has all that clients have seen of the key.
    pub fn is_covered(&self, key: Key, mut version: Version) -> bool {
        let shown = &self.shown[usize::from(key)];
        while self.list(version).len >= shown.len() {
            version = self.list(version).before;
        }
        version == shown[shown.len() - 1].0
    }
}

#[test]
fn the_checker_rejects_each_broken_promise_and_allows_an_unknown_outcome() {
    const EMPTY: Version = Version(0);
    // One write is acknowledged at time 10, and then another call begins.
    let after_a_write = |as_of, then: fn(&mut History, CallId, Version) -> Version| {
        let mut history = History::new(1);
        let write = history.begin(0, 0, EMPTY);
        let first = history.append(EMPTY, write);
        history.answer(write, first, 10);
        let call = history.begin(0, as_of, EMPTY);
        let shown = then(&mut history, call, first);
        let read = history.begin(0, as_of, EMPTY);
        history.answer(read, shown, 30);
        history.violation
    };
    assert_eq!(after_a_write(20, |_, _, first| first), None);
    assert_eq!(after_a_write(20, |it, call, first| it.append(first, call)), None);
    assert_eq!(after_a_write(9, |_, _, _| EMPTY), None);
    assert_eq!(after_a_write(10, |_, _, _| EMPTY), Some(Violation::Stale(0, EMPTY)));
    let lost = after_a_write(20, |it, call, _| it.append(EMPTY, call));
    assert_eq!(lost, Some(Violation::Lost(0, Version(2))));
    let repeated = after_a_write(20, |it, _, first| it.append(first, 0));
    assert_eq!(repeated, Some(Violation::Repeated(0)));
    let denied = after_a_write(20, |it, call, first| {
        it.deny(call);
        it.append(first, call)
    });
    assert_eq!(denied, Some(Violation::Denied(1)));
    let late = after_a_write(20, |it, call, first| {
        it.require(call, EMPTY);
        it.append(first, call)
    });
    assert_eq!(late, Some(Violation::LateLoad(1)));
}
