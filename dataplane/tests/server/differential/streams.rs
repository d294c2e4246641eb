//! Streams. No id comes from the clock, and reads that block go inside MULTI.

use super::families::KEYS;
use super::run::{Plan, Wire};
use crate::harness::Engine::{Durable, Memory};
use crate::harness::{Peer, Value};

const ENTRIES: &[&str] = &[
    "XADD $stream $newid f $int {g $value|} {$letters $value|||}",
    "XADD $stream {NOMKSTREAM|} {MAXLEN {=|} {$int|300|300}|MINID {=|} $id||} {$newid|$id} f $value",
    "XADD $stream {MAXLEN|MINID|LIMIT|MAXLEN ~ 99999|MINID ~ 0} {LIMIT $int|MAXLEN 9|1|} $newid f v",
    "XRANGE $stream {$id|-|$openid} {$id|+|$openid} {COUNT $int|}",
    "XREVRANGE $stream {$id|+|$openid} {$id|-|$openid} {COUNT $int|}",
    "{XLEN $stream|XLEN $key|XDEL $stream $id {$id|} {$id $id|}|OBJECT ENCODING absent}",
    "XTRIM $stream {MAXLEN {=|} {$int|40|150}|MINID {=|} $id|MAXLEN ~ 99999|} {LIMIT $int|||}",
    "XREAD {COUNT $int|} {NOACK|GROUP g c||||||} STREAMS $stream {$id|$id|0|$|+|>}",
    "XREAD COUNT 2 STREAMS $stream $stream {$id|$|+} {$id|0|+|}",
    "!MULTI; XREAD BLOCK {0|$int} STREAMS $stream {$id|$|+}; !EXEC",
    "XINFO STREAM $stream {FULL {COUNT $int|}|}",
];

const GROUPS: &[&str] = &[
    "XGROUP CREATE $stream $group {0|$|$id} {MKSTREAM|} {ENTRIESREAD $int||}",
    "XGROUP CREATE $stream $group {0|$} MKSTREAM",
    "XGROUP {CREATECONSUMER|DELCONSUMER} $stream $group $consumer",
    "XREADGROUP GROUP $group $consumer {COUNT $int|COUNT 2|} {NOACK|||} STREAMS $stream >",
    "XREADGROUP GROUP $group $consumer COUNT 3 STREAMS $stream >; !XINFO GROUPS {a|e}",
    "XREADGROUP GROUP $group $consumer {COUNT $int|} STREAMS $stream {0|0|$id|$id|$|+}",
    "XREADGROUP {GROUP $group $consumer|COUNT 1 NOACK} STREAMS $stream $stream {>|0} {>|$id}",
    "!MULTI; XREADGROUP GROUP $group $consumer BLOCK {0|$int} STREAMS $stream >; !EXEC",
    "XACK $stream $group $id {$id|} {$id $id|}",
    "XPENDING $stream $group",
    "XPENDING $stream $group {IDLE {0|-1|5000000|x}|} {-|$id|$openid} {+|$id} {$int|99} {$consumer|}",
    "XCLAIM $stream $group $consumer {0|0|-1|5000000|x} $id {$id $id|} {FORCE|} {JUSTID|} \
     {IDLE {10000000|-5|x}|TIME {1|-1|99999999999999|x}||} {RETRYCOUNT $int||} {LASTID $id||||}",
    "XAUTOCLAIM $stream $group $consumer {0|0|-1|5000000|x} {-|0|$id|$openid} {COUNT $int|} {JUSTID|}",
    "XINFO {GROUPS $stream|CONSUMERS $stream $group}",
];

/// These undo much of what the others build up.
const RARE: &[&str] = &[
    "XSETID $stream $id {ENTRIESADDED {0|5|1000|-1|x}|} {MAXDELETEDID $id|}",
    "XGROUP SETID $stream $group {0|$|$id|-} {ENTRIESREAD {-2|-1|0|3|x}|MKSTREAM||}",
    "{XGROUP {DESTROY|BOGUS} $stream $group|XTRIM $stream MAXLEN ~ 0 {LIMIT 0|}|SET c 1|GET $stream}",
    "!COMMAND GETKEYS {XREAD|XREADGROUP GROUP streams c} {COUNT 1|} STREAMS a {b 0|} 0",
];

/// Whether two replies of XINFO or XPENDING differ only as clocks and internals make them.
pub fn alike(ours: &Value, theirs: &Value) -> bool {
    use Value::{Array, Bulk, Integer, Map};
    let near = |a: i64, b: i64| a == b || (a.min(b) >= 0 && (a - b).abs() < 1_000_000);
    let under = |name: &Value, ours: &Value, theirs: &Value| match (name, ours, theirs) {
        (Bulk(name), Integer(a), Integer(b)) => match &name[..] {
            b"radix-tree-keys" | b"radix-tree-nodes" => true,
            b"idle" | b"inactive" | b"seen-time" | b"active-time" => near(*a, *b),
            _ => a == b,
        },
        _ => alike(ours, theirs),
    };
    match (ours, theirs) {
        (Map(a), Map(b)) if a.len() == b.len() => {
            a.iter().zip(b).all(|(a, b)| a.0 == b.0 && under(&a.0, &a.1, &b.1))
        }
        (Array(a), Array(b)) if a.len() == b.len() => match (&a[..], &b[..]) {
            // A pending entry ends with its time and its number of deliveries.
            ([a @ .., Integer(at), Integer(m)], [b @ .., Integer(bt), Integer(n)]) => {
                a == b && near(*at, *bt) && m == n
            }
            _ => (0..a.len()).all(|at| under(&a[at.saturating_sub(1)], &a[at], &b[at])),
        },
        _ => ours == theirs,
    }
}

#[test]
fn streams_are_valkeys() {
    let valkey = Peer::valkey();
    let flood = ["!XADD a $newid f $int"; 60].join(";");
    let common = [ENTRIES, &[ENTRIES[0]; 4], GROUPS].concat().repeat(3);
    let families = &[&common[..], RARE, &[flood.as_str()], &KEYS[..8]];
    for (cores, engine, wire) in
        [(1, Durable, Wire::Resp2), (3, Durable, Wire::Resp3), (3, Memory, Wire::Native)]
    {
        Plan { cores, engine, wire, families }.run(&valkey);
    }
}
