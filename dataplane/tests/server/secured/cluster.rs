//! Nodes that log in to each other, over mutual TLS.

use std::fs;

use heatsink_client::blocking::Client;
use heatsink_client::{Config, Tls};

use super::tools::heatsink;
use super::{certified, plain};
use crate::harness::{
    self, Authority, Cluster, Etcd, Launch, NativeClient, PATIENCE, Server, Value, wait_until,
};

const USERS: &str = "user default on >secret ~* &* +@all\n\
                     user node on >between-nodes ~* &* +@peer\n\
                     user app on >word ~own* +@read +@write +@connection\n\
                     user bare on >word ~own* +@read\n\
                     user wide on >word ~own* &* +@all\n\
                     user data on >word ~* &* +@all -@admin\n";

fn admin(node: &Server) -> harness::Client {
    let mut client = plain(node);
    assert_eq!(client.run("AUTH secret"), Value::ok());
    client
}

/// Publishes on `from` until the message reaches `to`.
fn relay(from: &Server, to: &Server) {
    let (mut publisher, mut subscriber) = (admin(from), admin(to));
    subscriber.run("SUBSCRIBE news");
    wait_until("a message from another node", || {
        publisher.run("PUBLISH news hello");
        !subscriber.drain().is_empty()
    });
}

fn guarded(cluster: &mut Cluster, authority: &Authority) -> Launch {
    fs::write(authority.path("users"), USERS).unwrap();
    let settings = [
        ("plaintext-port", "0"),
        ("aclfile", &authority.path("users")),
        ("cluster-user", "node"),
        ("cluster-password", "between-nodes"),
        ("tls-ca-cert-file", &authority.file()),
        ("tls-auth-clients", "yes"),
    ];
    settings
        .iter()
        .fold(certified(cluster.launch(), authority), |it, (name, value)| it.with(name, value))
}

#[test]
fn nodes_and_clients_get_in_by_certificate_and_password() {
    let (authority, mut cluster) = (Authority::new("one"), Cluster::around(Etcd::start(), &[]));
    let nodes: Vec<_> = (0..3).map(|_| guarded(&mut cluster, &authority).start()).collect();
    for node in &nodes {
        let mut admin = admin(node);
        wait_until("the table", || admin.run("CLUSTER INFO").text().contains("cluster_state:ok"));
    }
    (0..3).for_each(|from| relay(&nodes[from], &nodes[(from + 1) % 3]));
    assert!(admin(&nodes[1]).run("CLIENT LIST").text().contains("user=node"));

    let (ca, [chain, key]) = (authority.file(), authority.issue("client"));
    let config = Config::from(nodes[0].address()).tls(Tls::new().ca(&ca).identity(&chain, &key));
    let bare = Client::connect(config.clone().login("bare", "word")).and_then(|it| it.get("own"));
    assert!(bare.unwrap_err().to_string().contains("'cluster.table'"));
    let app = Client::connect(config.login("app", "word").timeout(PATIENCE)).unwrap();
    for key in (0..30).map(|number| format!("own{number}")) {
        assert_eq!((app.incr(&key), app.get(&key)), (Ok(1), Ok(Some("1".into()))));
    }
    assert!(app.get("other").unwrap_err().to_string().contains("NOPERM"));
    for node in &nodes {
        let mut admin = admin(node);
        assert!(admin.run("DBSIZE").integer() > 0);
        let log = admin.run("ACL LOG");
        assert!(!format!("{log:?}").contains("user=node"), "{log:?}");
    }

    let flags = format!("--tls-ca-cert-file {ca} --tls-cert-file {chain} --tls-key-file {key}");
    let line = format!("cluster status --port {} {flags}", nodes[0].address().port());
    let status = heatsink(&line, &[("HEATSINKCLI_PASSWORD", "secret")]);
    assert!(status.output.contains(&nodes[2].address().to_string()), "{status:?}");

    let mut reader = NativeClient::connect(admin(&nodes[0]).stream().peer_addr().unwrap());
    assert!(reader.run("ZONE.READ 0 GET own0").error().starts_with("NOAUTH"));
    reader.run("AUTH app word");
    assert!(!format!("{:?}", reader.run("ZONE.READ 0 GET own0")).contains("NOPERM"));
    for read in ["GET other", "MGET other", "PEER.FETCH own0 1 2 3 4 5 6", "ZONE.READ 0 GET other"]
    {
        assert!(reader.run(&format!("ZONE.READ 0 {read}")).error().starts_with("NOPERM"), "{read}");
    }

    // Knowing the cluster's id is not enough to pass for a node.
    let address = admin(&nodes[0]).stream().peer_addr().unwrap();
    for (login, code) in [
        ("PING", "NOAUTH"),
        ("AUTH app word", "NOPERM"),
        ("AUTH wide word", "NOPERM"),
        ("AUTH data word", "NOPERM"),
    ] {
        let mut native = NativeClient::connect(address);
        native.run(login);
        for line in ["PEER.HELLO id 1 2", "PEER.PUBLISH news forged", "PEER.REPLICA 0 x"] {
            assert!(native.run(line).error().starts_with(code), "{login}: {line}");
        }
    }
}

#[test]
fn a_node_says_why_it_cannot_get_in() {
    let authority = Authority::new("one");
    let mut cluster = Cluster::around(Etcd::start(), &[("replicas", "1")]);
    let sound = guarded(&mut cluster, &authority).start();
    let misled = guarded(&mut cluster, &authority).with("cluster-password", "wrong").start();
    let wary = guarded(&mut cluster, &authority).with("cluster-tls-name", "nodes.test").start();
    for (node, phrase) in [(&misled, "WRONGPASS"), (&wary, "subjectAltName")] {
        let mut publisher = admin(node);
        wait_until(phrase, || {
            publisher.run("PUBLISH news hello");
            node.process.output().contains(phrase)
        });
    }
    assert_eq!(admin(&misled).run("CONFIG SET cluster-password between-nodes"), Value::ok());
    relay(&misled, &sound);
}
