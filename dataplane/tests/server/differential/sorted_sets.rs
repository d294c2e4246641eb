//! Sorted sets, and SORT.

use super::run::{Plan, Wire};
use crate::harness::Engine::{self, Durable, Memory};
use crate::harness::{Peer, Server, Value};

/// Shorthands for the templates below.
const WORDS: &[(&str, &str)] = &[
    ("%member", "{m1|m2|m3|m4|m5|m50|m99|m130|1|2|$empty|$value}"),
    ("%bound", "{%score|%score|(%plain|(%plain|-inf|+inf|(|$empty|1e999|(-1e-999}"),
    ("%score", "{%plain|%plain|%plain|$int|$float}"),
    ("%plain", "{0|1|1|2|3|-1|0.1|2.5|7|40|1e17|inf|-inf}"),
    ("%lex", "{-|+|[|(|[m1|(m1|[m5|(m50|[m99|(n|[2|m|+x|$empty}"),
    ("%limit", "{LIMIT {0|0|1|3|60|200|x} {-1|0|1|5|100|$int}||}"),
    ("%inputs", "{1 $key|2 $key $key|2 $key $key|3 $key $key $key|$int $key $key}"),
];

pub const BY_SCORE: &[&str] = &[
    "!ZADD $key %scored",
    "ZADD $key %score %member {%score %member|} {%plain %member|}",
    "ZADD $key {NX|XX|GT|LT|} {NX|XX|GT|LT||||} {CH|} {INCR||} %score %member {%plain %member||}",
    "ZINCRBY $key {%score|%score|%score|nx} %member",
    "{ZREM|ZMSCORE} $key %member {%member %member|}",
    "{ZCARD $key|ZSCORE $key %member}",
    "{ZRANK|ZREVRANK} $key %member {WITHSCORE|WITHSCORE|WITHSCORES||}",
    "{ZRANGE $key|ZREVRANGE $key|ZRANGESTORE $key $key} $index $index {REV||} {WITHSCORES|} {%limit||}",
    "{ZRANGE $key|ZRANGESTORE $key $key} %bound %bound BYSCORE {REV|} %limit {WITHSCORES|}",
    "{ZRANGEBYSCORE|ZREVRANGEBYSCORE} $key %bound %bound {WITHSCORES|} %limit {REV|BYSCORE||||||}",
    "{ZCOUNT|ZCOUNT|ZREMRANGEBYSCORE} $key %bound %bound",
    "ZREMRANGEBYRANK $key $index $index",
    "{ZPOPMIN|ZPOPMAX} $key {$int|}",
    "ZMPOP %inputs {MIN|MAX|MAX|LEFT} {COUNT $int|} {COUNT 1|||||}",
    // In a transaction they do not wait.
    "!MULTI; !{BZPOPMIN|BZPOPMAX} $key {$key|} {0|0.5|-1|x}; !EXEC",
    "!MULTI; !BZMPOP {0|0.5|-1|x} %inputs {MIN|MAX} {COUNT $int|}; !EXEC",
    "{ZUNION|ZINTER|ZDIFF} %inputs {WITHSCORES|WITHSCORES|LIMIT 1|}",
    "{ZUNIONSTORE|ZINTERSTORE|ZDIFFSTORE} $key %inputs {WITHSCORES|AGGREGATE MIN|||||}",
    "{{ZUNION|ZINTER}|{ZUNIONSTORE|ZINTERSTORE} $key} 3 $key $key $key \
     {WEIGHTS %plain %plain %score|} {AGGREGATE {SUM|MIN|MAX|AVG}|} {WITHSCORES|}",
    "ZINTERCARD %inputs {LIMIT $int|LIMIT $int|WEIGHTS 1||}",
    "!DEL b; !ZADD b %score %member; !ZRANDMEMBER b {|0|1|5|-3|x} {WITHSCORES|WITHVALUES|}",
    "!ZRANDMEMBER $key {0|-9223372036854775808|x|-4611686018427387904 WITHSCORES}",
    "!DEL b; !ZADD b %score m1 %plain m2 3 x; \
     !ZSCAN {b|b|absent} {0|0|7|x} {MATCH m*|} {COUNT {1|0}|} {NOSCORES|NOVALUES|}",
    "{DEL $key|SET $key 1|SADD $key {m1 m2|1 2} {m3|}|RENAME $key $key|COPY $key $key REPLACE}",
    "{EXPIRE $key $secs|PEXPIRETIME $key|TYPE $key}",
    "!COMMAND GETKEYS {ZUNIONSTORE a 2 b c|ZDIFF 2 a b WITHSCORES|ZRANGESTORE a b 0 1}",
];

/// All scores are equal, or ranges of strings would have no meaning.
const BY_BYTES: &[&str] = &[
    "!ZADD $key %level",
    "!ZADD $key 0 %member 0 %member",
    "{ZRANGEBYLEX|ZREVRANGEBYLEX} $key %lex %lex %limit {WITHSCORES|BYLEX||||||}",
    "{ZRANGE $key|ZRANGESTORE $key $key} %lex %lex BYLEX {REV|} %limit",
    "{ZLEXCOUNT|ZLEXCOUNT|ZREMRANGEBYLEX} $key %lex %lex",
    "{DEL $key|DEL $key|SET $key 1}",
];

