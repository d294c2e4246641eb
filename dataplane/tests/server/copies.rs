//! Copies of hot keys on cores that do not own them.

use std::thread;
use std::time::Duration;

use crate::harness::{Client, Engine, Launch, Server, Value, wait_until};

/// The core, of two, that gets the first connection.
const FIRST: usize = 1;

/// A hash tag whose keys belong to `core` of two.
fn tag(core: usize) -> String {
    let owner = |tag: &String| heatsink_wire::core_of(heatsink_wire::bucket(tag.as_bytes()), 2);
    (0..).map(|n| format!("{{{n}}}")).find(|tag| owner(tag) == core).unwrap()
}

/// `N` connections, on each of two cores in turn.
fn clients<const N: usize>(server: &Server) -> [Client; N] {
    [(); N].map(|()| {
        let mut client = server.client();
        client.run("PING");
        client
    })
}

/// Repeats a read until a copy serves it, and returns that reply.
#[track_caller]
fn from_a_copy(client: &mut Client, line: &str) -> Value {
    let mut reply = Value::Null;
    wait_until(&format!("a copy to serve {line}"), || {
        let hits = client.info("hot_copy_hits");
        reply = client.run_all(&[line; 16]).remove(15);
        client.info("hot_copy_hits") >= hits + 16
    });
    reply
}

#[test]
fn a_copy_of_each_type_answers_as_its_owner_does_and_ends_with_a_write() {
    // What adds element `#`, a further write, and reads of which the first shows that write.
    let types = [
        ("APPEND K #", "SETBIT K 1 1", "GET K; STRLEN K; GETRANGE K 1 3; BITCOUNT K; BITPOS K 1"),
        ("RPUSH K #", "LSET K 1 x", "LRANGE K 0 -1; LLEN K; LINDEX K -1; LPOS K 2; SORT_RO K"),
        ("SADD K m#", "SREM K m1", "SISMEMBER K m1; SCARD K; SMISMEMBER K m2 x"),
        ("ZADD K # m#", "ZINCRBY K 9 m1", "ZRANGE K 0 -1 WITHSCORES; ZRANK K m2; ZCOUNT K 1 2"),
        (
            "HSET K f# #",
            "HEXPIRE K 900 FIELDS 1 f1",
            "HEXPIRETIME K FIELDS 1 f1; HGET K f2; HLEN K",
        ),
        ("XADD K 1-# f v", "XGROUP CREATE K g 0", "XINFO GROUPS K; XRANGE K - +; XLEN K"),
    ];
    let server = Server::start(2, Engine::Durable);
    let [mut owner, mut reader] = clients(&server);
    owner.run("HOT.MARK NAMESPACE");
    for (number, (add, write, reads)) in types.into_iter().enumerate() {
        for len in [3, 600] {
            let key = format!(" {}{number}:{len}", tag(FIRST));
            let on_key = |line: &str| line.replacen(" K", &key, 1);
            let adds = (1..=len).map(|n| on_key(add).replace('#', &n.to_string()));
            owner.run_all(&adds.chain([on_key("EXPIRE K 900")]).collect::<Vec<_>>());
            let reads = format!("{reads}; TYPE K; PEXPIRETIME K; OBJECT ENCODING K");
            let reads: Vec<_> = reads.split("; ").map(on_key).collect();
            for read in &reads {
                assert_eq!(from_a_copy(&mut reader, read), owner.run(read), "{read}");
            }
            let ttl = from_a_copy(&mut reader, &on_key("TTL K")).integer();
            assert!((600..=900).contains(&ttl), "{ttl}");

            let old = from_a_copy(&mut reader, &reads[0]);
            let new = owner.run_all(&[&on_key(write), &reads[0]]).remove(1);
            assert_ne!(new, old, "{write}");
            assert_eq!(reader.run(&reads[0]), new, "{write}");
            assert_eq!(from_a_copy(&mut reader, &reads[0]), new, "{write}");
        }
    }
}

#[test]
fn a_copy_never_shows_a_field_that_has_expired() {
    let server = Server::start(2, Engine::Memory);
    let [mut owner, mut reader] = clients(&server);
    owner.run("HOT.MARK NAMESPACE");
    for len in [2, 600] {
        let key = format!("{}{len}", tag(FIRST));
        owner.run_all(&(0..len).map(|n| format!("HSET {key} {n} v")).collect::<Vec<_>>());
        let count = format!("HLEN {key}");
        owner.run(&format!("HPEXPIRE {key} 300 FIELDS 1 0"));
        from_a_copy(&mut reader, &count);
        // A key of the reader's own core shows the time, whether or not the owner has looked.
        let deadline = owner.run(&format!("HPEXPIRETIME {key} FIELDS 1 0")).items()[0].integer();
        let clock = tag(1 - FIRST);
        reader.run(&format!("SET {clock} v PXAT {}", deadline.max(0) + 1));
        wait_until("the deadline", || {
            let replies = reader.run_all(&[&format!("EXISTS {clock}"), &count]);
            let is_over = replies[0].integer() == 0;
            assert!(!is_over || replies[1].integer() == len - 1, "{replies:?}");
            is_over
        });
        assert!(from_a_copy(&mut reader, &format!("HGET {key} 0")).is_null());
    }
}

#[test]
fn a_key_that_copies_serve_stays_hot() {
    let launch = Launch::new(2, Engine::Memory).with("hot-period-ms", 20);
    let server = launch.with("hot-requests-per-sec", 10).start();
    let [mut owner, mut reader] = clients(&server);
    let read = format!("GET {}", tag(FIRST));
    from_a_copy(&mut reader, &read);
    // The listed reads, many periods on, can only be those that the copy served.
    let mut periods = 0;
    wait_until("periods in which no read reached the owner", || {
        let crossed = owner.info("cross_core_requests");
        for _ in 0..10 {
            reader.run(&read);
            thread::sleep(Duration::from_millis(8));
        }
        let listed = owner.run("HOT.LIST READS");
        let is_hot = listed.items().first().is_some_and(|key| key.field("hot").integer() == 1);
        periods += usize::from(is_hot && owner.info("cross_core_requests") == crossed);
        periods == 15
    });
}

#[test]
fn a_move_into_a_copied_key_of_another_database_keeps_the_order() {
    let server = Server::start(2, Engine::Memory);
    let [mut mover, mut reader, _third, mut writer] = clients(&server);
    let [key, near, long] = ["key", "near", "long"].map(|name| tag(FIRST) + name);
    let (far, read) = (tag(1 - FIRST), format!("EXISTS {key}"));
    mover.run_all(&[format!("SET {key} v"), format!("SET {long} {}", "x".repeat(4000))]);
    reader.run_all(&["SELECT 1", &format!("HOT.MARK KEY {key}")]);
    from_a_copy(&mut reader, &read);

    // The first command keeps the owner from seeing the MSET until it has run the other two.
    let slow = format!("LCS {long} {long} LEN");
    mover.send_lines(&[slow, format!("MOVE {key} 1"), format!("EXISTS {near}")]);
    thread::sleep(Duration::from_millis(10));
    writer.send_lines(&[format!("MSET {near} 1 {far} 1")]);
    wait_until("the MSET", || {
        reader.run_all(&["SELECT 0", &format!("EXISTS {far}"), "SELECT 1"])[1].integer() == 1
    });
    let saw_the_move = reader.run(&read).integer() == 1;
    let move_came_first = mover.read_many(3)[2].integer() == 0;
    assert!(saw_the_move || !move_came_first);
}
