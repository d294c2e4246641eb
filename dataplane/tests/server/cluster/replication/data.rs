//! Every kind of value reaches the other copies: shipped as it changes, and copied whole.

use super::{key_on, persist, three_with_one_backup};
use crate::harness::{Client, Cluster, Engine, Router, Server, Value, wait_until};

/// Each group of keys has one of every kind, small and large, in a bucket of its own.
const GROUPS: usize = 12;
const FAR: u64 = 4_000_000_000_000;

fn many(count: usize, each: impl Fn(usize) -> String) -> String {
    (0..count).map(each).collect::<Vec<_>>().join(" ")
}

/// Each round changes every key of a group. The first makes them.
fn writes(group: usize, round: usize) -> Vec<String> {
    let (k, r) = (format!("{{{group}}}"), round);
    let mut lines = vec![
        format!("SET {k}text round{r} PXAT {}", FAR + r as u64),
        format!("INCRBY {k}counter 7"),
        format!("SETRANGE {k}pages {} round{r}", 70_000 + 9_000 * r),
        format!("SETBIT {k}pages {} 1", 11 * r),
        format!("PFADD {k}sketch {}", many(50, |n| format!("{r}.{n}"))),
        format!("SET {k}gone{r} soon"),
        format!("DEL {k}gone{}", r.wrapping_sub(1)),
    ];
    for (size, count) in [("small", 3), ("large", 600)] {
        let count = if round == 0 { count } else { 3 };
        let k = format!("{k}{size}");
        lines.extend([
            format!("HSET {k}hash {}", many(count, |n| format!("f{r}.{n} v{n}"))),
            format!("HPEXPIREAT {k}hash {FAR} FIELDS 1 f{r}.1"),
            format!("HDEL {k}hash f{r}.2"),
            format!("RPUSH {k}list {}", many(count, |n| format!("{r}.{n:-<40}"))),
            format!("LPOP {k}list"),
            format!("SADD {k}set {}", many(count, |n| format!("m{r}.{n}"))),
            format!("SREM {k}set m0.{r}"),
            format!("ZADD {k}zset {}", many(count, |n| format!("{n} m{r}.{n}"))),
            format!("ZPOPMIN {k}zset"),
            format!("PEXPIREAT {k}zset {}", FAR + r as u64),
            format!("COPY {k}set {k}copy REPLACE"),
        ]);
        let add = |n| format!("XADD {k}stream {}-{n} field {n:-<100}", r + 1);
        lines.extend((0..count.min(60)).map(add));
        lines.push(format!("XDEL {k}stream {}-1", r + 1));
    }
    lines
}

fn reads(group: usize) -> Vec<String> {
    let k = format!("{{{group}}}");
    let mut lines: Vec<_> = ["text", "counter", "pages", "sketch", "gone0", "gone1", "gone2"]
        .iter()
        .flat_map(|name| [format!("GET {k}{name}"), format!("PEXPIRETIME {k}{name}")])
        .collect();
    for k in ["small", "large"].map(|size| format!("{k}{size}")) {
        lines.extend([
            format!("HGETALL {k}hash"),
            format!("HPEXPIRETIME {k}hash FIELDS 3 f0.0 f0.1 f1.1"),
            format!("LRANGE {k}list 0 -1"),
            format!("SMEMBERS {k}set"),
            format!("SMEMBERS {k}copy"),
            format!("ZRANGE {k}zset 0 -1 WITHSCORES"),
            format!("PEXPIRETIME {k}zset"),
            format!("XRANGE {k}stream - +"),
            format!("XLEN {k}stream"),
        ]);
    }
    lines
}

/// A cluster, and a single node that is given the same writes.
struct Pair {
    cluster: Cluster,
    model: Client,
    _single: Server,
    rounds: usize,
}

/// Runs lines for one bucket as a transaction, which is repeated only if it has not run.
fn transact(cluster: &mut Cluster, db: usize, lines: &[String]) -> Vec<Value> {
    let key = lines[0].split(' ').nth(1).unwrap();
    let all = [&[format!("SELECT {db}"), "MULTI".into()], lines, &["EXEC".into()]].concat();
    crate::harness::wait_for("a transaction to run", || {
        let node = cluster.primary_of(key);
        let mut client = Client::try_connect(cluster.nodes[node].address()).ok()?;
        let Some(Value::Array(replies)) = client.run_all(&all).pop() else { return None };
        Some(replies)
    })
}

impl Pair {
    fn new(cluster: Cluster) -> Self {
        let single = Server::start(1, Engine::Memory);
        Self { cluster, model: single.client(), _single: single, rounds: 0 }
    }

