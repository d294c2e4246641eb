//! What the clients of Redis Cluster see.

use std::collections::BTreeSet;

use heatsink_wire::{SLOTS, slot};

use super::support::{assert_says, operate};
use crate::harness::{Client, Cluster, Engine, Etcd, Server, Value, cluster_info};

const CROSS_SLOT: &str = "CROSSSLOT Keys in request don't hash to the same slot";

/// One cluster serves for all, as it takes far longer to start than they do.
#[test]
fn a_cluster_answers_as_redis_cluster_does() {
    let mut cluster = Cluster::start(3);
    the_three_listings_agree_with_the_table(&mut cluster);
    let owner = cluster.primary_of("{a}");
    let client = || cluster.nodes[owner].client();
    another_nodes_key_is_moved(cluster.nodes[(owner + 1) % 3].client(), &cluster.nodes[owner]);
    it_calls_itself_a_cluster(client());
    a_request_has_one_slot(client());
    a_transaction_has_one_slot(client());
    a_script_has_the_slot_of_its_declared_keys(client());
}

fn the_three_listings_agree_with_the_table(cluster: &mut Cluster) {
    let table = cluster.table();
    let port_of = |slot| i64::from(table.primary(slot as u16 / 16).unwrap().address.port());
    let expected: Vec<_> = (0..SLOTS).map(port_of).collect();
    let by_slot = |ranges: &[(i64, i64, i64)]| {
        let ranges: BTreeSet<_> = ranges.iter().collect();
        ranges.iter().flat_map(|it| (it.0..=it.1).map(|_| it.2)).collect::<Vec<_>>()
    };
    let mut client = cluster.nodes[1].client().resp3();
    let (me, my_port) = (client.run("CLUSTER MYID"), i64::from(cluster.nodes[1].address().port()));
    assert!(me.text().len() == 40 && me.text().bytes().all(|it| it.is_ascii_hexdigit()));

    let mut ranges = Vec::new();
    for range in client.run("CLUSTER SLOTS").items() {
        let [first, last, node] = range.items() else { panic!("{range:?} lists replicas") };
        let port = node.items()[1].integer();
        assert_eq!((node.items()[0].text(), node.items()[2] == me), ("127.0.0.1", port == my_port));
        ranges.push((first.integer(), last.integer(), port));
    }
    assert!(by_slot(&std::mem::take(&mut ranges)) == expected);

    for shard in client.run("CLUSTER SHARDS").items() {
        let node = &shard.field("nodes").items()[0];
        assert_eq!((node.field("role").text(), node.field("health").text()), ("master", "online"));
        let ends = shard.field("slots").items().chunks(2);
        ranges.extend(
            ends.map(|it| (it[0].integer(), it[1].integer(), node.field("port").integer())),
        );
    }
    assert!(by_slot(&std::mem::take(&mut ranges)) == expected);

    for line in cluster.nodes[1].client().run("CLUSTER NODES").text().lines() {
        let words: Vec<_> = line.split(' ').collect();
        let port = words[1].split([':', '@']).nth(1).unwrap().parse().unwrap();
        let flags = if words[0] == me.text() { "myself,master" } else { "master" };
        assert_eq!((words[2], words[7]), (flags, "connected"));
        let ends = words[8..].iter().map(|range| range.split_once('-').unwrap());
        ranges.extend(ends.map(|it| (it.0.parse().unwrap(), it.1.parse().unwrap(), port)));
    }
    assert!(by_slot(&ranges) == expected);

    assert!(client.run(&format!("CLUSTER.TABLE {}", table.version)).is_null());
    assert_eq!(client.run(&format!("CLUSTER REPLICAS {}", me.text())).items(), []);
    assert_eq!(client.run("CLUSTER FORGET 99").error(), "ERR Unknown node 99");
    assert!(client.run(&format!("CLUSTER FORGET {}", me.text())).error().contains("is running"));
    assert_eq!(client.run("CLUSTER.DRAIN 1 NOW").error(), "ERR syntax error");
}

fn another_nodes_key_is_moved(mut client: Client, owner: &Server) {
    let moved = format!("MOVED {} {}", slot(b"a"), owner.address());
    for line in ["GET a", "SET a 1", "MGET a {a}b", "BLPOP a 0", "WATCH a", "EVAL return(1) 1 a"] {
        assert_eq!(client.run(line).error(), moved, "{line}");
    }
    let replies = client.run_all(&["READONLY", "ASKING", "GET a", "MULTI", "INCR a", "EXEC"]);
    assert_eq!([replies[2].error(), replies[4].error()], [&moved; 2]);
    assert!(replies[5].error().starts_with("EXECABORT"));
    assert!(owner.client().run("GET a").is_null());
}

