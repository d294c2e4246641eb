//! Transactions in the gateway's JSON, where bytes are base64, numbers are strings, and whatever
//! is zero or empty is left out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::LeaseId;

/// Steps that etcd takes at once, if all conditions hold.
#[derive(Default)]
pub struct Transaction {
    conditions: Vec<Value>,
    steps: Vec<Value>,
    otherwise: Vec<Value>,
}

impl Transaction {
    /// The key was last written in `revision`, or for 0 does not exist.
    pub fn if_unchanged(mut self, key: &str, revision: i64) -> Self {
        let (key, revision) = (STANDARD.encode(key), revision.to_string());
        self.conditions.push(json!({ "key": key, "target": "MOD", "mod_revision": revision }));
        self
    }

    /// The key exists, and has this lease.
    pub fn if_leased(mut self, key: &str, lease: LeaseId) -> Self {
        let (key, lease) = (STANDARD.encode(key), lease.to_string());
        self.conditions.push(json!({ "key": key, "target": "LEASE", "lease": lease }));
        self
    }

    /// The steps of `other` are taken if a condition does not hold.
    pub fn otherwise(self, other: Self) -> Self {
        Self { otherwise: other.steps, ..self }
    }

    /// With a lease other than 0, the key goes when that ends.
    pub fn put(self, key: &str, value: impl AsRef<[u8]>, lease: LeaseId) -> Self {
        let (key, value) = (STANDARD.encode(key), STANDARD.encode(value));
        self.step("request_put", json!({ "key": key, "value": value, "lease": lease.to_string() }))
    }

    pub fn delete(self, key: &str) -> Self {
        self.step("request_delete_range", json!({ "key": STANDARD.encode(key) }))
    }

    pub fn get(self, key: &str) -> Self {
        self.step("request_range", json!({ "key": STANDARD.encode(key) }))
    }

    pub fn get_under(self, prefix: &str) -> Self {
        self.step("request_range", under(prefix))
    }

    fn step(mut self, kind: &str, request: Value) -> Self {
        self.steps.push(json!({ kind: request }));
        self
    }

    pub(super) fn to_json(&self) -> Value {
        json!({ "compare": self.conditions, "success": self.steps, "failure": self.otherwise })
    }
}

/// The range of the keys that begin with `prefix`, which ends in a slash.
pub(super) fn under(prefix: &str) -> Value {
    let end = format!("{}0", prefix.strip_suffix('/').expect("a prefix ends in a slash"));
    json!({ "key": STANDARD.encode(prefix), "range_end": STANDARD.encode(end) })
}

/// A key that was read.
pub struct Entry {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    /// When it was last written.
    pub revision: i64,
    pub lease: LeaseId,
}

/// What became of a transaction.
pub struct Outcome {
    /// Whether its conditions held.
    pub applied: bool,
    /// etcd's revision after it.
    pub revision: i64,
    /// What all its steps have read.
    pub entries: Vec<Entry>,
}

impl Outcome {
    pub(super) fn from_json(reply: &Value) -> Option<Self> {
        let found = list(&reply["responses"]).flat_map(|it| list(&it["response_range"]["kvs"]));
        let entries = found.map(|entry| {
            Some(Entry {
                key: bytes(&entry["key"])?,
                value: bytes(&entry["value"])?,
                revision: number(&entry["mod_revision"])?,
                lease: number(&entry["lease"])?,
            })
        });
        Some(Self {
            applied: reply["succeeded"] == true,
            revision: number(&reply["header"]["revision"])?,
            entries: entries.collect::<Option<_>>()?,
        })
    }

    pub fn take(&mut self, key: &str) -> Option<Entry> {
        let at = self.entries.iter().position(|entry| entry.key == key.as_bytes())?;
        Some(self.entries.swap_remove(at))
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn bytes(value: &Value) -> Option<Vec<u8>> {
    if value.is_null() { Some(Vec::new()) } else { STANDARD.decode(value.as_str()?).ok() }
}

pub(super) fn number(value: &Value) -> Option<i64> {
    if value.is_null() { Some(0) } else { value.as_str()?.parse().ok() }
}
