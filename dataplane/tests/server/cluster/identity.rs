//! Nodes and folders that must not get into a cluster.

use std::fs;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::support::{ALONE, assert_refused, copy_folder};
use crate::harness::{Cluster, Engine, Etcd, Launch, Server, Value, cluster_info, wait_until};

fn wait_for_trouble(node: &Server, phrase: &str) {
    wait_until(phrase, || cluster_info(&mut node.client(), "etcd").contains(phrase));
}

#[test]
fn a_copy_or_a_second_holder_of_an_address_is_refused() {
    let mut cluster = Cluster::start_with(1, ALONE);
    assert_eq!(cluster.router().run("SET k v"), Value::ok());
    assert!(cluster.nodes[0].terminate().success());
    let (original, copy) = (cluster.nodes[0].launch().clone(), cluster.launch());
    copy_folder(&original, &copy);
    cluster.nodes[0].restart();

    let address = cluster.nodes[0].address().to_string();
    let twin = cluster.launch().with("advertise", &address);
    std::thread::scope(|scope| {
        scope.spawn(|| assert_refused(&twin, &["node 1", "same address", &address]));
        assert_refused(&copy, &["node 1 is running", "is a copy"]);
    });
    assert_eq!(cluster.router().run("GET k").text(), "v");
    assert!(cluster.nodes[0].terminate().success());
    assert_refused(&copy, &["older copy", "node 1"]);

    // The original may move, and change its cores.
    let moved = cluster.enlist(original).with("cores", 2);
    cluster.nodes[0] = moved.start();
    assert_eq!(cluster.router().run("GET k").text(), "v");
    assert_eq!((cluster.table().nodes.len(), cluster.table().nodes[0].cores), (1, 2));

    fs::remove_file(copy.dir().join("manifest")).unwrap();
    assert_refused(&copy, &["has lost its data"]);
    fs::write(copy.dir().join("cluster"), "noise").unwrap();
    assert_refused(&copy, &["cluster is damaged"]);
}

#[test]
fn a_node_that_does_not_fit_is_refused() {
    let mut cluster = Cluster::start_with(1, ALONE);
    let new = cluster.launch();
    for (name, value, phrase) in [
        ("replicas", "1", "has --replicas 0, and this node has 1"),
        ("hotzone-nodes", "3", "has --hotzone-nodes all"),
        ("engine", "memory", "has --engine durable"),
        ("min-in-sync", "2", "can never have 2 copies"),
        ("advertise", "0.0.0.0", "cannot advertise"),
        ("advertise", "127.0.0.1:port", "cannot advertise"),
        ("etcd-cert", "absent.pem", "go together"),
        ("etcd-cacert", "absent.pem", "absent.pem"),
    ] {
        assert_refused(&new.clone().with(name, value), &[phrase]);
    }

    let single = Launch::new(1, Engine::Durable);
    assert_eq!(single.start().client().run("SET mine 1"), Value::ok());
    assert_refused(&cluster.enlist(single.clone()), &["a single node's data", "\"default\""]);
    assert_eq!(single.start().client().run("GET mine").text(), "1");

    let mut stranger = new.clone().with("cluster-name", "other").start();
    assert!(stranger.terminate().success());
    assert_refused(&new, &["another cluster, \"other\""]);
    assert_refused(&new.clone().with("etcd", ""), &["cluster \"other\"", "with --etcd"]);

    let fresh = cluster.launch().with("cluster-name", "next");
    for (value, phrase) in [(&b"HEATTABL\x63\0\0\0"[..], "version 99"), (b"x", "not one that")] {
        let key = STANDARD.encode("/heatsink/next/state/table");
        cluster.etcd.post("kv/put", json!({ "key": key, "value": STANDARD.encode(value) }));
        assert_refused(&fresh, &[phrase]);
    }
    assert_eq!(cluster.table().nodes.len(), 1);
}

#[test]
fn a_wiped_or_set_back_etcd_is_refused_and_a_running_node_serves_on() {
    let mut cluster = Cluster::around(Etcd::start(), ALONE);
    cluster.add();
    cluster.settle();
    let key = STANDARD.encode("/heatsink/default/state/table");
    let read =
        |etcd: &Etcd| etcd.post("kv/range", json!({ "key": key }))["kvs"][0]["value"].clone();
    let old = read(&cluster.etcd);
    assert!(cluster.nodes[0].terminate().success());
    cluster.nodes[0].restart();
    assert_eq!(cluster.router().run("SET k 1"), Value::ok());
    cluster.settle();
    let (member, latest) = (cluster.nodes[0].launch().clone(), read(&cluster.etcd));

    cluster.etcd.wipe();
    wait_for_trouble(&cluster.nodes[0], "it was wiped");
    assert_eq!(cluster.router().run("INCR k").integer(), 2);
    assert!(cluster.nodes[0].client().run("CLUSTER.DRAIN 1").error().contains("wiped"));
    let all = json!({ "key": STANDARD.encode("/"), "range_end": STANDARD.encode("0") });
    assert!(cluster.etcd.post("kv/range", all)["kvs"].is_null(), "it writes nothing there");
    let mut founder = cluster.launch().start();
    wait_for_trouble(&cluster.nodes[0], "another cluster");
    assert!(founder.terminate().success());
    cluster.etcd.post("kv/put", json!({ "key": key, "value": old }));
    wait_for_trouble(&cluster.nodes[0], "set back");
    assert_eq!(cluster.router().run("INCR k").integer(), 3);

    assert!(cluster.nodes[0].terminate().success());
    assert_refused(&member, &["set back"]);
    cluster.etcd.wipe();
    assert_refused(&member, &["no cluster \"default\"", "wiped"]);
    cluster.etcd.post("kv/put", json!({ "key": key, "value": latest }));
    cluster.nodes[0].restart();
    assert_eq!(cluster.router().run("GET k").text(), "3");
}

#[test]
fn the_memory_engine_comes_back_as_a_new_and_empty_node() {
    let mut cluster = Cluster::start_with(1, &[ALONE, &[("engine", "memory")]].concat());
    assert_eq!(cluster.router().run("SET k v"), Value::ok());
    assert!(cluster.nodes[0].terminate().success());
    cluster.nodes[0].restart();
    let table = cluster.settle();
    assert_eq!(table.nodes.iter().map(|node| node.id.0).collect::<Vec<_>>(), [2]);
    assert!(cluster.router().run("GET k").is_null());
    assert_eq!(cluster.router().run("SET k w"), Value::ok());
    assert!(!cluster.nodes[0].launch().dir().exists());
}
