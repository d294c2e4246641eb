//! Hashes and sets, on both sides of the limits of their compact forms.

use super::compare::near;
use super::run::{Plan, Wire};
use super::template::FAR_FUTURE_SECS;
use crate::harness::Engine::{Durable, Memory};
use crate::harness::{Peer, Value};

/// Shorthands of these templates. Most keys have the right type, and most fields exist.
const WORDS: [(&str, &str); 7] = [
    ("@fields", "{FIELDS 1 @name|fields 2 @name @name|FIELDS 3 a b c|FIELDS {0|-1|x|2|1} @name}"),
    ("@time", "{EX $secs|PX $millis|EXAT $unixsecs|PXAT $unixmillis}"),
    (
        "@scan",
        "{0|0|0|x} {MATCH $pattern|} {NOVALUES|NOSCORES|TYPE hash||||} COUNT {99999|99999|0}",
    ),
    ("@count", "{0|1|2|9|999|-1|-20|x|-9223372036854775808|9223372036854775807}"),
    ("@name", "{a|b|c|a|b|c|7|f9|$value}"),
    ("@member", "{$int|$int|$int|$int|$offset|$offset|f9|$value}"),
    ("@key", "{a|b|c|d|e|f|a|b|c|d|e|f|$key}"),
];

const EITHER: &[&str] = &[
    "{DEL @key|DEL @key @key|SET $key 1|RENAME @key @key|COPY @key @key REPLACE|TYPE @key}",
    "{EXPIREAT @key $unixsecs|EXPIRETIME @key|SADD $key 1|HSET $key a 1|MOVE @key 1}",
];

pub const HASHES: &[&str] = &[
    "{HSET|HMSET} @key @name {$value|$int} {@name $int|} {@name||||||}",
    "{HSET|HSET|HSETNX} @key @name {$value|$int}",
    "HINCRBY @key @name $int",
    "{HGET|HEXISTS|HSTRLEN} @key @name",
    "{HMGET|HDEL} @key @name {@name @name|}",
    "{HLEN|HKEYS|HVALS|HGETALL} @key",
    "!HSCAN @key @scan",
    "HRANDFIELD @key {@count|@count WITHVALUES|@count x|}",
    "{HEXPIRE @key $secs|HPEXPIRE @key $millis} {NX|XX|GT|LT|} {XX|GT|x||||} @fields",
    "{HEXPIREAT @key $unixsecs|HPEXPIREAT @key $unixmillis} {NX|XX|GT|LT|} @fields",
    "{HTTL|HPTTL|HEXPIRETIME|HPEXPIRETIME} @key @fields",
    "{HPERSIST|HGETDEL} @key @fields",
    "HGETEX @key {@time|@time|PERSIST|} {@time|PERSIST|KEEPTTL|EX|||||||} @fields",
    "HSETEX @key {NX|XX|FNX|FXX||} {NX|XX|FNX|FXX|GET||||||} {@time|@time|KEEPTTL|} \
     {@time|KEEPTTL|PERSIST||||||||} FIELDS {1 @name $int|2 @name 1 @name $value|{0|2|x} a 1}",
];

pub const SETS: &[&str] = &[
    "SADD @key @member {@member @member|}",
    "SADD @key $offset $offset {-9223372036854775808|9223372036854775807|}",
    "{SREM|SMISMEMBER} @key @member {@member @member|}",
    "{SISMEMBER @key @member|SCARD @key|SMEMBERS @key}",
    "SMOVE @key @key @member",
    "!SSCAN @key @scan",
    "SRANDMEMBER @key {@count|@count|@count x|}",
    "!{SPOP @key {0|9999|-1|x|1 1}|DEL one; !SADD one @member; !SPOP one {1|}; !SPOP one}",
    "{SINTER|SUNION|SDIFF} @key {@key|} {@key|}",
    "{SINTERSTORE|SUNIONSTORE|SDIFFSTORE} @key @key {@key|} {@key|}",
    "SINTERCARD {1 @key|2 @key @key|3 @key @key @key|$int @key} {LIMIT $int|}",
];

