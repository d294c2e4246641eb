//! What access control knows about each command: its categories, and what it does to its keys.
//!
//! Most follows from the command's effect and its group in the manual. The lists here hold the
//! rest, and a test compares the outcome with Valkey's.

use std::sync::LazyLock;

use hashbrown::HashMap;

use crate::commands::{Command, Effect, Flag, Run, manual, table};
use crate::protocol::Args;

/// Valkey's, in its order, and then Heatsink's own.
pub const CATEGORIES: [&str; 24] = [
    "keyspace",
    "read",
    "write",
    "set",
    "sortedset",
    "list",
    "hash",
    "string",
    "bitmap",
    "hyperloglog",
    "geo",
    "stream",
    "pubsub",
    "admin",
    "fast",
    "slow",
    "blocking",
    "dangerous",
    "connection",
    "transaction",
    "scripting",
    "hot",
    "lease",
    "peer",
];

const FAST: &str = "append auth bitfield_ro bzpopmax bzpopmin dbsize decr decrby delex delifeq \
    digest discard echo exists expire expireat expiretime get getbit getdel getex getset hdel \
    hello hexists hexpire hexpireat hexpiretime hget hgetdel hgetex hincrby hincrbyfloat hlen \
    hmget hmset hpersist hpexpire hpexpireat hpexpiretime hpttl hset hsetex hsetnx hstrlen httl \
    incr incrby incrbyfloat increx lease.extend lease.fail lease.get lease.release llen lpop lpush \
    lpushx mget move multi persist pexpire pexpireat pexpiretime pfadd ping pttl publish quit \
    readonly readwrite renamenx reset rpop rpush rpushx sadd scard select setnx sismember \
    smismember smove spop spublish srem strlen swapdb time touch ttl type unlink unwatch watch \
    xack xadd xautoclaim xclaim xdel xlen xsetid zadd zcard zcount zincrby zlexcount zmscore \
    zpopmax zpopmin zrank zrem zrevrank zscore asking role";

/// The commands whose effect and group say too little, with all their categories but the speed.
const EXCEPTIONS: &[(&str, &str)] = &[
    ("admin dangerous connection", "client|kill client|list client|no-evict client|unblock"),
    ("keyspace read dangerous", "keys"),
    ("keyspace write dangerous", "flushall flushdb restore swapdb"),
    ("keyspace read", "dbsize"),
    ("read", "memory|usage"),
    ("read set sortedset list dangerous", "sort_ro"),
    ("write set sortedset list dangerous", "sort"),
    ("blocking connection", "wait waitaof"),
    (
        "connection",
        "asking cluster.table zone.join command command|count command|docs command|getkeys command|getkeysandflags \
         command|help command|info command|list",
    ),
    ("dangerous", "info"),
    ("read hot", "hot.list zone.read"),
    ("write lease", "lease.extend lease.fail lease.release"),
    (
        "",
        "acl|cat acl|genpass acl|help acl|whoami cluster|countkeysinslot cluster|getkeysinslot \
         cluster|help cluster|info cluster|keyslot cluster|myid cluster|myshardid cluster|nodes \
         cluster|shards cluster|slots config|help memory|help pubsub|help \
         slowlog|help time",
    ),
];

/// What commands need for their first key and for the others. Any other that writes needs both
/// rights for all its keys, and any other that does not needs the right to read them.
const NEEDS: &[(Need, Need, &str)] = &[
    (
        Need::ANY,
        Need::ANY,
        "exists hexists hlen hstrlen llen memory|usage object|encoding object|freq \
         object|idletime object|refcount scard sismember strlen touch type watch xlen zcard",
    ),
    (Need::READ, Need::READ, "pfcount xreadgroup"),
    (
        Need::WRITE,
        Need::WRITE,
        "append del delex delifeq expire expireat hdel hexpire hexpireat hmset hpersist hpexpire \
         hpexpireat hset hsetex hsetnx lease.extend lease.fail lease.release lease.set linsert \
         lpush lpushx lrem lset ltrim mset msetex msetnx persist pexpire pexpireat pfadd psetex \
         restore rpush rpushx sadd set setex setnx setrange srem unlink xack xadd xautoclaim \
         xclaim xdel xgroup|create xgroup|createconsumer xgroup|delconsumer xgroup|destroy \
         xgroup|setid xsetid xtrim zadd zrem zremrangebylex zremrangebyrank zremrangebyscore",
    ),
    (
        Need::WRITE,
        Need::READ,
        "bitop sdiffstore sinterstore sunionstore zdiffstore zinterstore zrangestore zunionstore",
    ),
    (Need::READ, Need::WRITE, "copy sort"),
    (Need::BOTH, Need::WRITE, "blmove brpoplpush lmove rename renamenx rpoplpush smove"),
    (Need::BOTH, Need::READ, "pfmerge"),
    // Whoever takes a lease makes others wait for its write.
    (Need::BOTH, Need::BOTH, "lease.get"),
];

/// Rights to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need(u8);

impl Need {
    /// Either right will do, since the command shows only that the key is there, or its size.
    pub const ANY: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const BOTH: Self = Self(3);

