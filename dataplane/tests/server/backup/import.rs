//! `heatsink import` from real servers.

use super::*;
use crate::harness::Peer;

fn import(source: &str, target: &Server) -> Command {
    let mut command = against(target, "import");
    command.arg(format!("--from=redis://{source}"));
    command
}

#[test]
fn everything_is_copied_from_valkey_and_redis_and_nothing_written_to_them() {
    for peer in [Peer::valkey(), Peer::redis()] {
        let (mut source, target) = (peer.client(), Server::start(3, Engine::Durable));
        add_every_type(&mut source);
        let changes = source.info("rdb_changes_since_last_save");
        let output = succeeds(&mut import(&peer.address().to_string(), &target));
        assert!(output.contains("imported 27 keys and 1 libraries"), "{output}");
        assert_eq!(source.info("rdb_changes_since_last_save"), changes);
        assert_same(&mut source, &mut target.client());
    }
}

#[test]
fn keys_at_the_target_stay_unless_it_is_told_otherwise() {
    let (peer, target) = (Peer::valkey(), Server::start(2, Engine::Memory));
    let (from, mut client) = (peer.address().to_string(), target.client());
    add_noise(&mut peer.client(), 3000, 10);
    peer.client().run("SET both theirs");
    client.run("MSET both ours only ours");
    fails(&mut import(&from, &target), "database 0 holds keys");
    assert_eq!(client.run("DBSIZE").integer(), 2);

    let output = succeeds(import(&from, &target).arg("--existing=keep"));
    assert!(output.contains("imported 3000 keys") && output.contains("kept 1 "), "{output}");
    assert_eq!(client.run("GET both").text(), "ours");
    succeeds(import(&from, &target).arg("--existing=replace"));
    assert_eq!(client.run("MGET both only").items(), ["theirs", "ours"].map(Value::bulk));
}

#[test]
fn what_cannot_be_taken_is_named_and_the_rest_copied() {
    let peer = Peer::redis_with(&["--databases", "32"]);
    let (mut source, target) = (peer.client(), Server::start(1, Engine::Memory));
    assert_eq!(source.call(&["ARSET", "\x1b]0;x\x07\n", "0", "item"]).integer(), 1);
    source.call(&["SET", &"k".repeat(2 << 20), "value"]);
    run_all(&mut source, &["SET plain value", "SELECT 20", "MSET far 1 farther 2"]);
    let output = fails(&mut import(&peer.address().to_string(), &target), "is incomplete");
    for part in [
        r#"left out key "\u{1b}]0;x\u{7}\n" for database 0: Heatsink lacks the type array"#,
        "kkk\"... for database 0",
        "left out database 20, with 2 keys",
        "imported 1 keys",
        "left out 4",
    ] {
        assert!(output.contains(part) && output.len() < 2000, "{part} is not in {output}");
    }

    succeeds(import(&format!("{}/20", peer.address()), &target).arg("--into-db=5"));
    let replies = target.client().run_all(&["GET plain", "SELECT 5", "GET farther"]);
    assert_eq!(replies, [Value::bulk("value"), Value::ok(), Value::bulk("2")]);
    fails(&mut import(&format!("{}/40", peer.address()), &target), "out of range");
}

#[test]
fn a_user_who_may_only_read_will_do_and_the_password_is_never_shown() {
    let (peer, target) = (Peer::valkey(), Server::start(1, Engine::Memory));
    let (address, mut source) = (peer.address(), peer.client());
    // Without PEXPIRETIME and MEMORY, as on an old or a managed server.
    let user = "ACL SETUSER reader on >s3cret@/% ~* +scan +type +dump +pttl +info +function|list";
    run_all(&mut source, &["SET key value EX 5000", user, "CONFIG SET requirepass other"]);
    for (from, cause) in [
        (format!("reader:s3cret@{address}"), "refuses the login"),
        (format!("reader:s3cret%@{address}"), "not of the form"),
        (format!("{address}"), "NOAUTH"),
    ] {
        assert!(!fails(&mut import(&from, &target), cause).contains("s3cret"));
    }
    let url = format!("redis://reader:s3cret%40%2F%25@{address}");
    let mistyped = format!("--from={}", url.replace("://", ":/"));
    assert!(!fails(against(&target, "import").arg(mistyped), "neither").contains("s3cret"));
    for misplaced in [url.clone(), format!("--host={url}")] {
        let mut command = import(&address.to_string(), &target);
        assert!(!fails(command.arg(misplaced), "name the source with").contains("s3cret"));
    }
    let unnamed = Process::run(against(&target, "import").arg(&url)).output;
    assert!(unnamed.contains("--from") && !unnamed.contains("s3cret"), "{unnamed}");
    let help = succeeds(heatsink("import").arg("--help").env("IMPORT_FROM", &url));
    let output = succeeds(against(&target, "import").env("IMPORT_FROM", &url));
    assert!(!help.contains("s3cret") && !output.contains("s3cret"));
    assert!((4800..=5001).contains(&target.client().run("TTL key").integer()));
}

#[test]
fn the_target_must_be_another_server_and_heatsink() {
    let (peer, server) = (Peer::valkey(), Server::start(1, Engine::Memory));
    server.client().run("SET key value");
    let own = server.address().to_string();
    fails(import(&own, &server).arg("--existing=replace"), "it is the target too");
    let swapped = [format!("--from=redis://{own}"), format!("--port={}", peer.address().port())];
    fails(heatsink("import").args(swapped), "it is not Heatsink");
    assert_eq!(peer.client().run("DBSIZE").integer(), 0);
}

#[test]
fn a_node_of_a_cluster_is_copied_only_on_request() {
    let peer = Peer::redis_in_cluster_mode();
    let (mut source, target) = (peer.client(), Server::start(1, Engine::Memory));
    run_all(&mut source, &["CLUSTER ADDSLOTSRANGE 0 16383"]);
    crate::harness::wait_until("the cluster", || source.run("SET key value") == Value::ok());
    fails(&mut import(&peer.address().to_string(), &target), "one node of a cluster");
    succeeds(import(&peer.address().to_string(), &target).arg("--one-node"));
    assert_eq!(target.client().run("GET key").text(), "value");
}

#[test]
fn a_target_that_is_too_small_fails_the_import() {
    let peer = Peer::valkey();
    let target = Launch::new(1, Engine::Memory).with("maxmemory", "2mb").start();
    add_noise(&mut peer.client(), 1200, 5000);
    fails(&mut import(&peer.address().to_string(), &target), "maxmemory");
}

#[test]
fn a_cluster_takes_an_import_and_its_backups_hold_each_key_once() {
    let (source, home) = (Server::start(1, Engine::Memory), scratch());
    add_every_type(&mut source.client());
    add_noise(&mut source.client(), 200, 10);
    let cluster = crate::harness::Cluster::start_with(2, &[("replicas", "1")]);
    let output = succeeds(&mut import(&source.address().to_string(), &cluster.nodes[1]));
    assert!(output.contains("imported 224 keys and 1 libraries"), "{output}");

    let copy = Server::start(2, Engine::Memory);
    for (node, kept) in cluster.nodes.iter().zip(["kept 0 ", "kept 1 "]) {
        let file = home.path().join("backup");
        succeeds(against(node, "backup").arg(&file).arg("--force"));
        let output =
            succeeds(against(&copy, "import").arg("--existing=keep").arg("--from").arg(file));
        // Only the library is on both.
        assert!(output.contains(kept), "{output}");
    }
    assert_same(&mut source.client(), &mut copy.client());
}
