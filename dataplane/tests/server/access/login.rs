//! What a connection can do before it has logged in, and how it logs in.

use std::fs;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use super::{PASSWORD, code, every_request, guarded};
use crate::harness::{Client, Engine, Launch, Link, Protocol, Server, Value, wait_until};
use crate::lifecycle::assert_refused;

fn logged_in(server: &Server) -> Client {
    let mut client = server.client();
    assert_eq!(client.call(&["AUTH", PASSWORD]), Value::ok());
    client
}

#[test]
fn every_command_is_refused_before_login() {
    let server = guarded(3).start();
    let mut admin = logged_in(&server);
    let mut requests = every_request(&mut admin);
    assert!(requests.len() > 300);
    requests.retain(|it| !["auth", "quit", "reset"].contains(&it[0].as_str()));
    let more = ["BOGUS", "GET", "PEER.HELLO x", "MSET a 1 b 2", "HELLO 3", "HELLO 3 SETNAME a"];
    requests.extend(more.map(|line| line.split(' ').map(str::to_owned).collect()));
    for protocol in Protocol::ALL {
        // Only a connection that was open to all can speak RESP3 and not be logged in, and RESET
        // goes back to RESP2. So on RESP3 it is a user without any right who is refused.
        let (mut link, wanted) = match protocol {
            Protocol::Resp3 => {
                assert_eq!(admin.run("ACL SETUSER nobody on >word"), Value::ok());
                let mut link = Link::connect(server.address(), Protocol::Resp2);
                assert_eq!(link.run("HELLO 3 AUTH nobody word").field("proto").integer(), 3);
                (link, "NOPERM")
            }
            _ => (Link::connect(server.address(), protocol), "NOAUTH"),
        };
        for request in &requests {
            link.send_commands([request.clone()]);
            let reply = link.read();
            let is_malformed = code(&reply) == "ERR" && reply.error().contains("unknown ");
            let is_harmless = request[0].eq_ignore_ascii_case("hello") || request[0] == "GET";
            if wanted == "NOAUTH" || !(is_malformed || is_harmless || request[0] == "PEER.HELLO") {
                assert!(reply.error().contains(wanted), "{protocol:?} {request:?}: {reply:?}");
            }
        }
    }
    assert_eq!(admin.run("DBSIZE").integer(), 0);
}

#[test]
fn a_login_takes_effect_within_a_pipeline_and_ends_with_reset() {
    let server = guarded(3).start();
    let (auth, value) = (format!("AUTH {PASSWORD}"), "v".repeat(100_000));
    let set = format!("SET k {value}");
    for protocol in [Protocol::Resp2, Protocol::Native] {
        let mut link = Link::connect(server.address(), protocol);
        let replies = link.run_all(&["GET k", "AUTH wrong", &auth, "MGET a b c", "RESET", "GET k"]);
        let codes: Vec<_> = replies.iter().map(code).collect();
        assert_eq!(codes, ["NOAUTH", "WRONGPASS", "OK", "OK", "OK", "NOAUTH"]);
        let hello = format!("HELLO 3 SETNAME auth AUTH default {PASSWORD}");
        assert_eq!(code(&link.run(&hello)), "OK");
        assert_eq!(code(&link.run("AUTH default wrong")), "WRONGPASS");
        assert_eq!(link.run(&set), Value::ok());
    }
    let replies = server.client().run_all(&[&auth, &set, "GET k"]);
    assert_eq!(replies, [Value::ok(), Value::ok(), Value::bulk(value)]);
}

#[test]
fn little_is_taken_from_a_guest() {
    let server = guarded(1).start();
    for (start, filler) in
        [("*2\r\n$4\r\nAUTH\r\n$100000\r\n", "x"), ("*100000\r\n", "$1\r\nx\r\n"), ("AUTH ", "x")]
    {
        let mut guest = server.client();
        guest.send_raw(format!("{start}{}", filler.repeat(6000)).as_bytes());
        assert!(guest.read_until_closed()[0].error().contains("before AUTH"));
    }
    let native = Link::connect(server.address(), Protocol::Native);
    let header = heatsink_wire::header(1 << 20, 16);
    native.stream().write_all(&[&header[..], &[0; 6000]].concat()).unwrap();
    let mut refusal = Vec::new();
    native.stream().read_to_end(&mut refusal).unwrap();
    assert!(refusal.escape_ascii().to_string().contains("before AUTH"));

    // One that never reads: all that the server takes must have left it as replies.
    let (mut admin, guest) = (logged_in(&server), server.client());
    admin.run("CONFIG RESETSTAT");
    guest.stream().set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    socket2::SockRef::from(guest.stream()).set_send_buffer_size(4096).unwrap();
    let requests = b"PING\r\n".repeat(1000);
    assert!((0..10_000).any(|_| guest.stream().write_all(&requests).is_err()));
    let stats = admin.run("INFO stats");
    let [taken, sent] = ["total_net_input_bytes:", "total_net_output_bytes:"].map(|name| {
        let line = stats.text().lines().find_map(|line| line.strip_prefix(name));
        line.unwrap().parse::<usize>().unwrap()
    });
    let owed = taken / "PING\r\n".len() * "-NOAUTH Authentication required.\r\n".len();
    assert!(owed < sent + 8192, "{taken} bytes taken, and {sent} sent");
}

