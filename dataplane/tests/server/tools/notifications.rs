//! Keyspace notifications.

use super::{as_in_valkey, replies};
use crate::harness::{Client, Value, on_each_server};

const COMMANDS: &str = "\
SET s 1; SET s 2 EX 100; SET s 3 KEEPTTL; SET s 4 NX; SET s 5 XX GET; SET s 6 IFEQ 5; SET s 1 PXAT 1
SET s 1 PXAT 1; SETNX s 1; SETNX s 2; SETEX s 100 1; PSETEX t 100000 1; GETSET u 1; MSET {m}a 1 {m}b 2
MSETNX v 1 w 2; MSETNX v 1 x 2; MSETEX 2 v 1 x 2 EX 100; APPEND s 1; APPEND y 1; SETRANGE z 1 a
SETRANGE z 1 ; INCR n; DECR n; INCRBY n 5; DECRBY n 5; INCR z; INCRBYFLOAT f 1.5; GETEX n; GETEX n EX 9
GETEX n PERSIST; GETEX n PERSIST; GETEX n PXAT 1; GETDEL f; GETDEL f; DELIFEQ u 2; DELIFEQ u 1
EXPIRE y 100; EXPIRE y 200 NX; PERSIST y; PERSIST y; EXPIRE y -1; EXPIRE y 1; DEL {m}a {m}b {m}c; UNLINK z
RENAME s r; RENAME r t; RENAME t t; RENAMENX t v; RENAMENX t q; COPY q c; COPY q c; COPY q c REPLACE
COPY q c DB 2; MOVE q 1; MOVE q 1; GET absent; MGET absent v; EXISTS absent; LRANGE absent 0 1
RPUSH l a b; SET l 1; RPUSH k a; LPOP k; SADD e 1; SUNIONSTORE v e; HSET h a 1; HDEL h a; ZADD o 1 a
HMSET h a 1 b 2 c 3; HSETNX h a 1; HSETNX h d 1; HINCRBY h a 1; HINCRBYFLOAT h a 1; HDEL h z
HEXPIRE h 99 FIELDS 1 a; HPERSIST h FIELDS 1 a; HPERSIST h FIELDS 1 a; HEXPIRE h 0 FIELDS 2 a z
HGETEX h EX 99 FIELDS 1 b; HGETEX h PERSIST FIELDS 1 b; HGETEX h PXAT 1 FIELDS 1 b; HGETDEL h FIELDS 2 c d
HSETEX h EX 99 FIELDS 1 a 1; HSETEX h FNX FIELDS 1 a 1; HSETEX h KEEPTTL FIELDS 1 a 2
HSETEX h PXAT 1 FIELDS 1 a 1; HGETEX h FIELDS 1 a; SADD e 1; SADD e 2 3 4; SREM e 4; SREM e 4
SMOVE e g 1; SMOVE g v 1; SINTERSTORE g e e; SDIFFSTORE g e e; SDIFFSTORE g e e; SPOP e 0; SPOP e 1; SPOP e
SPOP v 5; SETBIT b 1 1; SETBIT b 1 1; BITFIELD b SET u8 8 0; BITFIELD b SET u8 8 0; BITOP NOT i b
BITOP OR i absent; PFADD p; PFADD p a; PFADD p a; PFCOUNT p; PFMERGE j p; SUNIONSTORE j absent
FLUSHDB; ZADD o 1 a
LPUSH j a b c; LINSERT j BEFORE a x; LSET j 0 y; LREM j 1 x; LTRIM j 0 1; LMOVE j i LEFT RIGHT; BLPOP j 1
SORT i ALPHA STORE j
ZINCRBY o 1 b; ZUNIONSTORE d 1 o; ZRANGESTORE d o 0 0; ZREM o a; ZPOPMIN o; ZREMRANGEBYRANK d 0 -1
XADD m 1-1 a b; XADD m MAXLEN 1 2-1 a b; XGROUP CREATE m g 0; XREADGROUP GROUP g c STREAMS m >
XDEL m 2-1; XSETID m 9-9; XGROUP DESTROY m g
EVAL redis.call('set',KEYS[1],1);redis.call('mset','a',1,'b',1,'c',1) 1 s
SELECT 1; DEL q; FLUSHALL";

#[test]
fn commands_announce_what_they_do_in_valkey() {
    as_in_valkey(|address| {
        let (mut client, mut listener) = (Client::connect(address), Client::connect(address));
        listener.run("PSUBSCRIBE *");
        let mut heard = Vec::new();
        for letters in ["KEAnm", "Eg", "K$x", "A"] {
            client.run_all(&["SELECT 0", &format!("CONFIG SET notify-keyspace-events {letters}")]);
            for line in COMMANDS.lines().flat_map(|line| line.split("; ")) {
                client.run_all(&[line, "PUBLISH end end"]);
                let messages = std::iter::repeat_with(|| listener.read().items()[2..].to_vec());
                let events = messages.take_while(|message| message[0].text() != "end");
                heard.push((format!("{letters}: {line}"), events.flatten().collect()));
            }
        }
        heard
    });
}

#[test]
fn settings_read_back_as_in_valkey() {
    let events = ["KEA", "mdetxzhsl$gEK", "nKg", "Q", ""].map(|letters| {
        format!("CONFIG SET notify-keyspace-events {letters}; CONFIG GET notify-keyspace-events\n")
    });
    let others = "CONFIG SET set-max-intset-entries 5 activedefrag no; CONFIG GET set-max-intset*
CONFIG SET hash-max-listpack-value 1kb; CONFIG GET hash-max-listpack-value; CONFIG SET save 1
CONFIG SET hz 20 rdbcompression perhaps; CONFIG GET hz; CONFIG SET list-max-listpack-size x
CONFIG SET slowlog-log-slower-than -2; CONFIG GET slowlog-max-len; CONFIG GET tracking-table*";
    as_in_valkey(|address| replies(&mut Client::connect(address), &(events.concat() + others)));
}

#[test]
fn keys_and_fields_that_expire_are_announced_without_a_request() {
    on_each_server(|server| {
        let (mut client, mut listener) = (server.client(), server.client());
        client.run("CONFIG SET notify-keyspace-events Kghx");
        listener.run("PSUBSCRIBE __keyspace@0__:*");
        let stories: [(&[&str], &[&str]); 3] = [
            (&["SET k v PX 20"], &["expire", "expired"]),
            (&["HSET h a 1 b 2", "HPEXPIRE h 20 FIELDS 1 a"], &["hset", "hexpire", "hexpired"]),
            (&["HPEXPIRE h 20 FIELDS 1 b"], &["hexpire", "hexpired", "del"]),
        ];
        for (lines, events) in stories {
            client.run_all(lines);
            events.iter().for_each(|it| assert_eq!(listener.read().items()[3], Value::bulk(it)));
        }
    });
}
