//! CLIENT, HELLO, RESET and QUIT.

use super::pair;
use crate::harness::Engine::Memory;
use crate::harness::{Client, NativeClient, Server, Value, wait_until};

fn listed(client: &mut Client, filter: &str) -> Vec<i64> {
    let list = client.run(format!("CLIENT LIST {filter}").trim_end());
    list.text().lines().map(|line| pair(line, "id").parse().unwrap()).collect()
}

#[test]
fn client_info_shows_what_the_same_pipeline_changed() {
    let server = Server::start(3, Memory);
    let mut client = server.client();
    let replies = client.run_all(&[
        "HELLO 3 SETNAME me",
        "SELECT 5",
        "CLIENT SETINFO LIB-NAME lib",
        "CLIENT SETINFO LIB-VER 1.2",
        "CLIENT NO-EVICT ON",
        "CLIENT NO-TOUCH ON",
        "CLIENT CAPA redirect",
        "READONLY",
        "WATCH a b",
        "CLIENT INFO",
        "RESET",
        "CLIENT INFO",
    ]);
    assert_eq!(replies[0].field("server").text(), "redis");
    assert_eq!(pair(replies[9].text(), "id"), replies[0].field("id").integer().to_string());
    assert_eq!(pair(replies[9].text(), "addr"), client.stream().local_addr().unwrap().to_string());
    for (name, before, after_reset) in [
        ("name", "me", ""),
        ("db", "5", "0"),
        ("resp", "3", "2"),
        ("flags", "reT", "N"),
        ("watch", "2", "0"),
        ("capa", "r", "r"),
        ("lib-name", "lib", "lib"),
        ("lib-ver", "1.2", "1.2"),
        ("cmd", "client|info", "client|info"),
    ] {
        assert_eq!([9, 11].map(|at| pair(replies[at].text(), name)), [before, after_reset]);
    }
}

#[test]
fn filters_choose_whom_to_list_and_to_kill() {
    let server = Server::start(3, Memory);
    let [mut own, mut named, mut listener, mut queuing] = [(); 4].map(|()| server.client());
    let [me, a, b, c] =
        [&mut own, &mut named, &mut listener, &mut queuing].map(|it| it.run("CLIENT ID").integer());
    named.run_all(&["CLIENT SETNAME a", "SELECT 2"]);
    listener.run("SUBSCRIBE news");
    queuing.run("MULTI");
    for (filter, ids) in [
        ("", &[me, a, b, c][..]),
        ("SKIPME yes", &[a, b, c]),
        (&format!("ID {a} {c} 99"), &[a, c]),
        (&format!("NOT-ID {a} TYPE normal"), &[me, c]),
        ("NAME a", &[a]),
        ("DB 2 IP 127.0.0.1", &[a]),
        ("TYPE pubsub", &[b]),
        ("FLAGS x", &[c]),
        (&format!("LADDR {} NOT-FLAGS N", server.address()), &[b, c]),
        ("MAXAGE 9999", &[]),
    ] {
        assert_eq!(listed(&mut own, filter), ids, "{filter}");
    }

    assert_eq!(own.run("CLIENT KILL TYPE pubsub").integer(), 1);
    assert_eq!(listener.read_until_closed(), []);
    wait_until("the subscription to end", || own.run("PUBLISH news x").integer() == 0);
    let by_address = format!("CLIENT KILL {}", named.stream().local_addr().unwrap());
    assert_eq!(own.run(&by_address), Value::ok());
    assert_eq!(own.run(&by_address).error(), "ERR No such client");
    assert_eq!(named.read_until_closed(), []);
    assert_eq!(own.run("CLIENT KILL USER default").integer(), 1);
    assert_eq!(queuing.read_until_closed(), []);
    own.send_lines(&["CLIENT KILL SKIPME no", "PING"]);
    assert_eq!(own.read_until_closed(), [Value::Integer(1)]);
}

#[test]
fn replies_can_be_skipped_or_turned_off_while_commands_still_run() {
    let server = Server::start(3, Memory);
    let mut client = server.client();
    let script = "CLIENT REPLY SKIP; INCR a; INCR a; CLIENT REPLY SKIP; CLIENT REPLY SKIP; INCR a; \
        CLIENT REPLY OFF; MSET b 1 c 2 d 3; BOGUS; CLIENT REPLY SKIP; INCR a; INCR a; \
        CLIENT REPLY ON; INCR a; CLIENT REPLY OFF; RESET; GET d; QUIT; PING";
    client.send_lines(&script.split("; ").collect::<Vec<_>>());
    let (ok, reset) = (Value::ok(), Value::simple("RESET"));
    let expected = [Value::Integer(2), ok.clone(), Value::Integer(6), reset, Value::bulk("3"), ok];
    assert_eq!(client.read_until_closed(), expected);
}

#[test]
fn reset_ends_subscriptions() {
    let server = Server::start(3, Memory);
    let mut client = server.client();
    let replies = client.run_all(&["SUBSCRIBE news", "RESET", "PUBLISH news x"]);
    assert_eq!(replies[1..], [Value::simple("RESET"), Value::Integer(0)]);
}

#[test]
fn a_native_connection_stays_native_and_keeps_its_replies() {
    let server = Server::start(3, Memory);
    let mut client = NativeClient::connect(server.address());
    assert_eq!(client.run("HELLO 2").field("proto").integer(), 3);
    assert_eq!(client.run("RESET"), Value::simple("RESET"));
    assert!(client.run("CLIENT REPLY OFF").error().contains("native connection"));
    assert!(matches!(client.run("CONFIG GET save"), Value::Map(_)));
    assert_eq!(client.run("QUIT"), Value::ok());
}
