//! Nodes that die, stall and come back.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::{key_on, persist};
use crate::harness::{Cluster, Router, Value, wait_for, wait_until};

const COUNTERS: usize = 24;

/// Counts up until told to stop. Each reply must lie between the increments that were acknowledged
/// and those that were sent.
fn count(mut router: Router, writer: usize, rounds: &AtomicUsize, stop: &AtomicBool) {
    let mut bounds = [(0, 0); COUNTERS];
    while !stop.load(SeqCst) {
        for (counter, (least, most)) in bounds.iter_mut().enumerate() {
            *most += 1;
            if let Ok(reply) = router.try_run(&format!("INCR {writer}:{counter}")) {
                assert!((*least + 1..=*most).contains(&reply.integer()), "{reply:?} after {least}");
                (*least, *most) = (reply.integer(), reply.integer());
            }
        }
        rounds.fetch_add(1, SeqCst);
    }
}

/// Ends the writers, even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn no_acknowledged_write_is_lost_when_one_node_dies_or_all_do() {
    let mut cluster = Cluster::start(3);
    let (rounds, stop) = ([0, 0, 0].map(AtomicUsize::new), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        for (writer, rounds) in rounds.iter().enumerate() {
            let (router, stop) = (cluster.router(), &stop);
            scope.spawn(move || count(router, writer, rounds, stop));
        }
        let go_round = || {
            for rounds in &rounds {
                let before = rounds.load(SeqCst);
                wait_until("every counter to be written", || rounds.load(SeqCst) >= before + 2);
            }
        };
        go_round();
        cluster.nodes[1].kill();
        go_round();
        cluster.nodes[1].restart();
        cluster.settle();
        // The buckets that nobody has written were kept.
        let copies = [0, 2].map(|node| cluster.nodes[node].client().info("repl_copies_sent"));
        assert!(copies[0] + copies[1] < 512, "{copies:?}");
        go_round();
        cluster.nodes.iter_mut().for_each(|node| node.kill());
        cluster.nodes.iter_mut().for_each(|node| node.restart());
        go_round();
    });
}

#[test]
fn a_primary_that_wakes_from_a_stall_shows_nothing_stale() {
    let mut cluster = Cluster::start(3);
    let key = key_on(&mut cluster, 2, "key");
    let (mut stalled, mut other) = (cluster.nodes[2].client(), cluster.nodes[0].client());
    assert_eq!(persist(&mut stalled, &format!("SET {key} old")), Value::ok());
    cluster.nodes[2].process.signal(libc::SIGSTOP);
    let heir = wait_for("a failover", || Some(cluster.primary_of(&key)).filter(|&it| it != 2));
    if heir != 0 {
        other = cluster.nodes[heir].client();
    }
    wait_until("the heir to serve", || other.run(&format!("SET {key} new")) == Value::ok());
    stalled.send_lines(&[format!("GET {key}")]);
    cluster.nodes[2].process.signal(libc::SIGCONT);
    let reply = stalled.read();
    assert!(matches!(reply, Value::Error(_)) || reply == Value::bulk("new"), "{reply:?}");
}

#[test]
fn writes_need_a_backup_but_not_etcd() {
    let mut cluster = Cluster::start_with(2, &[("replicas", "1")]);
    let (key, mut client) = (key_on(&mut cluster, 0, "key"), cluster.nodes[0].client());
    assert_eq!(persist(&mut client, &format!("SET {key} 0")), Value::ok());
    cluster.etcd.kill();
    // For longer than any lease lasts.
    let until = std::time::Instant::now() + std::time::Duration::from_secs(3);
    let mut count = 0;
    while std::time::Instant::now() < until {
        count += 1;
        assert_eq!(client.run(&format!("INCR {key}")), Value::Integer(count));
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    cluster.etcd.restart();

    cluster.nodes[1].process.signal(libc::SIGSTOP);
    client.send_lines(&[format!("INCR {key}")]);
    let reply = client.try_read();
    assert!(!matches!(reply, Ok(Value::Integer(_))), "one copy was enough for {reply:?}");
    let mut client = cluster.nodes[0].client();
    for write in [
        format!("DEL {key}"),
        "FLUSHDB".into(),
        format!("EVAL \"redis.call('DEL',KEYS[1])\" 1 {key}"),
    ] {
        let words: Vec<_> = write.split(' ').map(|word| word.trim_matches('"')).collect();
        assert!(client.call(&words).error().starts_with("NOREPLICAS"), "{write}");
    }
    let flushed = client.call(&["EVAL", "return redis.call('FLUSHDB')", "0"]);
    assert!(flushed.error().starts_with("ERR"), "a client would repeat it after {flushed:?}");
    assert!((count..=count + 1).contains(&client.run(&format!("GET {key}")).integer()));
    cluster.nodes[1].process.signal(libc::SIGCONT);
    assert!(persist(&mut client, &format!("INCR {key}")).integer() > count);
}
