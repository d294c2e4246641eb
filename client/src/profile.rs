//! What the client must know of a raw command: whether it may be sent, where, and how often.

use crate::{Error, Result};

/// What a command may change. Ordered, so that a pipeline has the greatest of its commands'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    /// Nothing, so it may be sent again.
    Reads,
    /// Only keys that are among its arguments.
    Writes,
    /// Keys that it does not name, too.
    WritesAnything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Profile {
    pub effect: Effect,
    /// Which word to route by, counting the name as 0. A wrong guess costs a hop or a redirection.
    pub key_at: usize,
}

pub(crate) const LONGEST_NAME: usize = 20;

impl Profile {
    /// An unknown command counts as a write, which is the safe guess: it is never repeated.
    pub fn of<'a>(mut words: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let (mut name, mut sub) = ([0; LONGEST_NAME], [0; LONGEST_NAME]);
        let (name, sub) = (upper(words.next(), &mut name), upper(words.next(), &mut sub));
        if let Some(remedy) = refusal(name, sub) {
            return Err(Error::invalid(format!(
                "this {} would change a connection that all callers share; {remedy}",
                name.escape_ascii()
            )));
        }
        let key_at = match name {
            b"EVAL" | b"EVALSHA" | b"EVAL_RO" | b"EVALSHA_RO" | b"FCALL" | b"FCALL_RO" => 3,
            b"BLMPOP" | b"BZMPOP" => 3,
            b"OBJECT" | b"MEMORY" | b"BITOP" | b"MSETEX" | b"XGROUP" | b"XINFO" => 2,
            b"LMPOP" | b"ZMPOP" | b"SINTERCARD" | b"ZINTERCARD" => 2,
            b"ZDIFF" | b"ZINTER" | b"ZUNION" => 2,
            b"XREAD" if sub == b"STREAMS" => 2,
            b"XREAD" | b"XREADGROUP" => {
                // A group or a consumer may be called `streams`.
                let mut options = (2..).zip(words).skip(if sub == b"GROUP" { 2 } else { 0 });
                let streams = options.find(|(_, word)| word.eq_ignore_ascii_case(b"STREAMS"));
                streams.map_or(1, |(at, _)| at + 1)
            }
            _ => 1,
        };
        Ok(Self { effect: effect(name, sub), key_at })
    }
}

/// What a command that waits in the server does with what it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// It stays in the server: in its stream, or in the target of a move.
    Keeps,
    /// Pops from a list, at the end to which `push` adds.
    PopsList {
        push: &'static str,
    },
    PopsSorted,
}

impl Wait {
    pub fn of<'a>(mut words: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        let list = |left| Self::PopsList { push: if left { "LPUSH" } else { "RPUSH" } };
        match upper(words.next(), &mut [0; LONGEST_NAME]) {
            b"BLPOP" => Some(list(true)),
            b"BRPOP" => Some(list(false)),
            // The end comes after the keys, and nothing after it can be taken for one.
            b"BLMPOP" => {
                let end = words.filter(|word| is(word, "LEFT") || is(word, "RIGHT")).last()?;
                Some(list(is(end, "LEFT")))
            }
            b"BZPOPMIN" | b"BZPOPMAX" | b"BZMPOP" => Some(Self::PopsSorted),
            b"BLMOVE" | b"BRPOPLPUSH" => Some(Self::Keeps),
            b"XREAD" | b"XREADGROUP" => words.any(|word| is(word, "BLOCK")).then_some(Self::Keeps),
            _ => None,
        }
    }
}

/// `word` in capitals, or nothing if it is too long to be a name.
pub(crate) fn upper<'a>(word: Option<&[u8]>, buffer: &'a mut [u8]) -> &'a [u8] {
    let word = word.filter(|word| word.len() <= buffer.len()).unwrap_or_default();
    let buffer = &mut buffer[..word.len()];
    buffer.copy_from_slice(word);
    buffer.make_ascii_uppercase();
    buffer
}

fn refusal(name: &[u8], sub: &[u8]) -> Option<&'static str> {
    Some(match (name, sub) {
        (b"MULTI" | b"EXEC" | b"DISCARD", _) => "use Pipeline::atomic",
        (b"WATCH" | b"UNWATCH", _) => "use a conditional write, such as SetOptions::if_equal",
        (b"SELECT", _) => "name the database in the URL or with Config::database",
        (b"QUIT", _) => "drop the client instead",
        (b"SUBSCRIBE" | b"PSUBSCRIBE" | b"SSUBSCRIBE", _)
        | (b"UNSUBSCRIBE" | b"PUNSUBSCRIBE" | b"SUNSUBSCRIBE", _)
        | (b"AUTH" | b"HELLO" | b"RESET" | b"MONITOR" | b"SYNC" | b"PSYNC", _)
        | (b"ASKING" | b"READONLY" | b"READWRITE", _)
        | (b"CLIENT", b"REPLY" | b"TRACKING" | b"CACHING" | b"NO-EVICT" | b"NO-TOUCH") => {
            "send it from a Redis client, on a connection of its own"
        }
        _ => return None,
    })
}

