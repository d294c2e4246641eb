//! What happens at each limit.

use crate::harness::Engine::Memory;
use crate::harness::{Launch, Server, Value, wait_until};

#[test]
fn a_pipeline_of_small_commands_that_take_much_memory_stops_at_maxmemory() {
    for cores in [1, 3] {
        let server = Launch::new(cores, Memory)
            .with("maxmemory", "8mb")
            .with("maxmemory-policy", "noeviction")
            .start();
        let lines: Vec<_> = (0..40).map(|n| format!("SETRANGE k{n} 3000000 x")).collect();
        let replies = server.client().run_all(&lines);
        let stored = replies.iter().filter(|it| **it == Value::Integer(3_000_001)).count();
        assert!((3..=2 + cores).contains(&stored), "{stored} were stored on {cores} cores");
        assert!(replies[39].error().starts_with("OOM "));
    }
}

#[test]
fn at_maxmemory_only_writes_that_grow_are_refused() {
    for cores in [1, 3] {
        let server = Launch::new(cores, Memory)
            .with("maxmemory", "1mb")
            .with("maxmemory-policy", "noeviction")
            .start();
        let mut client = server.client();
        client.run_all(&["SET n 1", "SETRANGE some 600000 x", "SETRANGE big 600000 x"]);
        wait_until("memory to be full", || client.run("SET n 1") != Value::ok());
        let growing = "SET n 2; INCR n; APPEND n 0; MSET n 2 a 1 b 2; COPY n m; INCREX n";
        for command in growing.split("; ") {
            assert!(client.run(command).error().starts_with("OOM "), "{command}");
        }
        let replies = client.run_all(&["MULTI", "INCR n", "EXEC", "EXPIRE n 1000", "GET n"]);
        assert!(replies[2].error().starts_with("EXECABORT"));
        assert_eq!(replies[3..], [Value::Integer(1), Value::bulk("1")]);

        assert_eq!(client.run("DEL big").integer(), 1);
        wait_until("memory to be free", || client.run("SET n 1") == Value::ok());
    }
}

#[test]
fn a_request_past_a_limit_names_it_and_changes_nothing() {
    let server = Server::start(3, Memory);
    let mut client = server.client();
    let longest_key = "k".repeat(1 << 20);
    client.run_all(&["SETRANGE a 12000 x", "SETRANGE b 12000 y"]);
    for (command, limit) in [
        (format!("MSET c 1 {longest_key}k 2"), "1 MB"),
        (format!("RENAME a {longest_key}k"), "1 MB"),
        ("SETRANGE a 536870911 xy".to_owned(), "proto-max-bulk-len"),
        ("SETRANGE c 9223372036854775807 xy".to_owned(), "proto-max-bulk-len"),
        ("LCS a b".to_owned(), "proto-max-bulk-len"),
        (format!("KEYS {}", "*a".repeat(2049)), "4 KB"),
        (format!("SCAN 0 MATCH {}", "?".repeat(4097)), "4 KB"),
        (format!("CLIENT SETNAME {}", "n".repeat(65_537)), "64 KB"),
        (format!("COMMAND DOCS{}", " set".repeat(10_001)), "10,000"),
    ] {
        let reply = client.run(&command);
        assert!(reply.error().contains(limit), "{command:.30} gave {reply:?}");
    }
    assert_eq!(client.run_all(&["DBSIZE", "STRLEN a"]), [2, 12_001].map(Value::Integer));
    assert_eq!(client.run(&format!("RENAME a {longest_key}")), Value::ok());
}

#[test]
fn copies_of_a_large_string_share_it_until_one_changes() {
    const BYTES: u64 = 8 << 20;
    let server = Server::start(3, Memory);
    let mut client = server.client();
    client.call(&["SET", "big", &"x".repeat(BYTES as usize)]);
    let before = client.info("used_memory_rss");
    let copies: Vec<_> = (0..32).map(|number| format!("COPY big copy{number}")).collect();
    assert!(client.run_all(&copies).iter().all(|reply| reply.integer() == 1));
    assert!(client.info("used_memory_rss") < before + 4 * BYTES);

    client.run("SETRANGE copy0 1 y");
    let starts = client.run_all(&["GETRANGE copy0 0 2", "GETRANGE copy1 0 2", "GETRANGE big 0 2"]);
    assert_eq!(starts, ["xyx", "xxx", "xxx"].map(Value::bulk));
}

/// It takes the names from the server, so a new command is covered without a change here.
#[test]
fn no_command_fails_to_answer_whatever_its_arguments() {
    // These end the connection, wait, or change how it is answered.
    let left_out = ["shutdown", "quit", "client|kill", "client|reply", "config|set", "subscribe"];
    let words = "a b c  0 1 2 3 -1 9223372036854775807 -9223372036854775808 4294967296 1e400 nan \
        * [ nx xx get ex px pxat count match db replace idx id not-id get mset filterby \u{fffd}";
    let words: Vec<_> = words.split(' ').collect();
    let server = Server::start(3, Memory);
    let (mut client, mut rng) = (server.client(), fastrand::Rng::with_seed(1));
    let blocking =
        |info: &Value| info.items()[0].items()[2].items().contains(&Value::simple("blocking"));
    for name in client.run("COMMAND LIST").items().iter().map(Value::text) {
        if left_out.iter().any(|it| name.ends_with(it))
            || blocking(&client.run(&format!("COMMAND INFO {name}")))
        {
            continue;
        }
        let mut calls: Vec<Vec<&str>> = vec![vec!["MSET", "a", "1", "b", "text"]];
        for _ in 0..150 {
            let arguments = (0..rng.usize(..7)).map(|_| words[rng.usize(..words.len())]);
            calls.push(name.split('|').chain(arguments).collect());
        }
        calls.extend([vec!["RESET"], vec!["FLUSHALL"], vec!["ECHO", name]]);
        assert_eq!(client.pipeline(&calls).last(), Some(&Value::bulk(name)));
    }
}
