//! A cluster's life under writes: failures, returns, growth and drains.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use heatsink::cluster::{Health, NodeId, Table};

use super::support::{QUICK, assert_refused, assert_says, operate};
use crate::harness::{Cluster, Engine, Etcd, Launch, Router, Value, cluster_info, wait_until};

const COUNTERS: usize = 24;

#[derive(Default)]
struct Progress {
    stopped: AtomicBool,
    /// How often every counter has been written.
    laps: AtomicU64,
    /// Writes whose outcome is unknown.
    unknown: AtomicU64,
    longest_pause: Mutex<Duration>,
}

/// Counts up in keys all over the cluster, and checks each reply against what was acknowledged.
struct Writer {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<()>>,
}

fn count_up(mut router: Router, progress: &Progress) {
    let mut counts = [0; COUNTERS];
    while !progress.stopped.load(SeqCst) {
        for (nth, count) in counts.iter_mut().enumerate() {
            let (started, mut unknown) = (Instant::now(), 0);
            let reply = loop {
                match router.try_run(&format!("INCR counter:{nth}")) {
                    Ok(Value::Error(_)) | Err(_) => unknown += 1,
                    Ok(reply) => break reply.integer(),
                }
            };
            assert!((*count + 1..=*count + 1 + unknown).contains(&reply), "{reply} after {count}");
            *count = reply;
            progress.unknown.fetch_add(unknown as u64, SeqCst);
            let mut longest = progress.longest_pause.lock().unwrap();
            *longest = started.elapsed().max(*longest);
        }
        progress.laps.fetch_add(1, SeqCst);
        thread::sleep(Duration::from_millis(20));
    }
}

impl Writer {
    fn start(cluster: &Cluster) -> Self {
        let (router, progress) = (cluster.router(), Arc::new(Progress::default()));
        let shared = progress.clone();
        let writer =
            Self { progress, thread: Some(thread::spawn(move || count_up(router, &shared))) };
        writer.lap("the start");
        writer
    }

    /// Waits until every counter has been written anew. Returns the writes of unknown outcome since
    /// the last call.
    fn lap(&self, after: &str) -> u64 {
        let wanted = self.progress.laps.load(SeqCst) + 2;
        wait_until("a lap of writes", || {
            assert!(
                !self.thread.iter().any(JoinHandle::is_finished),
                "the writer has failed after {after}"
            );
            self.progress.laps.load(SeqCst) >= wanted
        });
        let pause = std::mem::take(&mut *self.progress.longest_pause.lock().unwrap());
        eprintln!("the slowest write after {after} took {pause:?}");
        self.progress.unknown.swap(0, SeqCst)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.progress.stopped.store(true, SeqCst);
        let outcome = self.thread.take().map(JoinHandle::join);
        assert!(thread::panicking() || matches!(outcome, Some(Ok(()))), "the writer has failed");
    }
}

/// Keys that nobody writes again, so that only a whole copy of their bucket has them.
fn fill(router: &mut Router) {
    (0..100)
        .for_each(|nth| assert_eq!(router.run(&format!("HSET old:{nth} f {nth}")).integer(), 1));
}

fn assert_filled(cluster: &Cluster) {
    let mut router = cluster.router();
    (0..100).for_each(|nth| {
        assert_eq!(router.run(&format!("HGET old:{nth} f")).text(), nth.to_string())
    });
}

fn copies_on(table: &Table, node: NodeId) -> usize {
    table.buckets.iter().filter(|it| it.in_sync().any(|id| id == node)).count()
}

#[test]
fn the_controller_is_killed_under_writes_and_returns() {
    let mut cluster = Cluster::start(3);
    fill(&mut cluster.router());
    let (writer, victim) = (Writer::start(&cluster), cluster.controller());
    let id = cluster.id(victim);
    let killed = Instant::now();
    cluster.nodes[victim].kill();
    writer.lap("kill -9 of the controller");
    eprintln!("every counter was written again {:?} after the kill", killed.elapsed());
    assert_eq!(Health::of(&cluster.settle()), Health { degraded: 1024, ..Health::default() });
    assert_filled(&cluster);

    cluster.nodes[victim].restart();
    let table = cluster.settle();
    assert_eq!((cluster.id(victim), Health::of(&table)), (id, Health::default()));
    assert!(table.buckets.iter().filter(|it| it.primary == id).count() >= 341);
    assert_eq!(writer.lap("its return"), 0);

    let other = (victim + 1) % 3;
    assert!(cluster.nodes[other].terminate().success());
    assert!(!cluster.nodes[other].process.output().contains("not handed over"));
    let id = table.nodes.iter().find(|it| it.address == cluster.nodes[other].address()).unwrap().id;
    assert!(cluster.table().buckets.iter().all(|it| it.primary != id));
    assert_eq!(writer.lap("a clean stop"), 0);

    std::fs::remove_dir_all(cluster.nodes[other].launch().dir()).unwrap();
    cluster.nodes[other].restart();
    let table = cluster.settle();
    assert_eq!((table.node(id), copies_on(&table, NodeId(4))), (None, 1024));
    assert_eq!(writer.lap("the return of an empty disk"), 0);
    assert_filled(&cluster);
}

