//! Clients that are broken, careless or merely extreme harm nobody else.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use heatsink_wire::{Answer, Hello, MAX_ARG_LEN, header};

use crate::harness::{Client, Engine, Launch, Server, Value, encode, limit_open_files, wait_until};

const MB: usize = 1 << 20;

/// Durable, so that replies are held; at three cores, so that work crosses shards.
fn servers() -> impl Iterator<Item = Server> {
    [1, 3].into_iter().map(|cores| Server::start(cores, Engine::Durable))
}

#[track_caller]
fn assert_serves(client: &mut Client) {
    let replies = client.run_all(&["MSET a 1 b 2 c 3", "GET b"]);
    assert_eq!(replies, [Value::ok(), Value::bulk("2")]);
}

/// A field of the server's `/proc/PID/status`, such as `VmRSS`.
fn megabytes(server: &Server, field: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
}

/// A connection that has been welcomed to the native protocol.
fn native(server: &Server) -> Client {
    let mut client = server.client();
    client.send_raw(&Hello::new(None).encode());
    let mut answer = Vec::new();
    while Answer::decode(&answer).unwrap().is_none() {
        let mut byte = [0];
        client.stream().read_exact(&mut byte).unwrap();
        answer.extend(byte);
    }
    client
}

#[test]
fn a_malformed_frame_gets_an_error_and_a_close() {
    let endless_inline = vec![b'x'; 70_000];
    let frames: [&[u8]; 8] = [
        b"*x\r\n",
        b"*99999999999\r\n",
        b"*1\r\n:1\r\n",
        b"*1\r\n$-1\r\n",
        b"*1\r\n$four\r\n",
        b"*2\r\n$3\r\nGET\r\n$536870913\r\n",
        b"SET k \"unbalanced\r\n",
        &endless_inline,
    ];
    for server in servers() {
        let mut bystander = server.client();
        for (nth, frame) in (1..).zip(frames) {
            let mut client = server.client();
            let after: &[u8] = if frame.ends_with(b"\n") { b"SET after 1\r\n" } else { b"" };
            client.send_raw(&[b"INCR before\r\n", frame, after].concat());
            let replies = client.read_until_closed();
            let [before, error] = &replies[..] else { panic!("frame {nth} got {replies:?}") };
            assert_eq!(before.integer(), nth);
            assert!(error.error().starts_with("ERR Protocol error"), "frame {nth} got {error:?}");
            assert_serves(&mut bystander);
        }
        assert_eq!(bystander.run("EXISTS after").integer(), 0);
    }
}

#[test]
fn a_malformed_native_frame_gets_an_error_and_a_close() {
    let garbage_index = [&header(0, 64)[..], &[0xab; 64]].concat();
    for server in servers() {
        let mut bystander = server.client();
        for frame in [&garbage_index[..], &header(u64::MAX, u32::MAX)] {
            let mut client = native(&server);
            client.send_raw(frame);
            let mut reply = Vec::new();
            client.stream().read_to_end(&mut reply).unwrap();
            assert!(reply.windows(4).any(|word| word == b"ERR "), "{}", reply.escape_ascii());
            assert_serves(&mut bystander);
        }
    }
}

#[test]
fn an_announced_length_reserves_no_memory() {
    let server = Server::start(1, Engine::Memory);
    assert_serves(&mut server.client());
    let before = (megabytes(&server, "VmRSS"), megabytes(&server, "VmSize"));
    let mut clients = Vec::new();
    for _ in 0..100 {
        let mut client = native(&server);
        client.send_raw(&[&header(MAX_ARG_LEN as u64, 64)[..], b"some"].concat());
        clients.push(client);
        for announcement in ["*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870912\r\nsome", "*1000000\r\n"] {
            let mut client = server.client();
            client.send_raw(format!("PING\r\n{announcement}").as_bytes());
            assert_eq!(client.read(), Value::simple("PONG"));
            clients.push(client);
        }
    }
    assert_serves(&mut server.client());
    // 100 GB were announced. Untouched memory would show only in the size of the address space.
    let after = (megabytes(&server, "VmRSS"), megabytes(&server, "VmSize"));
    assert!(after.0 < before.0 + 64 && after.1 < before.1 + 1500, "{before:?} became {after:?} MB");
}

