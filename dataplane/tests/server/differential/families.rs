//! What is sent. `template.rs` explains the notation.

pub const STRINGS: &[&str] = &[
    "SET $key $value",
    "SET $key $int",
    "SET $key $value {NX|XX|IFEQ $value|} {GET|} {EX $secs|PX $millis|KEEPTTL|}",
    "SET $key $value {EXAT $unixsecs|PXAT $unixmillis} {NX|XX|GET|}",
    "SET $key $value {NX|XX|IFEQ $int|KEEPTTL|EX $secs} {NX|XX|IFEQ $int|KEEPTTL|EX $secs|PX $millis}",
    "SET a 1; SET a $value IFEQ {1|2} {GET|}",
    "{GET|GET|STRLEN|GETDEL} $key",
    "{SETNX|GETSET|APPEND|DELIFEQ} $key $value",
    "SET b 1; DELIFEQ b {1|2}",
    "{SETEX $key $secs|PSETEX $key $millis} $value",
    "GETEX $key {EX $secs|PX $millis|EXAT $unixsecs|PXAT $unixmillis|PERSIST|} {PERSIST|EX $secs||||}",
    "MGET $key {$key|} {$key $key $key|}",
    "{MSET|MSETNX} $key $value {$key $value|} {$key $value|}",
    "MSETEX {1 $key $value|2 $key $value $key $value} {NX|XX|} {EX $secs|EXAT 7258118401|KEEPTTL|}",
    // Valkey stores a key whose deadline has passed, and counts it until something looks at it.
    "!SET past 1; !MSETEX 1 past 2 PXAT $unixmillis; !GET past",
    "MSETEX {0|-1|x|3|2147483648|9223372036854775807|1} $key $value {GET|IFEQ 1|NX XX|NX NX|}",
    "{INCR|DECR} $key",
    "{INCRBY|DECRBY} $key $int",
    "{GETRANGE|SUBSTR} $key $index $index",
    "SETRANGE $key $offset $value",
    "!MSET key:1 $letters key:2 $letters; \
     LCS key:1 {key:2|key:2|key:1|absent} {LEN|IDX|IDX|} {MINMATCHLEN $int|} {WITHMATCHLEN|}",
];

pub const FLOATS: &[&str] =
    &["INCRBYFLOAT $key $float", "SET $key $float; !GET $key", "!DEL a; INCRBYFLOAT a $float"];

pub const KEYS: &[&str] = &[
    "{DEL|UNLINK|EXISTS|TOUCH} $key {$key|} {$key $key|}",
    "{TYPE|PERSIST} $key",
    "{TTL|PTTL|EXPIRETIME|PEXPIRETIME} $key",
    "{EXPIRE $key $secs|PEXPIRE $key $millis} {NX|XX|GT|LT|} {XX|GT|||}",
    "{EXPIREAT $key $unixsecs|PEXPIREAT $key $unixmillis} {NX|XX|GT|LT|} {LT||||}",
    "{RENAME|RENAMENX} $key $key",
    "COPY $key $key {DB $db|} {REPLACE|}",
    "MOVE $key $db",
    "{KEYS $pattern|DBSIZE|RANDOMKEY}",
    "!SCAN {0|0|0|x|-1} {MATCH $pattern|} {TYPE {string|STRING|hash|bogus}|} COUNT {1000|1000|0|x}",
    "!SET c {12|-0|hello}; OBJECT {ENCODING c|ENCODING absent|REFCOUNT absent|FREQ absent|BOGUS c}",
    "{SWAPDB $db $db|SELECT $db|SELECT 0|{FLUSHDB|FLUSHDB|FLUSHALL} {SYNC|ASYNC|}}",
];

pub const TRANSACTIONS: &[&str] = &[
    "{MULTI|WATCH $key {$key|}}",
    "{EXEC|EXEC|EXEC|DISCARD|UNWATCH}",
    "WATCH $key; MULTI",
    "EXEC",
];

/// Commands about the connection that are the same in every protocol.
pub const SESSION: &[&str] = &[
    "{PING|PING $value|ECHO $value|READONLY|READWRITE|BOGUS {$letters|}}",
    "CLIENT {GETNAME|SETNAME {$letters|$spaced}|SETINFO {LIB-NAME|lib-ver|x} {$letters|$spaced}}",
    "{CLIENT {NO-EVICT|NO-TOUCH} {ON|OFF|x}|CLIENT CAPA x|AUTH {default|other|} secret}",
    "!CLIENT {KILL|LIST} {ID {0|x|99999 99998}|TYPE {x|replica}|USER x|MAXAGE {0|x|99999}|\
     IDLE {-1|99999}|DB {x|16}|SKIPME x|FLAGS {Q|S}|CAPA x|NOT-USER default|ADDR x|NAME nobody|x}",
    "!COMMAND GETKEYS {GET|GET a|MSET a 1 b 2|MSETEX {1|2|3} a 1 b 2|COPY a b|OBJECT FREQ a|PING|x}",
    "!CONFIG {GET {databases|DataBases|dat*ses|bogus}|SET {bogus 1|maxclients x|databases 3}}",
];

pub const CONNECTION: &[&str] =
    &["{RESET|HELLO {2|3|4|x|} {AUTH {default|other} secret|} {SETNAME {$letters|$spaced}|}}"];

/// It includes only those other commands on which Redis and Valkey agree.
pub const REDIS_ONLY: &[&str] = &[
    "INCREX $key {BYINT $int|} {LBOUND $int|} {UBOUND $int|} {SATURATE|}",
    "INCREX $key {UBOUND $int|} {SATURATE|} \
     {EX $secs|PX $millis|EXAT $unixsecs|PXAT $unixmillis|PERSIST|} {ENX|}",
    "INCREX $key {ENX|SATURATE|BYINT $int|LBOUND $int|EX $secs|PERSIST} \
     {ENX|SATURATE|BYINT $int|LBOUND $int|EX $secs|PERSIST}",
    "{DIGEST|GET|PEXPIRETIME|DELEX} $key",
    "!SET $key {$value|$int|$int|10}",
    "DELEX $key {IFEQ $int|IFNE $int|{IFDEQ|IFDNE} {d60873a37f446dc5|D60873A37F446DC5|x}|IF x}",
    "!SET a {12.5|1}; !{DELEX a|SET a $int} {IFDEQ|IFDNE} {d60873a37f446dc5|D60873A37F446DC5|x}",
    "!SET $key $int {NX|||} {IFNE $int|{IFDEQ|IFDNE} d60873a37f446dc5} {GET|EX $secs|}",
];

pub const BOUNDED_FLOATS: &[&str] = &[
    "INCREX $key BYFLOAT $float {LBOUND $float|} {UBOUND $float|} {SATURATE|} {EX $secs|}",
    "!SET $key $float; !GET $key",
];