fn compare(family: &[&str], fillers: &[String]) {
    let expand =
        |it: &&str| WORDS.iter().fold(it.to_string(), |it, word| it.replace(word.0, word.1));
    let filler = format!("{{{}|PING|PING|PING}}", fillers.join("|"));
    let templates: Vec<_> = [family, EITHER, &[&filler]].concat().iter().map(expand).collect();
    let (templates, peer): (Vec<_>, _) =
        (templates.iter().map(|it| &**it).collect(), Peer::valkey());
    for (cores, engine, wire) in
        [(1, Memory, Wire::Resp2), (3, Durable, Wire::Resp3), (2, Durable, Wire::Native)]
    {
        Plan { cores, engine, wire, families: &[&templates] }.run(&peer);
    }
}

/// A command with `count` numbers, each in the place of the `#` in `form`.
fn filler(command: &str, form: &str, count: usize) -> String {
    let words = (0..count).map(|number| form.replace('#', &number.to_string()));
    format!("{command} @key {}", words.collect::<Vec<_>>().join(" "))
}

#[test]
fn hashes_are_valkeys() {
    compare(HASHES, &[filler("HSET", "f# #", 127), filler("HDEL", "f#", 126)]);
}

#[test]
fn sets_are_valkeys() {
    compare(
        SETS,
        &[filler("SADD", "#", 510), filler("SADD", "f#", 126), filler("SREM", "# f#", 505)],
    );
}

/// The peer's `long double` has another width on other CPUs.
#[cfg(target_arch = "x86_64")]
#[test]
fn floats_in_hashes_round_and_print_as_in_c() {
    let family = ["HINCRBYFLOAT $key f $float", "{HSET $key f $float|DEL $key|DEL $key|SET a 1}"];
    Plan { cores: 1, engine: Memory, wire: Wire::Resp3, families: &[&family] }.run(&Peer::valkey());
}

/// Groups of `size` values, in order.
fn sorted(reply: &Value, size: usize) -> Option<Vec<Vec<&Value>>> {
    let mut groups: Vec<Vec<_>> = match reply {
        Value::Map(pairs) => pairs.iter().map(|(name, value)| vec![name, value]).collect(),
        Value::Array(all) | Value::Set(all) => all.chunks(size).map(Vec::from_iter).collect(),
        _ => return None,
    };
    groups.sort();
    Some(groups)
}

/// Whether two replies differ in nothing but their strings.
fn alike(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| alike(a, b))
        }
        both => matches!(both, (Value::Bulk(_), Value::Bulk(_))),
    }
}

/// Whether two unequal replies differ only by order, by chance, or by the servers' clocks.
pub fn same(name: &str, ours: &Value, theirs: &Value) -> bool {
    use Value::{Array, Integer};
    let unordered = |a, b, size| {
        std::mem::discriminant(a) == std::mem::discriminant(b)
            && sorted(a, size).is_some_and(|a| Some(a) == sorted(b, size))
    };
    match (name, ours, theirs) {
        ("hkeys" | "hvals" | "smembers" | "sinter" | "sunion" | "sdiff" | "spop", ..) => {
            unordered(ours, theirs, 1)
        }
        ("hgetall", ..) => unordered(ours, theirs, 2),
        ("hscan" | "sscan", Array(a), Array(b)) => a[0] == b[0] && unordered(&a[1], &b[1], 1),
        ("hrandfield" | "srandmember", ..) => alike(ours, theirs),
        ("httl" | "hpttl" | "hexpiretime" | "hpexpiretime", Array(a), Array(b)) => {
            let per_second = if name.starts_with("hp") { 1000 } else { 1 };
            let agree = |both| match both {
                (&Integer(a), &Integer(b)) if a != b => {
                    (name.ends_with("ttl") || b < FAR_FUTURE_SECS * per_second)
                        && near(a, b, per_second)
                }
                (a, b) => a == b,
            };
            a.len() == b.len() && a.iter().zip(b).all(agree)
        }
        _ => false,
    }
}
