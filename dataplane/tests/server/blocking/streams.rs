//! Waiting for streams, and what the comparison with Valkey cannot reach.

use std::time::{SystemTime, UNIX_EPOCH};

use super::{everywhere, park};
use crate::harness::{Client, Engine, Peer, Server, Value};

/// The keys and ids in a reply of XREAD, as one line.
#[track_caller]
fn delivered(client: &mut Client) -> String {
    let (reply, mut words) = (client.read(), Vec::new());
    for stream in reply.items() {
        words.push(stream.items()[0].text());
        words.extend(stream.items()[1].items().iter().map(|entry| entry.items()[0].text()));
    }
    words.join(" ")
}

#[test]
fn every_reader_gets_what_is_added_after_it_began_to_wait() {
    everywhere(|server, writer| {
        writer.run("XADD e 1 f v");
        let mut both = park(server, "XREAD BLOCK 0 STREAMS a e $ $");
        let mut one = park(server, "XREAD COUNT 1 BLOCK 0 STREAMS e $");
        let mut later = park(server, "XREAD BLOCK 0 STREAMS e 5");
        let mut last = park(server, "XREAD BLOCK 0 STREAMS c +");
        writer.run_all(&["MULTI", "XADD e 2 f v", "XADD e 3 f v", "EXEC"]);
        assert_eq!(delivered(&mut both), "e 2-0 3-0");
        assert_eq!(delivered(&mut one), "e 2-0");
        writer.run_all(&["DEL e", "XADD e 6 f v", "XADD c 1 f v"]);
        assert_eq!(delivered(&mut later), "e 6-0");
        assert_eq!(delivered(&mut last), "c 1-0");
        assert_eq!(writer.run("XREAD BLOCK 1 STREAMS e $"), Value::NullArray);
    });
}

#[test]
fn a_group_gives_each_entry_to_its_oldest_waiter() {
    everywhere(|server, writer| {
        writer.run_all(&["XGROUP CREATE a g $ MKSTREAM", "XGROUP CREATE e g $ MKSTREAM"]);
        let mut first = park(server, "XREADGROUP GROUP g x BLOCK 0 STREAMS a e > >");
        let mut second = park(server, "XREADGROUP GROUP g y BLOCK 0 STREAMS a e > >");
        let mut third = park(server, "XREADGROUP GROUP g z BLOCK 0 STREAMS e >");
        writer.run("XADD e 1 f v");
        assert_eq!(delivered(&mut first), "e 1-0");
        writer.run("XADD e 2 f v");
        assert_eq!(delivered(&mut second), "e 2-0");
        writer.run("XGROUP SETID e g 1");
        assert_eq!(delivered(&mut third), "e 2-0");
        let pending = writer.run("XPENDING e g - + 9");
        let owners: Vec<_> = pending.items().iter().map(|it| it.items()[1].text()).collect();
        assert_eq!(owners, ["x", "z"]);
    });
}

#[test]
fn a_consumer_stops_waiting_when_its_group_is_gone() {
    everywhere(|server, writer| {
        for (line, code) in [
            ("XGROUP DESTROY a g", "NOGROUP"),
            ("DEL a", "NOGROUP"),
            ("FLUSHALL", "NOGROUP"),
            ("PEXPIRE a 1", "NOGROUP"),
            ("SET a text", "WRONGTYPE"),
        ] {
            writer.run("XGROUP CREATE a g $ MKSTREAM");
            let mut consumer = park(server, "XREADGROUP GROUP g x BLOCK 0 STREAMS a >");
            writer.run(line);
            assert!(consumer.read().error().starts_with(code), "{line}");
        }
    });
}

#[test]
fn a_delivery_to_a_waiter_and_an_empty_stream_survive_a_crash() {
    let mut server = Server::start(3, Engine::Durable);
    let mut writer = server.client();
    writer.run_all(&["XGROUP CREATE a g $ MKSTREAM", "XADD e MAXLEN 0 7 f v"]);
    let mut consumer = park(&server, "XREADGROUP GROUP g x BLOCK 0 STREAMS a >");
    writer.run("XADD a 1 f v");
    assert_eq!(delivered(&mut consumer), "a 1-0");
    let before = writer.run("XINFO STREAM a FULL");
    server.restart();
    let mut client = server.client();
    assert_eq!(client.run("XINFO STREAM a FULL"), before);
    assert_eq!(client.run("XADD e 7-* f v"), Value::bulk("7-1"));
}

#[test]
fn automatic_ids_follow_the_clock_and_always_rise() {
    let server = Server::start(1, Engine::Memory);
    let mut client = server.client();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let id = client.run("XADD a * f v");
    let ms: u64 = id.text().strip_suffix("-0").unwrap().parse().unwrap();
    assert!(ms.abs_diff(now) < 600_000, "{ms} at {now}");

    let max = u64::MAX;
    client.run(&format!("XSETID a {}-{max}", max - 1));
    assert_eq!(client.run("XADD a * f v"), Value::bulk(format!("{max}-0")));
    assert_eq!(client.run("XADD a * f v"), Value::bulk(format!("{max}-1")));
    client.run(&format!("XSETID a {max}-{max}"));
    assert!(client.run("XADD a * f v").error().contains("exhausted"));
}

#[test]
fn an_overlong_name_is_refused_and_changes_nothing() {
    let server = Server::start(1, Engine::Memory);
    let (mut client, long) = (server.client(), "n".repeat(4097));
    client.run_all(&["XADD a 1 f v", "XGROUP CREATE a g 0"]);
    let before = client.run("XINFO STREAM a FULL");
    for line in [
        "XGROUP CREATE b # 0 MKSTREAM",
        "XGROUP CREATECONSUMER a g #",
        "XREADGROUP GROUP g # STREAMS a >",
        "XCLAIM a g # 0 1 FORCE LASTID 5",
        "XAUTOCLAIM a g # 0 0",
    ] {
        assert!(client.run(&line.replace('#', &long)).error().contains("4 KB"), "{line}");
    }
    assert_eq!(client.run("XINFO STREAM a FULL"), before);
    assert_eq!(client.run("EXISTS b"), Value::Integer(0));
}

/// Sends the lines to both servers, and expects the same replies.
fn as_in_valkey(ours: &mut Client, theirs: &mut Client, lines: &[impl AsRef<str>]) {
    assert_eq!(ours.run_all(lines), theirs.run_all(lines));
}

#[test]
fn small_entries_are_trimmed_approximately_as_in_valkey() {
    let (server, valkey) = (Server::start(1, Engine::Memory), Peer::valkey());
    let mut lines: Vec<_> = (1..=11_050).map(|ms| format!("XADD a {ms} f v")).collect();
    for trim in ["MAXLEN ~ 1", "MAXLEN ~ 1 LIMIT 99", "MAXLEN ~ 1 LIMIT 250", "MINID ~ 10420"] {
        lines.extend([format!("XTRIM a {trim}"), "XLEN a".to_owned()]);
    }
    lines.extend(["XADD a MAXLEN ~ 200 20000 f v", "XLEN a"].map(String::from));
    let (mut ours, mut theirs) = (server.client(), valkey.client());
    lines.chunks(1000).for_each(|lines| as_in_valkey(&mut ours, &mut theirs, lines));
}
