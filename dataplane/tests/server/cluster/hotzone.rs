//! Hot keys, marks and messages across nodes.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use heatsink_client::blocking::Client;
use heatsink_client::{Command, HotOrder, Mark, Pipeline, SetOptions, Ttl};

use super::native::{Running, config, total};
use crate::harness::{Cluster, NativeClient, Value, wait_until};

/// Clients that enter through every node in turn.
fn crowd(cluster: &Cluster, count: usize, staleness: Duration) -> Vec<Client> {
    let each = (0..cluster.nodes.len()).cycle().take(count);
    each.map(|node| Client::connect(config(cluster, node).max_staleness(staleness)).unwrap())
        .collect()
}

fn hits(cluster: &Cluster) -> Vec<u64> {
    cluster.nodes.iter().map(|node| node.client().info("hotzone_hits")).collect()
}

/// Calls `read` with each client until all of a round's reads are zone hits, and returns each
/// node's share of that round.
#[track_caller]
fn until_zoned(cluster: &Cluster, clients: &[Client], read: impl Fn(&Client)) -> Vec<u64> {
    crate::harness::wait_for("every client to read from its zone", || {
        let before = hits(cluster);
        clients.iter().for_each(&read);
        let shares =
            Vec::from_iter(hits(cluster).into_iter().zip(before).map(|(now, then)| now - then));
        (shares.iter().sum::<u64>() == clients.len() as u64).then_some(shares)
    })
}

fn number(client: &Client, key: &str) -> u64 {
    client.get(key).unwrap().map_or(0, |text| str::from_utf8(&text).unwrap().parse().unwrap())
}