    fn both(&mut self, group: usize, lines: &[String]) {
        let db = group % 3 * 7;
        assert_eq!(self.model.run(&format!("SELECT {db}")), Value::ok());
        let replies =
            transact(&mut self.cluster, db, lines).into_iter().zip(self.model.run_all(lines));
        for (line, (mut got, mut wanted)) in lines.iter().zip(replies) {
            assert!(!matches!(wanted, Value::Error(_)), "{line}: {wanted:?}");
            if let (true, Value::Array(got), Value::Array(wanted)) =
                (line.starts_with("HGETALL") || line.starts_with("SMEMBERS"), &mut got, &mut wanted)
            {
                got.sort();
                wanted.sort();
            }
            assert_eq!(got, wanted, "{line:.60} after {} rounds", self.rounds);
        }
    }

    fn write(&mut self) {
        (0..GROUPS).for_each(|group| self.both(group, &writes(group, self.rounds)));
        self.rounds += 1;
    }

    fn check(&mut self) {
        (0..GROUPS).for_each(|group| self.both(group, &reads(group)));
    }

    /// Grows the cluster under writes, and then leaves only what was copied to the new node and to
    /// one other.
    fn grow_and_lose(&mut self, between: impl Fn(&mut Cluster)) {
        self.write();
        self.write();
        between(&mut self.cluster);
        self.cluster.add();
        self.write();
        self.cluster.settle();
        between(&mut self.cluster);
        self.write();
        self.cluster.nodes[0].kill();
        self.check();
        self.write();
        self.check();
    }
}

#[test]
fn every_type_survives_copying_and_failover_in_memory() {
    let cluster =
        Cluster::start_with(2, &[("replicas", "1"), ("min-in-sync", "1"), ("engine", "memory")]);
    Pair::new(cluster).grow_and_lose(|_| {});
}

#[test]
fn every_type_survives_copying_and_failover_from_disk() {
    let cluster = Cluster::start_with(2, &[("replicas", "1"), ("min-in-sync", "1")]);
    Pair::new(cluster).grow_and_lose(|cluster| {
        for mut client in cluster.nodes.iter().map(Server::client) {
            assert_eq!(client.run("CONFIG SET maxmemory 1"), Value::ok());
            wait_until("every row to leave memory", || client.info("resident_keys") == 0);
            assert_eq!(client.run("CONFIG SET maxmemory 100kb"), Value::ok());
        }
    });
}

#[test]
fn a_node_lists_and_flushes_only_the_keys_that_it_serves() {
    let mut cluster = three_with_one_backup(&[]);
    let mut router = cluster.router();
    let keys: Vec<_> = (0..150).map(|n| format!("key{n}")).collect();
    keys.iter().for_each(|key| assert_eq!(router.run(&format!("SET {key} 1")), Value::ok()));
    let listed = |cluster: &Cluster, node: usize| {
        let mut client = cluster.nodes[node].client();
        let names = |keys: &Value| {
            let mut names: Vec<_> = keys.items().iter().map(|it| it.text().to_owned()).collect();
            names.sort();
            names
        };
        let keys = names(&persist(&mut client, "KEYS *"));
        assert_eq!(names(&persist(&mut client, "SCAN 0 COUNT 1000").items()[1]), keys);
        assert_eq!(persist(&mut client, "DBSIZE").integer(), keys.len() as i64);
        let random = persist(&mut client, "RANDOMKEY");
        assert!(if keys.is_empty() {
            random.is_null()
        } else {
            keys.contains(&random.text().into())
        });
        keys
    };
    let lists = [0, 1, 2].map(|node| listed(&cluster, node));
    assert_eq!(lists.concat().len(), keys.len());

    // A value of several pieces, and a key that expires on its primary alone.
    let (large, brief) = (key_on(&mut cluster, 1, "large"), key_on(&mut cluster, 1, "brief"));
    assert_eq!(persist(&mut cluster.nodes[1].client(), "FLUSHALL"), Value::ok());
    let value = "0123456789".repeat(300_000);
    assert_eq!(router.run(&format!("SET {large} {value}")), Value::ok());
    assert_eq!(router.run(&format!("SET {brief} 1 PX 1")), Value::ok());
    let expired = |node: usize| cluster.nodes[node].client().info("expired_keys");
    wait_until("the key to expire", || expired(1) == 1);
    assert_eq!(expired(0) + expired(2), 0);

    assert!(cluster.nodes[1].terminate().success());
    let mut router = cluster.router();
    let exists =
        |router: &mut Router, key: &str| router.run(&format!("EXISTS {key}")).integer() == 1;
    keys.iter()
        .for_each(|key| assert_eq!(exists(&mut router, key), !lists[1].contains(key), "{key}"));
    assert_eq!(router.run(&format!("GET {large}")), Value::bulk(value));
    let left = [0, 2].map(|node| listed(&cluster, node).len());
    assert_eq!(left[0] + left[1], lists[0].len() + lists[2].len() + 1);
}
