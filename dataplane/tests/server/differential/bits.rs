//! Bitmaps and HyperLogLogs.

use super::run::{Plan, Wire};
use crate::harness::Engine::{Durable, Memory};
use crate::harness::{Peer, Server, Value};

pub const BITMAPS: &[&str] = &[
    "{SET $key $value|DEL $key|EXPIREAT $key $unixsecs|SADD c 1|GET $key}",
    "SETBIT $key {@offset|@offset|@offset|-1|x|4294967296} {0|1|1|1|2|x}",
    "GETBIT $key {@offset|$int|4294967295}",
    "BITCOUNT $key {$index|$index $index|$index $index {BIT|BYTE|x}|$index @offset BIT|}",
    "BITPOS $key {0|1|0|1|$int} {$index|$index $index|$index {$index|@offset} {BIT|BYTE|x}|}",
    "BITFIELD a SET i64 0 -1 SET i64 64 -1 SET i64 128 -{1|9}; BITPOS a 0 {$index|3 -1 BIT|}",
    "BITOP {AND|OR|XOR|NOT|NOT|x} $key $key {$key|} {$key||}",
    "{BITFIELD|BITFIELD|BITFIELD|BITFIELD_RO} $key {@step|} {@step|} {@step|}",
    "BITFIELD $key @step @step",
];

const STEP: &str = "{OVERFLOW {WRAP|SAT|SAT|FAIL|FAIL}|OVERFLOW {SAT|FAIL|x}|||} \
    {GET @field|SET @field {@number|9223372036854775807}|INCRBY @field {@number|$int}}";
const FIELD: &str = "{{i|u}{1|2|5|8|13|32|63}|{i|u}{1|7|63}|i64|i64|{u64|i0|I8|i65|i|u4|u4|u4}} \
    {@small|@small|#{0|1|3}|{@offset|#-1|#x|4294967296|3|9}}";

#[test]
fn bitmaps_are_valkeys() {
    let words = [
        ("@step", STEP),
        ("@field", FIELD),
        ("@number", "{-|}{1|3|127|128|4611686018427387904}"),
        ("@offset", "{@small|@small|{1|2|9}{0|3|7}{0|1|7}|65{4|5|6}{0|3}{0|7}}"),
        ("@small", "{|1|3}{0|1|2|3|4|5|6|7|8|9}"),
    ];
    let expand =
        |it: &&str| words.iter().fold(it.to_string(), |it, word| it.replace(word.0, word.1));
    compare(&BITMAPS.iter().map(expand).collect::<Vec<_>>());
}

#[test]
fn hyperloglogs_are_valkeys() {
    let many = " $letters".repeat(150);
    compare(&[
        "PFADD $key {$value|$value $int|$letters|}".to_owned(),
        format!("PFADD {{a|b|$key}}{many}"),
        "PFCOUNT $key {$key|$key $key||}".to_owned(),
        "PFMERGE $key {$key|$key $key|}".to_owned(),
        "{DEL $key $key|SET c $value|SADD c 1|EXPIREAT $key $unixsecs|GET $key|GET $key}"
            .to_owned(),
        "!DEL bad; !PFADD bad $letters $letters $letters; \
         !{SETRANGE bad {0|4|16|17|18|19|20} {a|0|~~}|APPEND bad a|SETBIT bad {38|39|128} {0|1}}; \
         !{PFCOUNT bad|PFCOUNT bad a|PFADD bad $letters|PFMERGE a bad}; !DEL bad"
            .to_owned(),
    ]);
}

fn compare(templates: &[String]) {
    let (templates, peer): (Vec<_>, _) =
        (templates.iter().map(|it| &**it).collect(), Peer::valkey());
    for (cores, engine, wire) in [(1, Memory, Wire::Resp2), (3, Durable, Wire::Resp3)] {
        Plan { cores, engine, wire, families: &[&templates] }.run(&peer);
    }
}

#[test]
fn a_hyperloglog_moves_between_the_servers_at_any_size() {
    let (server, peer) = (Server::start(1, Memory), Peer::valkey());
    let (mut clients, mut next) = ([server.client(), peer.client()], 0..);
    for (round, count) in [1, 9, 90, 900, 700, 9_000, 90_000].into_iter().enumerate() {
        let elements: String = next.by_ref().take(count).map(|it| format!(" {it}")).collect();
        let lines = [&format!("PFADD h{elements}"), "PFCOUNT h", "GET h"];
        let [ours, theirs] = clients.each_mut().map(|client| client.run_all(&lines));
        assert!(ours[..2] == theirs[..2] && same_sketch(&ours[2], &theirs[2]), "round {round}");
        for (client, other) in clients.iter_mut().zip([&theirs, &ours]) {
            client.call(&[b"SET", &b"h"[..], other[2].bytes()]);
            assert_eq!(client.run("PFCOUNT h"), other[1]);
        }
    }
}

/// Whether both are the same HyperLogLog but for the count in its header, which Valkey updates.
pub fn same_sketch(ours: &Value, theirs: &Value) -> bool {
    let (Value::Bulk(a), Value::Bulk(b)) = (ours, theirs) else { return false };
    a.starts_with(b"HYLL") && a.get(..8) == b.get(..8) && a.get(16..) == b.get(16..)
}