/// Only `a`, `b` and `c` are sorted as text, since Valkey's collation stops at a zero byte.
pub const SORT: &[&str] = &[
    "!{RPUSH|SADD} {a|b|c} {1|2|3|4} {5|6|10|-1.5} {7|1e1|2|x|$empty|inf|1e999|0x1|nan}",
    "!ZADD {a|b|c} %plain {1|2|3|4} %plain {5|6|10}",
    "!DEL {a|b|c}",
    "!{SET w{1|2|3|4|5|6|10} {1|1|2|-3|0.5|$empty|x}|DEL w{1|2|3|4|5|6|10}}",
    "!HSET h{1|2|3|4|5|6} {f|g} {1|2|3|4|0.5}",
    "{SORT|SORT_RO} {a|b|c|w1} {BY {w*|h*->f|h*|w*->f|h*->}|} {ASC|DESC|} \
     {LIMIT $int $int|} {GET {#|w*|h*->g|none|*}|} {GET {#|h*->f}|} {STORE {b|c|key:1}||}",
    "SORT {a|b|c} ALPHA {DESC|} {LIMIT $int $int|} {GET w*|} {STORE key:2|}",
    "!SORT {a|b|c} BY {nosort|#|nosort BY w*} {DESC|} {LIMIT $int $int|} {GET w*|} STORE key:2; \
     !LRANGE key:2 0 -1",
    "!DEL l; !RPUSH l 3 1 10 2 6; SORT l BY {nosort {LIMIT $int $int|}|w* ALPHA} {DESC|} {GET h*->f|}",
    "!COMMAND GETKEYS SORT a {BY w*|} {STORE b|} {GET #|}",
];

/// Whether two replies differ only in the sign of a zero, which Valkey keeps in a large set.
pub fn same(name: &str, ours: &Value, theirs: &Value) -> bool {
    let zero = |score: &Value| match score {
        Value::Bulk(text) => matches!(&text[..], b"0" | b"-0").then_some("bulk"),
        Value::Double(text) => (text == "0" || text == "-0").then_some("double"),
        _ => None,
    };
    let has_scores = name.starts_with('z') || name.starts_with("bz");
    match (ours, theirs) {
        _ if !has_scores => false,
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| same(name, a, b))
        }
        _ => ours == theirs || zero(ours).is_some_and(|kind| zero(theirs) == Some(kind)),
    }
}

/// Near the limit of the compact form, so that sets are on both sides of it.
fn many(score: fn(usize) -> f64) -> String {
    (0..126).map(|n| format!("{} m{n} ", score(n))).collect()
}

fn compare(family: &[&str], plans: &[(usize, Engine, Wire)]) {
    let (scored, level) = (many(|n| (n * 7 % 50) as f64 / 2.0), many(|_| 0.0));
    let expand = |template: &&str| {
        let template = template.replace("%scored", &scored).replace("%level", &level);
        WORDS.iter().fold(template, |text, (short, long)| text.replace(short, long))
    };
    let templates: Vec<_> = family.iter().map(expand).collect();
    let (peer, templates) = (Peer::valkey(), templates.iter().map(|it| &**it).collect::<Vec<_>>());
    for &(cores, engine, wire) in plans {
        Plan { cores, engine, wire, families: &[&templates] }.run(&peer);
    }
}

#[test]
fn ranks_and_scores_are_valkeys() {
    compare(
        BY_SCORE,
        &[(1, Durable, Wire::Resp2), (3, Durable, Wire::Resp3), (3, Memory, Wire::Native)],
    );
}

#[test]
fn ranges_of_strings_are_valkeys() {
    compare(BY_BYTES, &[(3, Memory, Wire::Resp2)]);
}

#[test]
fn sort_is_valkeys() {
    compare(SORT, &[(1, Memory, Wire::Resp3), (3, Durable, Wire::Resp2)]);
}

#[test]
fn scores_are_printed_as_by_valkey() {
    let (server, peer) = (Server::start(1, Memory), Peer::valkey());
    let mut rng = fastrand::Rng::with_seed(1);
    let score = |n: u64| match n % 4 {
        0 => f64::from_bits(rng.u64(..)),
        1 => f64::from_bits(((n / 4 % 2047) << 52) + rng.u64(..2)),
        2 => rng.f64() * 10f64.powi(rng.i32(-9..26)),
        _ => f64::from(rng.i32(..) >> rng.u8(..30)) * 10f64.powi(rng.i32(-12..20)),
    };
    let lines: Vec<_> =
        (0..20_000).map(score).enumerate().map(|(n, it)| format!("ZINCRBY z {it:e} {n}")).collect();
    let (mut ours, mut theirs) = (server.client(), peer.client());
    for lines in lines.chunks(1_000) {
        let replies: Vec<(Value, Value)> =
            ours.run_all(lines).into_iter().zip(theirs.run_all(lines)).collect();
        for (line, (ours, theirs)) in lines.iter().zip(replies) {
            assert_eq!(ours, theirs, "{line}");
        }
    }
}
