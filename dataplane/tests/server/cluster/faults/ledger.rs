//! A history of appends to one key and of reads, some appends of unknown outcome.
//!
//! The key's last value gives the order of all writes, so the check needs no search.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The length of what each write appends.
const ENTRY: usize = 6;

/// How a write has ended.
pub enum Fate {
    /// With the length that it left.
    Done(usize),
    NotRun,
    Unknown,
}

#[derive(Default)]
pub struct Ledger {
    pub key: String,
    entries: AtomicUsize,
    /// The greatest length that any reply has shown.
    known: AtomicUsize,
    /// Each with what was known when it began.
    writes: Mutex<Vec<(String, usize, Fate)>>,
    /// Every value that was read is a prefix of this.
    longest: Mutex<Vec<u8>>,
}

impl Ledger {
    pub fn new(key: String) -> Self {
        Self { key, ..Self::default() }
    }

    /// How many writes have begun, and how many of those had before the last that is acknowledged.
    pub fn progress(&self) -> (usize, usize) {
        let writes = self.writes.lock().unwrap();
        let done = writes.iter().filter(|it| matches!(it.2, Fate::Done(_)));
        (self.entries.load(SeqCst), done.map(|it| it.0.parse().unwrap()).max().unwrap_or(0))
    }

    pub fn append(&self, send: impl FnOnce(&str) -> Fate) {
        let entry = format!("{:0ENTRY$}", self.entries.fetch_add(1, SeqCst));
        let known = self.known.load(SeqCst);
        let fate = send(&entry);
        if let Fate::Done(length) = fate {
            self.known.fetch_max(length, SeqCst);
        }
        self.writes.lock().unwrap().push((entry, known, fate));
    }

    /// `get` gives nothing if the read has failed.
    pub fn read(&self, get: impl FnOnce() -> Option<Vec<u8>>) {
        let (known, key) = (self.known.load(SeqCst), &self.key);
        let Some(value) = get() else { return };
        assert!(value.len() >= known, "{key} had {} bytes after it had {known}", value.len());
        self.known.fetch_max(value.len(), SeqCst);
        let mut longest = self.longest.lock().unwrap();
        assert!(longest.starts_with(&value) || value.starts_with(&longest), "{key} has forked");
        if value.len() > longest.len() {
            *longest = value;
        }
    }

    /// Checks the writes against a value that was read after all of them.
    pub fn close(&self, last: Vec<u8>) {
        self.read(|| Some(last.clone()));
        let ends: HashMap<_, _> = last.chunks(ENTRY).zip((ENTRY..).step_by(ENTRY)).collect();
        assert_eq!(ends.len() * ENTRY, last.len(), "a write to {} has run twice", self.key);
        for (entry, known, fate) in self.writes.lock().unwrap().iter() {
            let end = ends.get(entry.as_bytes()).copied();
            assert!(end.is_none_or(|end| end > *known), "{entry} comes before an earlier write");
            match *fate {
                Fate::Done(length) => assert_eq!(end, Some(length), "acknowledged {entry}"),
                Fate::NotRun => assert_eq!(end, None, "{entry} was said not to have run"),
                Fate::Unknown => {}
            }
        }
    }
}