fn it_calls_itself_a_cluster(mut client: Client) {
    for (field, value) in [("state", "ok"), ("slots_ok", "16384"), ("size", "3"), ("etcd", "ok")] {
        assert_eq!(cluster_info(&mut client, field), value);
    }
    assert_eq!((client.info("cluster_enabled"), &*client.info_text("redis_mode")), (1, "cluster"));
    assert_eq!(client.run("CONFIG GET cluster-enabled").items()[1].text(), "yes");
    assert_eq!(client.run("CLUSTER KEYSLOT {user1000}.following").integer(), 3443);
    assert_eq!(client.run("ROLE").items()[0].text(), "master");
    for line in ["READONLY", "READWRITE", "ASKING", "SELECT 3", "SET {a} 3", "SELECT 0"] {
        assert_eq!(client.run(line), Value::ok(), "{line}");
    }
    assert!(client.run("GET {a}").is_null());
    assert_eq!(client.resp3().run("HELLO").field("mode").text(), "cluster");
}

fn a_request_has_one_slot(mut client: Client) {
    let neighbour = (0..).map(|nth| format!("k{nth}"));
    let mut neighbour = neighbour.filter(|key| slot(key.as_bytes()) == slot(b"a") ^ 1);
    let same_bucket = format!("MGET a {}", neighbour.next().unwrap());
    for line in
        ["MSET a 1 b 2", "RENAME a b", "BLPOP a b 0", "SORT a STORE b", "WATCH a b", &same_bucket]
    {
        assert_eq!(client.run(line).error(), CROSS_SLOT, "{line}");
    }
    assert_eq!(client.run("MSET {a}w1 2 {a}w2 1"), Value::ok());
    client.run("RPUSH {a}list 1 2");
    assert_eq!(client.run("SORT {a}list BY {a}w* GET #").items(), ["2", "1"].map(Value::bulk));
    for pattern in ["BY w*", "BY {b}*", "GET {*}", "GET *{a}"] {
        let reply = client.run(&format!("SORT {{a}}list {pattern}"));
        assert!(reply.error().contains("denied in Cluster mode"), "{pattern}");
    }
}

fn a_transaction_has_one_slot(mut client: Client) {
    let replies = client.run_all(&["MULTI", "INCR {a}n", "PING", "INCR {a}m", "EXEC"]);
    assert_eq!(replies[4].items().len(), 3);
    let replies = client.run_all(&["MULTI", "INCR {a}n", "INCR b", "EXEC", "GET {a}n"]);
    assert!(replies[2].error() == CROSS_SLOT || replies[2].error().starts_with("MOVED"));
    assert!(replies[3].error().starts_with("EXECABORT"));
    assert_eq!(replies[4].text(), "1");

    let near = (0..).map(|nth| format!("k{nth}")).find(|it| slot(it.as_bytes()) == slot(b"a") ^ 1);
    let [watch, set] = ["WATCH {}", "SET {} 1"].map(|it| it.replace("{}", near.as_ref().unwrap()));
    let replies = client.run_all(&["WATCH a", &watch, "MULTI", &set, "EXEC"]);
    assert_eq!([replies[1].error(), replies[3].error()], [CROSS_SLOT; 2]);
}

fn a_script_has_the_slot_of_its_declared_keys(mut client: Client) {
    let read = "return redis.call('GET', ARGV[1])";
    assert_eq!(client.call(&["EVAL", read, "1", "{a}", "{a}n"]).text(), "1");
    assert_eq!(client.call(&["EVAL", "return 1", "0"]).integer(), 1);
    assert_eq!(client.call(&["EVAL", read, "2", "a", "b"]).error(), CROSS_SLOT);
    assert!(client.call(&["EVAL", read, "1", "a", "b"]).error().contains("the same slot"));
    assert!(client.call(&["EVAL", read, "0", "a"]).error().contains("declared none"));
    let lonely = "#!lua flags=no-cluster\nreturn 1";
    assert!(client.call(&["EVAL", lonely, "0"]).error().contains("'no-cluster'"));
}

#[test]
fn a_single_node_says_that_it_is_one() {
    let server = Server::start(2, Engine::Memory);
    let mut client = server.client();
    for line in ["CLUSTER INFO", "CLUSTER SLOTS", "CLUSTER.TABLE", "CLUSTER.DRAIN 1", "ASKING"] {
        assert_eq!(client.run(line).error(), "ERR This instance has cluster support disabled");
    }
    assert_eq!(client.run("MSET a 1 b 2"), Value::ok());
    assert_eq!(client.info("cluster_enabled"), 0);
    assert_says(operate(&server, "status"), 1, "single node");
}

#[test]
fn too_few_nodes_serve_no_key() {
    let mut cluster = Cluster::around(Etcd::start(), &[]);
    cluster.add();
    let mut client = cluster.nodes[0].client();
    assert_eq!(client.run("SET k v").error(), "CLUSTERDOWN Hash slot not served");
    assert_eq!(client.run("CLUSTER SLOTS").items(), []);
    assert_eq!(cluster_info(&mut client, "state"), "fail");
    assert_says(operate(&cluster.nodes[0], "status"), 0, "dealt once 3 nodes are up");
}