#[rustfmt::skip]
fn effect(name: &[u8], sub: &[u8]) -> Effect {
    match name {
        b"FLUSHDB" | b"FLUSHALL" | b"SWAPDB" | b"EVAL" | b"EVALSHA" | b"FCALL" | b"DEBUG" => {
            Effect::WritesAnything
        }
        b"GET" | b"MGET" | b"GETRANGE" | b"SUBSTR" | b"STRLEN" | b"LCS" | b"DIGEST"
        | b"GETBIT" | b"BITCOUNT" | b"BITPOS" | b"BITFIELD_RO" | b"PFCOUNT"
        | b"EXISTS" | b"TYPE" | b"TTL" | b"PTTL" | b"EXPIRETIME" | b"PEXPIRETIME" | b"DUMP"
        | b"KEYS" | b"SCAN" | b"RANDOMKEY" | b"DBSIZE" | b"OBJECT" | b"TOUCH" | b"SORT_RO"
        | b"HGET" | b"HMGET" | b"HGETALL" | b"HKEYS" | b"HVALS" | b"HLEN" | b"HEXISTS"
        | b"HSTRLEN" | b"HRANDFIELD" | b"HSCAN" | b"HTTL" | b"HPTTL" | b"HEXPIRETIME"
        | b"HPEXPIRETIME"
        | b"LINDEX" | b"LLEN" | b"LPOS" | b"LRANGE"
        | b"SCARD" | b"SISMEMBER" | b"SMISMEMBER" | b"SMEMBERS" | b"SRANDMEMBER" | b"SSCAN"
        | b"SDIFF" | b"SINTER" | b"SINTERCARD" | b"SUNION"
        | b"ZCARD" | b"ZCOUNT" | b"ZLEXCOUNT" | b"ZSCORE" | b"ZMSCORE" | b"ZRANK" | b"ZREVRANK"
        | b"ZRANGE" | b"ZRANGEBYLEX" | b"ZRANGEBYSCORE" | b"ZREVRANGE" | b"ZREVRANGEBYLEX"
        | b"ZREVRANGEBYSCORE" | b"ZRANDMEMBER" | b"ZSCAN" | b"ZDIFF" | b"ZINTER" | b"ZINTERCARD"
        | b"ZUNION" | b"XLEN" | b"XRANGE" | b"XREVRANGE" | b"XREAD" | b"XPENDING" | b"XINFO"
        | b"EVAL_RO" | b"EVALSHA_RO" | b"FCALL_RO"
        | b"PING" | b"ECHO" | b"TIME" | b"INFO" | b"COMMAND" | b"PUBSUB"
        | b"HOT.LIST" | b"HOT.MARKS" | b"CLUSTER.TABLE" => Effect::Reads,
        // A lease ends with the connection that got it, so asking again takes no second one.
        b"LEASE.GET" => Effect::Reads,
        b"CONFIG" if sub == b"GET" => Effect::Reads,
        _ => Effect::Writes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(line: &str) -> Result<Profile> {
        Profile::of(line.split(' ').map(str::as_bytes))
    }

    #[test]
    fn only_known_reads_may_be_repeated() {
        let effect = |line| profile(line).unwrap().effect;
        assert_eq!(effect("gEt k"), Effect::Reads);
        assert_eq!(effect("config get port"), Effect::Reads);
        assert_eq!(effect("config set port 1"), Effect::Writes);
        assert_eq!(effect("GETDEL k"), Effect::Writes);
        assert_eq!(effect("A.COMMAND.OF.A.LATER.VERSION k"), Effect::Writes);
        assert_eq!(effect("flushdb"), Effect::WritesAnything);
    }

    #[test]
    fn a_command_is_routed_by_its_first_key() {
        for line in [
            "GET key",
            "EVAL script 1 key",
            "XREAD streams key 0",
            "XREAD COUNT 1 BLOCK 5 STREAMS key other 0 0",
            "XREADGROUP GROUP streams streams NOACK STREAMS key >",
            "XGROUP CREATE key group $",
            "XINFO STREAM key",
            "ZUNION 2 key other",
            "BLMPOP 0 1 key LEFT",
        ] {
            assert_eq!(line.split(' ').nth(profile(line).unwrap().key_at), Some("key"), "{line}");
        }
    }

    #[test]
    fn a_change_of_connection_state_is_refused_with_a_remedy() {
        assert!(profile("multi").unwrap_err().to_string().contains("Pipeline::atomic"));
        assert!(profile("client reply off").is_err());
        assert!(profile("client list").is_ok());
    }
}
