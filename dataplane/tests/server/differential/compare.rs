//! When two replies count as the same.

use super::template::{DEADLINE_GAP_SECS, FAR_FUTURE_SECS, Words};
use crate::harness::Value;

/// Judges the replies of one connection, in order.
#[derive(Default)]
pub struct Judge {
    /// The commands whose replies the next EXEC holds.
    queued: Vec<Words>,
}

impl Judge {
    pub fn agree(&mut self, command: &Words, ours: &Value, theirs: &Value) -> bool {
        match (name(command).as_str(), ours, theirs) {
            ("multi", _, Value::Simple(_)) => self.queued.clear(),
            (_, _, Value::Simple(status)) if status == "QUEUED" => {
                self.queued.push(command.clone())
            }
            ("exec", Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
                let mut replies = self.queued.iter().zip(ours).zip(theirs);
                return self.queued.len() == ours.len()
                    && replies.all(|((command, ours), theirs)| same(command, ours, theirs));
            }
            _ => {}
        }
        same(command, ours, theirs)
    }
}

fn name(command: &Words) -> String {
    String::from_utf8_lossy(&command[0]).to_lowercase()
}

fn sorted(list: &Value) -> Vec<&Value> {
    let mut items: Vec<_> = list.items().iter().collect();
    items.sort();
    items
}

/// Whether two times differ by no more than the servers' clocks can between one command.
pub fn near(ours: i64, theirs: i64, per_second: i64) -> bool {
    ours.min(theirs) > 0 && (ours - theirs).abs() < DEADLINE_GAP_SECS / 10 * per_second
}

fn same(command: &Words, ours: &Value, theirs: &Value) -> bool {
    use Value::{Array, Bulk, Integer, Map};
    let name = name(command);
    let per_second = if name.starts_with('p') { 1000 } else { 1 };
    match (name.as_str(), ours, theirs) {
        _ if ours == theirs => true,
        ("ttl" | "pttl", Integer(a), Integer(b)) => near(*a, *b, per_second),
        ("expiretime" | "pexpiretime", Integer(a), Integer(b)) => {
            *b < FAR_FUTURE_SECS * per_second && near(*a, *b, per_second)
        }
        ("keys", Array(_), Array(_)) => sorted(ours) == sorted(theirs),
        ("scan", Array(a), Array(b)) => a[0] == b[0] && sorted(&a[1]) == sorted(&b[1]),
        ("xinfo" | "xpending", ..) => super::streams::alike(ours, theirs),
        ("get", ..) => super::bits::same_sketch(ours, theirs),
        (name, ..) if super::hashes_and_sets::same(name, ours, theirs) => true,
        ("randomkey", Bulk(_), Bulk(_)) => true,
        _ if super::sorted_sets::same(&name, ours, theirs) => true,
        ("hello", Array(_), Array(_)) | ("hello", Map(_), Map(_)) => {
            ["proto", "mode", "role"].iter().all(|it| ours.field(it) == theirs.field(it))
        }
        _ => false,
    }
}

/// A RESP3 reply without what the native protocol does not tell apart.
pub fn as_native(reply: Value) -> Value {
    let each = |items: Vec<Value>| items.into_iter().map(as_native).collect();
    match reply {
        Value::Verbatim(_) => Value::bulk(reply.bytes()),
        Value::Double(text) => Value::Double(text.parse::<f64>().unwrap().to_string()),
        Value::Array(items) => Value::Array(each(items)),
        Value::Set(items) => Value::Set(each(items)),
        Value::Map(pairs) => {
            Value::Map(pairs.into_iter().map(|(k, v)| (as_native(k), as_native(v))).collect())
        }
        other => other,
    }
}
