//! Lists. Blocking commands go inside MULTI, where they cannot wait.

use super::families::{KEYS, TRANSACTIONS};
use super::run::{Plan, Wire};
use crate::harness::Engine::{Durable, Memory};
use crate::harness::Peer;

pub const LISTS: &[&str] = &[
    "{LPUSH|RPUSH} $key $value {$int|} {$int $int $int|}",
    "{LPUSH|RPUSH|LPUSHX|RPUSHX} $key $int {$value|}",
    "{LPOP|RPOP} $key {$int||}",
    "{LLEN $key|LINDEX $key $index|LINDEX $key {100|-100|64|-65}}",
    "LRANGE $key {$index|0|70} {$index|-1|140}",
    // Valkey drops the upper 32 bits of this index.
    "LSET $key {0|1|3|-1|-4|29|100|-100|2147483648|x} $value",
    "LINSERT $key {BEFORE|AFTER|after|x} {$int|$int|$value} $value",
    "LREM $key {$int|0|-2} {$int|$int|$value}",
    "LTRIM $key {$index|0|1|2} {$index|-1|-2|-70|200}",
    "LPOS $key $int {RANK $int|} {COUNT $int|} {MAXLEN {$int|100}|} {RANK|RANK -1|||}",
    "{RPOPLPUSH $key $key|LMOVE $key $key {LEFT|RIGHT|left|x} {LEFT|RIGHT}}",
    "LMPOP {1 $key|2 $key $key|3 $key $key $key|$int $key} {LEFT|RIGHT} {COUNT $int|} {COUNT 1||||}",
    "!MULTI; {BLPOP|BRPOP} $key {$key|} {$key|} {$float|$int|0}; !EXEC",
    "!MULTI; BLMPOP {$float|0|1} {1 $key|2 $key $key|$int $key} {LEFT|RIGHT|x} {COUNT $int|}; !EXEC",
    "!MULTI; {BRPOPLPUSH $key $key|BLMOVE $key $key {LEFT|RIGHT|x} {LEFT|RIGHT}} {$float|0}; !EXEC",
    "!MULTI; !BLPOP absent {-0.0001|-0.001|9223372036854775|9223372036854776|9e15|-1e30}; !EXEC",
    "{SET $key $value|GET $key|APPEND $key x|CLIENT UNBLOCK {0|x|-1|99999} {ERROR|timeout|x|}}",
    "!COMMAND GETKEYS {BLPOP a b 0|BLMPOP 0 2 a b LEFT|LMPOP 1 a LEFT|BLMOVE a b LEFT LEFT 0}",
];

#[test]
fn lists_are_valkeys() {
    let valkey = Peer::valkey();
    let flood = format!("{{LPUSH|RPUSH}} $key {}", "$int ".repeat(100));
    let families = &[LISTS, LISTS, LISTS, &[flood.as_str(); 3], KEYS, TRANSACTIONS];
    for (cores, engine, wire) in
        [(1, Durable, Wire::Resp2), (3, Durable, Wire::Resp3), (3, Memory, Wire::Native)]
    {
        Plan { cores, engine, wire, families }.run(&valkey);
    }
}