#[test]
fn a_client_that_never_reads_is_paused() {
    // Small values are copied into the reply buffer; large ones may be shared with it.
    for (server, length) in servers().zip([MB, 2000]).chain(servers().zip([2000, MB])) {
        let (mut client, mut bystander) = (server.client(), server.client());
        let value = vec![b'v'; length];
        let keys = ["a1", "b2", "c3", "d4"];
        for key in keys {
            assert_eq!(client.call(&[b"SET", key.as_bytes(), &value]), Value::ok());
        }
        let before = megabytes(&server, "VmRSS");
        let requests = keys.map(|key| encode(&["GET", key])).concat().repeat(1000);
        client.stream().set_write_timeout(Some(Duration::from_millis(300))).unwrap();
        let refusal = (0..256 * MB / requests.len()).find_map(|_| {
            let grown = megabytes(&server, "VmRSS").saturating_sub(before);
            assert!(grown < 256, "the server grew by {grown} MB");
            client.stream().write_all(&requests).err()
        });
        assert_eq!(refusal.map(|error| error.kind()), Some(ErrorKind::WouldBlock));
        assert_serves(&mut bystander);
        let grown = megabytes(&server, "VmHWM").saturating_sub(before);
        assert!(grown < 256, "the server grew by {grown} MB");

        for _ in 0..100 * MB / length.max(10_000) {
            assert!(client.read().bytes() == value, "a reply is damaged");
        }
        drop(client);
        assert_serves(&mut bystander);
    }
}

#[test]
fn large_replies_from_other_cores_pause_a_pipeline_too() {
    let server = Server::start(3, Engine::Memory);
    let mut client = server.client();
    let keys = ["a1", "b2", "c3", "d4"];
    let element = |key: &str| key.repeat(2000);
    for key in keys {
        let push = format!("RPUSH {key} {}", vec![element(key); 250].join(" "));
        assert_eq!(client.run(&push).integer(), 250);
    }
    let before = megabytes(&server, "VmHWM");
    // Each write must run once, however often the reads after it are put off.
    let reads = keys.iter().cycle().take(120).map(|key| format!("LRANGE {key} 0 -1"));
    let writes = keys.map(|key| format!("INCR {key}:count"));
    let lines: Vec<_> = writes.iter().cloned().chain(reads).collect();
    for round in 1..=2 {
        client.send_lines(&lines);
        keys.iter().for_each(|_| assert_eq!(client.read().integer(), round));
        for key in keys.iter().cycle().take(120) {
            assert!(client.read() == Value::Array(vec![Value::bulk(element(key)); 250]));
        }
    }
    let grown = megabytes(&server, "VmHWM") - before;
    assert!(grown < 120, "the server grew by {grown} MB");
}

#[test]
fn an_mget_over_several_cores_has_the_limit_of_any_reply() {
    let server = Server::start(3, Engine::Memory);
    let mut client = server.client();
    assert_eq!(client.call(&[&b"SET"[..], b"a", &[b'v'; 8000]]), Value::ok());
    let mget = |count| [vec!["MGET", "b", "c", "d"], vec!["a"; count]].concat();
    let refusal = client.call(&mget(140_000));
    assert!(matches!(&refusal, Value::Error(text) if text.contains("limit of 1 GB")));

    let pairs = (0..5000).map(|nth| format!(" k{nth} {nth}")).collect::<String>();
    assert_eq!(client.run(&format!("MSET{pairs}")), Value::ok());
    let keys = (0..5000).map(|nth| format!(" k{nth}")).collect::<String>();
    let values = (0..5000).map(|nth| Value::bulk(nth.to_string())).collect();
    assert_eq!(client.run(&format!("MGET{keys}")), Value::Array(values));
    assert_eq!(client.run(&format!("DEL{keys}")).integer(), 5000);
}