#[test]
fn repeated_failures_are_slowed_on_every_connection() {
    let server = guarded(2).start();
    let mut admin = logged_in(&server);
    for _ in 0..40 {
        // Queued logins cannot wait, so once there have been too many they are not checked.
        let replies = admin.run_all(&["MULTI", "AUTH wrong", "EXEC"]);
        assert!(["WRONGPASS", "ERR"].contains(&code(&replies[2].items()[0])));
    }
    assert!(admin.info("acl_access_denied_auth") < 40);
    let mut guessers: Vec<_> = (0..10).map(|_| server.client()).collect();
    guessers.iter_mut().for_each(|guesser| guesser.send(&["AUTH", "wrong"]));
    guessers.iter_mut().for_each(|guesser| assert_eq!(code(&guesser.read()), "WRONGPASS"));
    let started = Instant::now();
    logged_in(&server);
    assert!(started.elapsed() >= Duration::from_millis(900));
}

#[test]
fn a_password_file_reads_the_same_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("password");
    let launch = Launch::new(1, Engine::Memory).with("requirepass-file", path.display());
    for (before, after) in [("", ""), ("", "\n"), ("\u{feff}", "\r\n"), ("", "\n\n")] {
        fs::write(&path, format!("{before}pass wörd{after}")).unwrap();
        let server = launch.start();
        assert_eq!(code(&server.client().run("PING")), "NOAUTH");
        assert_eq!(server.client().call(&["AUTH", "pass wörd"]), Value::ok());
    }
    let both = launch.clone().with("requirepass", "other");
    assert_refused(&mut both.command(), &["not both"]);
    let bad: [(&[u8], _); 3] = [(b"\n", "empty"), (b"a\nb\n", "lines"), (b"\xff\xfea\0", "UTF-8")];
    for (text, phrase) in bad {
        fs::write(&path, text).unwrap();
        assert_refused(&mut launch.command(), &[path.to_str().unwrap(), phrase]);
    }
}

#[test]
fn the_password_can_be_changed_and_shows_nowhere() {
    let server = guarded(2).with("slowlog-log-slower-than", 0).start();
    let (mut admin, mut monitor) = (logged_in(&server), logged_in(&server));
    assert_eq!(monitor.run("MONITOR"), Value::ok());
    let mut seen = admin.run_all(&[
        "CONFIG SET maxclients 100 RequirePass s3cret-next",
        "ACL SETUSER viewer on >s3cret-own +config|get",
        "ACL SETUSER viewer <s3cret-absent",
        "ACL SETUSER viewer (>s3cret-misplaced)",
        "ACL DRYRUN viewer AUTH s3cret-own",
        "AUTH s3cret-wrong",
        "HELLO 2 AUTH viewer s3cret-own",
        "CONFIG GET *",
        "AUTH s3cret-next",
        "ACL SETUSER viewer (>s3cret-unclosed",
        "CONFIG SET masterauth s3cret-foreign",
        "CONFIG SET maxclients requirepass s3cret-shifted",
        "SLOWLOG GET 100",
        "ACL LOG",
        "ACL LIST",
        "INFO everything",
        "ECHO end",
    ]);
    assert_eq!((&seen[0], &seen[8]), (&Value::ok(), &Value::ok()));
    wait_until("the monitor's last line", || {
        seen.push(monitor.read());
        seen.last().unwrap().text().contains("\"end\"")
    });
    let all = format!("{seen:?} {}", server.process.output());
    assert!(all.contains("(redacted)") && !all.contains("s3cret"), "{all}");
    assert_eq!(admin.run("CONFIG GET requirepass").items()[1].text(), "s3cret-next");

    let mut guest = server.client();
    assert_eq!(code(&guest.call(&["AUTH", PASSWORD])), "WRONGPASS");
    assert_eq!(admin.call(&["CONFIG", "SET", "requirepass", ""]), Value::ok());
    assert_eq!(guest.run("PING").text(), "PONG");
}