    #[inline]
    pub fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a command's arguments add to its needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quirk {
    None,
    /// SET reads if it has the option GET.
    Set,
    /// BITFIELD only reads if all it has is GET.
    Bitfield,
    /// The arguments up to this one are channels.
    Channels(usize),
    Patterns,
    Select,
    Move,
    Copy,
    SwapDb,
    AllDatabases,
    /// It gives or changes any data, without naming it.
    Everything,
    /// From its second argument on it is another request, whose rights are all that it needs.
    Wraps,
}

pub struct Traits {
    /// Its place among all commands and subcommands.
    pub(super) index: usize,
    categories: u32,
    /// Whether it works in the selected database.
    pub(super) uses_database: bool,
    needs: [Need; 2],
    pub(super) quirk: Quirk,
}

fn lists(names: &str, command: &Command) -> bool {
    names.split(' ').any(|name| name == command.name)
}

fn bit(category: &str) -> u32 {
    CATEGORIES.iter().position(|it| *it == category).map_or(0, |place| 1 << place)
}

fn categories(command: &Command) -> u32 {
    let speed = bit(if lists(FAST, command) { "fast" } else { "slow" });
    if let Some((names, _)) = EXCEPTIONS.iter().find(|it| lists(it.1, command)) {
        return names.split(' ').fold(speed, |all, name| all | bit(name));
    } else if matches!(command.run, Run::Subcommands(_)) {
        return speed;
    }
    let admin = bit("admin") | bit("dangerous");
    let group = match manual::entry(command).map_or("", |entry| entry.group) {
        _ if is_peer(command) => return speed | admin | bit("peer"),
        "generic" => bit("keyspace"),
        "transactions" => bit("transaction"),
        "sorted-set" => bit("sortedset"),
        group if bit(group) != 0 => bit(group),
        // What nobody has thought about is for administrators.
        _ => return speed | admin,
    };
    let effect = match command.effect {
        _ if command.has(Flag::Script) => 0,
        Effect::None => 0,
        Effect::Read => bit("read"),
        Effect::Write | Effect::Grow => bit("write"),
    };
    speed | group | effect | if command.has(Flag::Parks) { bit("blocking") } else { 0 }
}

fn is_peer(command: &Command) -> bool {
    command.has(Flag::Peer) || command.name.starts_with("peer.")
}

impl Traits {
    fn new(index: usize, command: &Command) -> Self {
        let usual = if command.writes() { Need::BOTH } else { Need::READ };
        let needs = NEEDS.iter().find(|it| lists(it.2, command));
        let quirk = match command.name {
            "set" => Quirk::Set,
            "bitfield" => Quirk::Bitfield,
            "publish" | "spublish" => Quirk::Channels(1),
            "subscribe" | "ssubscribe" => Quirk::Channels(usize::MAX),
            "psubscribe" => Quirk::Patterns,
            "select" => Quirk::Select,
            "move" => Quirk::Move,
            "copy" => Quirk::Copy,
            "swapdb" => Quirk::SwapDb,
            "zone.read" => Quirk::Wraps,
            "flushall" => Quirk::AllDatabases,
            name if is_peer(command) || name.starts_with("backup") => Quirk::Everything,
            _ => Quirk::None,
        };
        let categories = categories(command);
        let on_data = categories & (bit("keyspace") | bit("read") | bit("write")) != 0;
        Self {
            index,
            categories,
            uses_database: on_data || command.keys.are_named(),
            needs: needs.map_or([usual; 2], |it| [it.0, it.1]),
            quirk,
        }
    }

    /// `command` must be in the table.
    #[inline]
    pub fn of(command: &Command) -> &'static Self {
        let index = &*INDEX;
        // A constant may have copies, but requests are resolved to the one that is listed.
        let place = index.by_address.get(&std::ptr::from_ref(command).addr());
        &index.traits[*place.unwrap_or_else(|| &index.by_name[command.name])]
    }

    /// How many commands and subcommands there are.
    pub(super) fn count() -> usize {
        INDEX.traits.len()
    }

    pub fn categories(&self) -> impl Iterator<Item = &'static str> {
        CATEGORIES.into_iter().filter(|name| self.is_in(name))
    }

    /// `category` is in lower case.
    pub fn is_in(&self, category: &str) -> bool {
        self.categories & bit(category) != 0
    }

    /// What a request needs for its first key, and for the others.
    #[inline]
    pub fn needs(&self, args: Args<'_>) -> [Need; 2] {
        let has = |first, word: &[u8]| args.from(first).any(|it| it.eq_ignore_ascii_case(word));
        match self.quirk {
            Quirk::Set if has(3, b"get") => [Need::BOTH; 2],
            Quirk::Bitfield if !has(2, b"set") && !has(2, b"incrby") => [Need::READ; 2],
            _ => self.needs,
        }
    }
}

#[derive(Default)]
struct Index {
    traits: Vec<Traits>,
    by_name: HashMap<&'static str, usize>,
    by_address: HashMap<usize, usize>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::default();
    for command in every_command() {
        let place = index.traits.len();
        index.traits.push(Traits::new(place, command));
        index.by_name.insert(command.name, place);
        index.by_address.insert(std::ptr::from_ref(command).addr(), place);
    }
    index
});

/// Every command and subcommand that a request can be resolved to.
pub(super) fn every_command() -> impl Iterator<Item = &'static Command> {
    let listed = table::with_internal().filter_map(|command| table::named(command.name.as_bytes()));
    listed.flat_map(|command| std::iter::once(command).chain(command.subcommands()))
}