#[test]
fn a_hundred_thousand_commands_may_precede_the_first_read() {
    for server in servers() {
        let value = |nth: usize| format!("{nth:0>200}");
        let pair = |nth| [format!("SET k{nth} {}", value(nth)), format!("GET k{nth}")];
        let replies = server.client().run_all(&(0..50_000).flat_map(pair).collect::<Vec<_>>());
        for (nth, pair) in replies.chunks(2).enumerate() {
            assert_eq!(pair, [Value::ok(), Value::bulk(value(nth))]);
        }
    }
}

#[test]
fn an_http_request_is_dropped_before_any_line_runs() {
    let server = Server::start(1, Engine::Memory);
    for head in [
        "POST / HTTP/1.1\r\nHost: localhost",
        "GET /key HTTP/1.1\r\nHost: localhost",
        "PUT / HTTP/1.0\r\nSET header 1",
        "OPTIONS * HTTP/1.1\r\nSET header 1\r\nHost: localhost",
    ] {
        let mut client = server.client();
        client.send_raw(format!("{head}\r\n\r\nSET body 1\r\n").as_bytes());
        let replies = client.read_until_closed();
        assert!(replies.iter().all(|reply| matches!(reply, Value::Error(_))), "{replies:?}");
        assert_eq!(server.client().run("DBSIZE").integer(), 0, "{head}");
    }
}

#[test]
fn odd_keys_and_a_huge_value_work_and_survive_restarts() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = |length| {
        let mut bytes = vec![0; length];
        rng.fill(&mut bytes);
        bytes
    };
    let long_key = noise(100_000);
    let rows = [
        (Vec::new(), b"under the empty key".to_vec()),
        (b"\0\r\n\xff{}".to_vec(), Vec::new()),
        ([&long_key[..], b"1"].concat(), noise(10)),
        ([&long_key[..], b"2"].concat(), noise(10)),
        (b"huge".to_vec(), noise(32 * MB)),
    ];
    let check = |server: &Server| {
        let mut client = server.client();
        for (key, value) in &rows {
            assert!(
                client.call(&[b"GET", &key[..]]) == Value::bulk(value),
                "key of {} bytes",
                key.len()
            );
        }
        assert_eq!(client.run("DBSIZE").integer(), rows.len() as i64);
    };
    let launch = Launch::new(3, Engine::Durable);
    let mut server = launch.start();
    for (key, value) in &rows {
        assert_eq!(server.client().call(&[b"SET", &key[..], value]), Value::ok());
    }
    check(&server);
    server.restart();
    check(&server);
    server.kill();
    // Another core count sends every row through the tree.
    check(&launch.with("cores", 1).start());
}

#[test]
fn a_key_past_the_limit_gets_an_error_that_names_it() {
    let server = Server::start(1, Engine::Durable);
    let mut client = server.client();
    assert_eq!(client.call(&[&b"SET"[..], &vec![b'k'; MB], b"v"]), Value::ok());
    let refusal = client.call(&[&b"SET"[..], &vec![b'k'; MB + 1], b"v"]);
    assert!(["1 MB", "1MB", "1048576"].iter().any(|limit| refusal.error().contains(limit)));
    assert_eq!(server.client().run("DBSIZE").integer(), 1);
}

#[test]
fn a_half_closed_socket_still_gets_its_replies() {
    for server in servers() {
        let mut client = server.client();
        client.send_lines(&(0..5000).map(|nth| format!("INCR k{}", nth % 5)).collect::<Vec<_>>());
        client.send_raw(b"*3\r\n$3\r\nSET\r\n$7\r\npartial\r\n$5\r\nval");
        client.stream().shutdown(Shutdown::Write).unwrap();
        let replies = client.read_until_closed();
        assert!(replies.iter().map(Value::integer).eq((0..5000).map(|nth| nth / 5 + 1)));
        assert_eq!(server.client().run("EXISTS partial").integer(), 0);
    }
}

