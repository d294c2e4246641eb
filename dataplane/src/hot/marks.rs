//! Keys, prefixes and databases that users declare hot in advance.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashSet;

use super::stats::{KeyName, MAX_NAME_BYTES};

/// The most marks that a node holds.
pub const MAX_MARKS: usize = 1024;

/// Sets marks apart from other rows of the system database.
const ROW_PREFIX: &[u8] = b"mark:";

/// Which keys of a database a mark covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// All of them.
    Namespace,
    /// Those that begin with these bytes.
    Prefix(Arc<[u8]>),
    /// This one.
    Key(Arc<[u8]>),
}

impl Target {
    /// One key of at most [`MAX_NAME_BYTES`].
    pub fn key(key: &[u8]) -> Result<Self, MarkError> {
        bounded("KEY", key).map(Self::Key)
    }

    /// A prefix of at most [`MAX_NAME_BYTES`].
    pub fn prefix(prefix: &[u8]) -> Result<Self, MarkError> {
        bounded("PREFIX", prefix).map(Self::Prefix)
    }

    /// The word for this kind of mark.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Prefix(_) => "prefix",
            Self::Key(_) => "key",
        }
    }

    /// The key or the prefix; empty for a namespace.
    pub fn name(&self) -> &[u8] {
        match self {
            Self::Namespace => &[],
            Self::Prefix(name) | Self::Key(name) => name,
        }
    }
}

fn bounded(kind: &'static str, name: &[u8]) -> Result<Arc<[u8]>, MarkError> {
    if name.len() > MAX_NAME_BYTES {
        return Err(MarkError::TooLong { kind, len: name.len() });
    }
    Ok(name.into())
}

/// A declaration that some keys are hot, whatever their traffic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// The database that the keys are in.
    pub db: u16,
    /// The keys.
    pub target: Target,
}

impl Mark {
    /// The key of the row that keeps this mark across a restart.
    pub fn row_key(&self) -> Vec<u8> {
        let kind = match self.target {
            Target::Namespace => b"n",
            Target::Prefix(_) => b"p",
            Target::Key(_) => b"k",
        };
        [ROW_PREFIX, kind, &self.db.to_be_bytes(), self.target.name()].concat()
    }

    /// The mark that a row stands for, if it stands for one.
    pub fn from_row_key(row: &[u8]) -> Option<Self> {
        let (&[kind, high, low], name) = row.strip_prefix(ROW_PREFIX)?.split_first_chunk()?;
        let target = match kind {
            b'n' => Target::Namespace,
            b'p' => Target::prefix(name).ok()?,
            b'k' => Target::key(name).ok()?,
            _ => return None,
        };
        Some(Self { db: u16::from_be_bytes([high, low]), target })
    }
}

/// Why a mark was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MarkError {
    /// The key or prefix is over [`MAX_NAME_BYTES`].
    #[error(
        "the {kind} is {len} bytes long, and a mark holds at most {MAX_NAME_BYTES}; \
         use a shorter PREFIX"
    )]
    TooLong {
        /// `KEY` or `PREFIX`.
        kind: &'static str,
        /// Its length.
        len: usize,
    },
    /// [`MAX_MARKS`] are set.
    #[error(
        "the limit of {MAX_MARKS} marks is reached; \
         remove some with HOT.UNMARK, or cover several keys with one PREFIX"
    )]
    TooMany,
}

/// One database's marks, arranged for matching.
#[derive(Default)]
struct Matcher {
    /// Sorted, and none begins with another, so only a key's predecessor can match it.
    /// A namespace is the empty prefix.
    prefixes: Vec<Arc<[u8]>>,
    keys: HashSet<Arc<[u8]>>,
}

impl Matcher {
    /// Targets must come in their sort order.
    fn add(&mut self, target: &Target) {
        match target {
            _ if self.has_prefix_of(target.name()) => {}
            Target::Namespace => self.prefixes.push(Arc::default()),
            Target::Prefix(prefix) => self.prefixes.push(Arc::clone(prefix)),
            Target::Key(key) => drop(self.keys.insert(Arc::clone(key))),
        }
    }

    fn has_prefix_of(&self, key: &[u8]) -> bool {
        let after = self.prefixes.partition_point(|prefix| **prefix <= *key);
        self.prefixes[..after].last().is_some_and(|prefix| key.starts_with(prefix))
    }

    fn covers(&self, key: &[u8]) -> bool {
        self.has_prefix_of(key) || (key.len() <= MAX_NAME_BYTES && self.keys.contains(key))
    }
}

/// An unchanging set of marks, each with its deadline in milliseconds since 1970.
#[derive(Default)]
pub(super) struct Marks {
    pub deadlines: BTreeMap<Mark, Option<u64>>,
    /// Sorted by database.
    matchers: Vec<(u16, Matcher)>,
}

impl Marks {
    pub fn new(deadlines: BTreeMap<Mark, Option<u64>>) -> Self {
        let mut matchers = BTreeMap::<u16, Matcher>::new();
        for mark in deadlines.keys() {
            matchers.entry(mark.db).or_default().add(&mark.target);
        }
        Self { deadlines, matchers: matchers.into_iter().collect() }
    }

    pub fn with(&self, mark: Mark, deadline: Option<u64>) -> Result<Self, MarkError> {
        if self.deadlines.len() == MAX_MARKS && !self.deadlines.contains_key(&mark) {
            return Err(MarkError::TooMany);
        }
        let mut deadlines = self.deadlines.clone();
        deadlines.insert(mark, deadline);
        Ok(Self::new(deadlines))
    }

    /// The set less the unwanted marks, if it has any.
    pub fn without(&self, unwanted: impl Fn(&Mark, Option<u64>) -> bool) -> Option<Self> {
        let mut deadlines = self.deadlines.clone();
        deadlines.retain(|mark, deadline| !unwanted(mark, *deadline));
        (deadlines.len() < self.deadlines.len()).then(|| Self::new(deadlines))
    }

    pub fn first_deadline(&self) -> Option<u64> {
        self.deadlines.values().flatten().copied().min()
    }

    #[inline]
    pub fn covers(&self, db: u16, key: &[u8]) -> bool {
        !self.matchers.is_empty() && self.matcher(db).is_some_and(|matcher| matcher.covers(key))
    }

    pub fn covers_name(&self, name: &KeyName) -> bool {
        if name.len == name.head.len() {
            return self.covers(name.db, &name.head);
        }
        self.matcher(name.db).is_some_and(|matcher| matcher.has_prefix_of(&name.head))
    }

    fn matcher(&self, db: u16) -> Option<&Matcher> {
        let index = self.matchers.binary_search_by_key(&db, |(db, _)| *db).ok()?;
        Some(&self.matchers[index].1)
    }
}