#[test]
fn a_hot_key_spreads_evenly_is_counted_by_its_owner_and_comes_back() {
    let mut cluster = Cluster::start_with(4, &[("hot-requests-per-sec", "20"), ("replicas", "3")]);
    let (owner, clients) = (cluster.primary_of("flats"), crowd(&cluster, 8, Duration::ZERO));
    let mut listener = cluster.nodes[(owner + 1) % 4].client();
    listener.run("SUBSCRIBE __hot__");
    clients[0].set("flats", 7).unwrap();
    let read = |client: &Client| assert_eq!(number(client, "flats"), 7);
    let reads = |client: &Client| (0..20).for_each(|_| read(client));
    wait_until("the key to turn hot", || {
        clients.iter().for_each(reads);
        total(&cluster, "hotzone_hits") > 0
    });
    assert_eq!(until_zoned(&cluster, &clients, read), [2; 4]);
    assert!(listener.read().items()[2].text().contains(r#""key":"flats""#));

    // Whatever the owner lists beyond the reads that it has run, the zones have reported.
    let mut at_owner = cluster.nodes[owner].client();
    wait_until("the zones' reads to be listed", || {
        at_owner.run("CONFIG RESETSTAT");
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(600) {
            clients.iter().for_each(reads);
        }
        let listed = clients[3].hot_list(HotOrder::Reads, 5).unwrap();
        let ran = at_owner.info("total_commands_processed") as f64 / began.elapsed().as_secs_f64();
        listed.len() == 1 && listed[0].hot && listed[0].reads_per_sec as f64 > 2.0 * ran
    });
    assert!(total(&cluster, "hotzone_renewals") > total(&cluster, "hotzone_fetches"));

    at_owner.run("CONFIG SET hot-requests-per-sec 100000000");
    wait_until("the key to return to its owner", || {
        let before = total(&cluster, "hotzone_hits");
        let is_hot = |it: &Client| it.call(Command::new("GET").arg("flats")).unwrap().hot;
        !clients.iter().any(is_hot) && total(&cluster, "hotzone_hits") == before
    });
}

#[test]
fn no_way_of_writing_leaves_a_stale_copy() {
    let mut cluster = Cluster::start(3);
    let (owner, clients) = (cluster.primary_of("{k}"), crowd(&cluster, 6, Duration::ZERO));
    clients[0].mark(&Mark::prefix("{k}"), None).unwrap();
    let mut writer = cluster.nodes[owner].client();
    let mut value = 0;
    for (lines, next) in [
        (&["SET {k} 1"][..], 1),
        (&["MULTI", "INCR {k}", "EXEC"], 2),
        (&["EVAL redis.call('INCR',KEYS[1]) 1 {k}"], 3),
        (&["EVAL redis.call('INCR','{k}') 1 {k}other"], 4),
        (&["MSET {k}other 5 {k} 6"], 6),
        (&["RENAME {k}other {k}"], 5),
        (&["FLUSHDB"], 0),
        (&["SELECT 1", "SET {k} 7", "MOVE {k} 0", "SELECT 0"], 7),
        (&["DEL {k}"], 0),
    ] {
        until_zoned(&cluster, &clients, |client| assert_eq!(number(client, "{k}"), value));
        assert!(!writer.run_all(lines).iter().any(|it| matches!(it, Value::Error(_))), "{lines:?}");
        clients.iter().for_each(|client| assert_eq!(number(client, "{k}"), next, "{lines:?}"));
        value = next;
    }
    assert!(total(&cluster, "hotzone_recalls") > 0);

    // No read is older than an acknowledged write, or than another read.
    let (running, newest) = (AtomicBool::new(true), AtomicU64::new(0));
    thread::scope(|scope| {
        let _running = Running(&running);
        for client in &clients[..3] {
            scope.spawn(|| {
                while running.load(Relaxed) {
                    let (least, found) = (newest.load(SeqCst), number(client, "{k}"));
                    assert!(found >= least, "{found} was read after {least}");
                    newest.fetch_max(found, SeqCst);
                }
            });
        }
        let hidden = "EVAL return(redis.call('INCR','{k}')) 1 {k}other";
        for line in ["INCR {k}", hidden].repeat(15) {
            newest.fetch_max(writer.run(line).integer() as u64, SeqCst);
            thread::sleep(Duration::from_millis(15));
        }
    });

    writer.run_all(&["HSET {k}hash a 1 b 2", "ZADD {k}ranks 2 two 1 one"]);
    writer.call(&["RPUSH", "{k}list", &"x".repeat(20_000), "y"]);
    for line in ["HGET {k}hash b", "ZRANGE {k}ranks 0 -1", "LINDEX {k}list 1", "EXISTS {k}list"] {
        let command = Command::new(line.split(' ').next().unwrap()).args(line.split(' ').skip(1));
        let mut atomic = Pipeline::atomic();
        let at_owner = atomic.call(command.clone());
        let expected = clients[0].run(atomic).unwrap().take(at_owner).unwrap();
        until_zoned(&cluster, &clients, |it| {
            assert_eq!(it.call(command.clone()).unwrap().value, expected)
        });
    }

    clients[0].set("{k}large", vec![0; 5 << 20]).unwrap();
    let before = total(&cluster, "hotzone_hits");
    for _ in 0..3 {
        let length = clients[0].call(Command::new("STRLEN").arg("{k}large")).unwrap().value;
        assert_eq!(length.into_int().unwrap(), 5 << 20);
    }
    assert_eq!(total(&cluster, "hotzone_hits"), before);

    let ttl = Duration::from_millis(400);
    clients[0].set_with("{k}", 9, SetOptions::new().ttl(ttl)).unwrap();
    let ends = Instant::now() + ttl + Duration::from_millis(2);
    for client in clients.iter().cycle() {
        let is_over = Instant::now() > ends;
        match client.ttl("{k}").unwrap() {
            Ttl::Left(left) => assert!(!is_over && left <= ttl),
            _ if is_over => break,
            other => assert_eq!(other, Ttl::Missing),
        }
    }
}

#[test]
fn marks_warm_every_zone_and_stale_readers_hold_up_no_write() {
    let mut cluster = Cluster::start_with(2, &[("replicas", "1")]);
    let staleness = Duration::from_millis(200);
    let writer = Client::connect(config(&cluster, 0).database(2)).unwrap();
    writer.set("sale", 1).unwrap();
    writer.mark(&Mark::key("sale"), Some(Duration::from_secs(600))).unwrap();
    cluster.add();
    cluster.settle();
    for node in &cluster.nodes {
        wait_until("a warm copy", || node.client().info("hotzone_copies") == 1);
        assert_eq!(node.client().run("HOT.MARKS").items().len(), 1);
    }
    assert_eq!(total(&cluster, "hotzone_hits"), 0);

    let connect =
        |node| Client::connect(config(&cluster, node).database(2).max_staleness(staleness));
    let clients = [0, 1, 2].map(|node| connect(node).unwrap());
    wait_until("zone hits", || {
        clients.iter().for_each(|client| assert_eq!(number(client, "sale"), 1));
        hits(&cluster).iter().all(|&hits| hits > 0)
    });
    let mut written = vec![Instant::now(); 2];
    for round in 2..40 {
        let client = &clients[round % 3];
        assert_eq!(
            (client.incr("sale").unwrap(), number(client, "sale")),
            (round as i64, round as u64)
        );
        written.push(Instant::now());
        thread::sleep(Duration::from_millis(if round % 8 == 0 { 110 } else { 1 }));
        for client in &clients {
            let (asked, found) = (Instant::now(), number(client, "sale") as usize);
            assert!(written.get(found + 1).is_none_or(|&next| asked - next < staleness));
        }
    }
    assert_eq!(total(&cluster, "hotzone_recalls") + total(&cluster, "hotzone_leased_keys"), 0);

    let mut last = cluster.nodes[2].client();
    assert_eq!(last.run_all(&["SELECT 2", "HOT.UNMARK KEY sale"]), [Value::ok(), Value::ok()]);
    wait_until("the mark to go", || writer.marks().unwrap().is_empty());
    let inside = last.run_all(&["MULTI", "HOT.MARK NAMESPACE", "EXEC"]);
    assert!(inside[2].items()[0].error().contains("outside MULTI"));
}

#[test]
fn a_silent_zone_delays_only_the_hot_key_and_its_clients_go_to_the_owner() {
    let settings = [("replicas", "0"), ("min-in-sync", "1"), ("node-timeout-secs", "30")];
    let mut cluster = Cluster::start_with(2, &settings);
    let owner = cluster.primary_of("{k}");
    let clients = [(); 2].map(|()| Client::connect(config(&cluster, owner)).unwrap());
    clients[0].mark(&Mark::key("{k}"), None).unwrap();
    let [mut writer, mut other] = [(); 2].map(|()| cluster.nodes[owner].client());
    let mut value = 0;
    // A slow machine may let the lease run out first, and then the attempt shows nothing.
    wait_until("a write that waits for the zone", || {
        until_zoned(&cluster, &clients, |client| assert_eq!(number(client, "{k}"), value));
        cluster.nodes[1 - owner].process.signal(libc::SIGSTOP);
        writer.send_lines(&["INCR {k}"]);
        thread::sleep(Duration::from_millis(20));
        assert_eq!(other.run("SET {k}other 1"), Value::ok());
        let has_waited = other.run("GET {k}") != Value::bulk((value + 1).to_string());
        value = writer.read().integer() as u64;
        clients.iter().for_each(|client| assert_eq!(number(client, "{k}"), value));
        cluster.nodes[1 - owner].process.signal(libc::SIGCONT);
        has_waited
    });
    until_zoned(&cluster, &clients, |client| assert_eq!(number(client, "{k}"), value));
}

#[test]
fn messages_reach_every_node_in_order_and_only_nodes_may_speak_as_one() {
    let cluster = Cluster::start(3);
    let mut listeners = Vec::from_iter(cluster.nodes.iter().map(|node| node.client()));
    listeners.iter_mut().for_each(|it| drop(it.run_all(&["PSUBSCRIBE n*", "SSUBSCRIBE news"])));
    let line = |nth| format!("{}PUBLISH news {nth}", if nth % 2 == 0 { "S" } else { "" });
    cluster.nodes[1].client().run_all(&Vec::from_iter((0..2000).map(line)));
    for listener in &mut listeners {
        for (nth, message) in listener.read_many(2000).iter().enumerate() {
            let (kind, text) = (message.items()[0].text(), message.items().last().unwrap().text());
            assert_eq!((kind, text), (["smessage", "pmessage"][nth % 2], &*nth.to_string()));
        }
    }
    assert_eq!(total(&cluster, "pubsub_unrelayed"), 0);

    let (id, node) = (crate::harness::table_at(cluster.nodes[0].address()).cluster, cluster.id(0));
    let mut stranger = NativeClient::connect(cluster.nodes[0].address());
    for (line, answer) in [
        ("PEER.RECALL 0 k".to_owned(), "NOTPEER only the nodes"),
        (format!("PEER.HELLO {:032x} 9 {node}", id ^ 1), "NOTPEER this node belongs to another"),
        (format!("PEER.HELLO {id:032x} 9 99"), "NOTPEER node 1 has this address"),
        ("PEER.PUBLISH news forged".to_owned(), "NOTPEER only the nodes"),
        ("EVAL return(redis.call('PEER.FETCH','k',0,1,1,0,0,'')) 0".to_owned(), "ERR This Valkey"),
        ("ZONE.READ 0 DEL k".to_owned(), "ERR a zone runs only"),
        ("ZONE.READ 0 NOSUCH k".to_owned(), "ERR a zone runs only"),
        ("ZONE.READ -1 GET k".to_owned(), "ERR value is not"),
        ("ZONE.READ 0 GET cold".to_owned(), "NOZONE"),
    ] {
        let reply = stranger.run(&line);
        assert!(reply.error().starts_with(answer), "{line}: {reply:?}");
    }
}

#[test]
fn no_copy_outlives_its_owner() {
    let mut cluster = Cluster::start_with(3, &[super::support::QUICK]);
    let (owner, clients) = (cluster.primary_of("k"), crowd(&cluster, 3, Duration::ZERO));
    clients[0].set("k", 1).unwrap();
    clients[0].mark(&Mark::key("k"), None).unwrap();
    until_zoned(&cluster, &clients, |client| assert_eq!(number(client, "k"), 1));
    cluster.nodes[owner].process.signal(libc::SIGSTOP);
    // A read that meets the frozen owner goes on to its heir, once the table names that.
    clients.iter().for_each(|client| assert_eq!(number(client, "k"), 1));
    let heir = &cluster.nodes[(owner + 1) % 3];
    let frozen = cluster.nodes[owner].address();
    wait_until("the failover", || {
        let table = crate::harness::table_at(heir.address());
        table.primary(heatsink_wire::bucket(b"k")).unwrap().address != frozen
    });
    Client::connect(config(&cluster, (owner + 1) % 3)).unwrap().set("k", 2).unwrap();
    cluster.nodes[owner].process.signal(libc::SIGCONT);
    clients.iter().for_each(|client| assert_eq!(number(client, "k"), 2));
    until_zoned(&cluster, &clients, |client| assert_eq!(number(client, "k"), 2));
}