#[test]
fn clients_that_vanish_in_mid_request_leave_nothing_behind() {
    for server in servers() {
        for _ in 0..200 {
            let mut client = server.client();
            client.send_lines(&[
                "WATCH a b",
                "MSET a 1 b 2 c 3",
                "RENAME a d",
                "MULTI",
                "SET lost 1",
            ]);
            // Closes with a reset, while replies are still held.
            socket2::SockRef::from(client.stream()).set_linger(Some(Duration::ZERO)).unwrap();
        }
        let mut client = server.client();
        wait_until("the connections to be freed", || client.info("connected_clients") == 1);
        assert_eq!(client.run("EXISTS lost").integer(), 0);
        assert_serves(&mut client);
    }
}

#[test]
fn five_thousand_idle_connections_work() {
    let hard_limit = rlimit::increase_nofile_limit(u64::MAX).unwrap();
    assert!(hard_limit >= 6000, "this test needs 6,000 open files; raise `ulimit -Hn`");
    // The usual soft limit, which the server has to raise by itself.
    let launch = Launch::new(3, Engine::Durable);
    let mut command = launch.command();
    limit_open_files(&mut command, 1024, hard_limit);
    let server = launch.start_with(&mut command);

    let before = megabytes(&server, "VmRSS");
    let mut clients: Vec<_> = (0..5000).map(|_| server.client()).collect();
    assert_serves(&mut server.client());
    clients.iter_mut().for_each(|client| client.send(&["INCR", "visits"]));
    let total: i64 = clients.iter_mut().map(|client| client.read().integer()).sum();
    assert_eq!(total, 5000 * 5001 / 2);
    let grown = megabytes(&server, "VmRSS").saturating_sub(before);
    assert!(grown < 100, "idle connections take {grown} MB");
}

#[test]
fn maxmemory_holds_while_transactions_keep_every_shard_lent() {
    for policy in ["noeviction", "allkeys-lru"] {
        let launch = Launch::new(2, Engine::Memory).with("maxmemory", "4mb");
        fill_in_transactions(&launch.with("maxmemory-policy", policy).start());
    }
}

fn fill_in_transactions(server: &Server) {
    let value = "v".repeat(1000);
    let transactions = |client: usize| {
        let set = |nth| format!("SET {client}:{nth} {value}");
        let one = |nth| ["MULTI".to_owned(), set(nth), "DBSIZE".to_owned(), "EXEC".to_owned()];
        (0..2000).flat_map(one).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        for nth in 0..16 {
            let (mut client, lines) = (server.client(), transactions(nth));
            scope.spawn(move || client.run_all(&lines));
        }
    });
    let keys = server.client().run("DBSIZE").integer();
    assert!(keys < 6000, "{keys} keys of 1 KB were taken");
}

#[test]
fn a_client_past_maxclients_is_told_so() {
    let server = Launch::new(3, Engine::Memory).with("maxclients", 4).start();
    let admitted = || {
        let mut client = server.client();
        assert_serves(&mut client);
        client
    };
    let mut clients: Vec<_> = (0..4).map(|_| admitted()).collect();
    let refusal = Value::Error("ERR max number of clients reached".to_owned());
    assert_eq!(server.client().read_until_closed(), [refusal]);
    assert_eq!(clients[0].run("CONFIG SET maxclients 5"), Value::ok());
    admitted();
}

#[test]
fn running_out_of_file_descriptors_stops_neither_clients_nor_checkpoints() {
    let launch = Launch::new(1, Engine::Durable).with("checkpoint-bytes", "256kb");
    let mut command = launch.command();
    limit_open_files(&mut command, 256, 256);
    let server = launch.start_with(&mut command);
    let mut early = server.client();
    assert_serves(&mut early);

    let crowd: Vec<_> = (0..300).map(|_| server.client()).collect();
    for nth in 0..200 {
        assert_eq!(early.run(&format!("SET k{nth} {}", "v".repeat(20_000))), Value::ok());
    }
    drop(crowd);
    wait_until("a new client to be served", || {
        let mut client = server.client();
        client.try_send_lines(&["PING"]).is_ok()
            && client.try_read().is_ok_and(|reply| reply == Value::simple("PONG"))
    });
}