#[test]
fn an_outage_of_etcd_stops_no_write_and_moves_no_bucket() {
    let mut cluster = Cluster::start_with(3, &[QUICK]);
    let (writer, before) = (Writer::start(&cluster), cluster.table());
    let wait_for_etcd = |cluster: &Cluster, is_ok: bool| {
        for mut client in cluster.nodes.iter().map(|node| node.client()) {
            wait_until("news of etcd", || (cluster_info(&mut client, "etcd") == "ok") == is_ok);
        }
    };
    // A pause is the harder case: when it ends, all leases have run out.
    cluster.etcd.process.signal(libc::SIGSTOP);
    wait_for_etcd(&cluster, false);
    assert_eq!(writer.lap("a pause of etcd"), 0);
    cluster.etcd.process.signal(libc::SIGCONT);
    wait_for_etcd(&cluster, true);

    cluster.etcd.kill();
    wait_for_etcd(&cluster, false);
    assert_eq!(writer.lap("kill -9 of etcd"), 0);
    cluster.etcd.restart();
    wait_for_etcd(&cluster, true);
    // Long enough for any lease to end.
    thread::sleep(Duration::from_millis(2600));
    assert_eq!(writer.lap("its return"), 0);
    let leaders = |table: &Table| table.buckets.iter().map(|it| it.primary).collect::<Vec<_>>();
    assert!(leaders(&cluster.settle()) == leaders(&before));
    assert!(cluster.nodes.iter().all(|node| !node.process.output().contains("is down")));
}

#[test]
fn a_cluster_grows_and_is_drained_under_writes() {
    let mut cluster = Cluster::start(3);
    fill(&mut cluster.router());
    let (writer, before) = (Writer::start(&cluster), cluster.table());
    let new = cluster.add();
    let (after, id) = (cluster.settle(), cluster.id(new));
    assert_eq!(copies_on(&after, id), 768);
    for (old, new) in before.buckets.iter().zip(&after.buckets) {
        assert!(new.in_sync().all(|node| node == id || old.in_sync().any(|it| it == node)));
    }
    assert_eq!(writer.lap("a join"), 0);
    assert_says(
        operate(&cluster.nodes[new], "status"),
        0,
        "All 1024 buckets have all their copies",
    );

    let drained = cluster.id(0);
    assert_says(operate(&cluster.nodes[0], "drain"), 0, "is drained");
    assert_eq!(copies_on(&cluster.settle(), drained), 0);
    assert_eq!(writer.lap("a drain"), 0);
    let status = operate(&cluster.nodes[1], "status --json").output;
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    assert_eq!((&status["nodes"][0]["state"], &status["degraded"]), (&"drained".into(), &0.into()));
    assert!(cluster.nodes[0].terminate().success());
    assert!(cluster.settle().node(drained).is_none());
    assert_refused(cluster.nodes[0].launch(), &["was drained"]);
    assert_filled(&cluster);
    let keys = cluster.nodes[1..].iter().map(|node| node.client().run("DBSIZE").integer());
    assert_eq!(keys.sum::<i64>(), 100 + COUNTERS as i64);
}

#[test]
fn a_single_nodes_data_becomes_a_cluster_and_outlives_that_node() {
    let single = Launch::new(2, Engine::Durable);
    let lines: Vec<_> = (0..100).map(|nth| format!("HSET old:{nth} f {nth}")).collect();
    single.start().client().run_all(&lines);

    let mut cluster = Cluster::around(Etcd::start(), &[QUICK, ("replicas", "1")]);
    let founder = cluster.enlist(single).start();
    cluster.nodes.push(founder);
    assert_filled(&cluster);
    assert!(cluster.nodes[0].client().run("SET k v").error().starts_with("NOREPLICAS"));
    cluster.add();
    cluster.settle();
    assert_says(operate(&cluster.nodes[1], "drain 1"), 1, "would leave 1 running");
    assert_says(operate(&cluster.nodes[1], "drain 7"), 1, "has no node \"7\"");
    assert_says(operate(&cluster.nodes[1], "forget 1"), 1, "is running");

    cluster.nodes[0].kill();
    cluster.add();
    assert_eq!(Health::of(&cluster.settle()), Health::default());
    assert_filled(&cluster);
    assert_eq!(cluster.router().run("SET k v"), Value::ok());
    assert_says(operate(&cluster.nodes[1], "forget 1"), 0, "Node 1 is forgotten");
    assert_refused(cluster.nodes[0].launch(), &["forgotten"]);
}
