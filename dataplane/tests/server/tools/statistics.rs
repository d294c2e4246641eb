//! MONITOR, SLOWLOG, INFO's counts of commands, and their small relatives.

use super::{as_in_valkey, replies};
use crate::harness::{Client, Engine, Server, Value, on_each_server};

#[test]
fn a_monitor_sees_what_it_sees_in_valkey() {
    as_in_valkey(|address| {
        let (mut monitor, mut client) = (Client::connect(address), Client::connect(address));
        assert_eq!(monitor.run("MONITOR"), Value::ok());
        let lines = "SET a \"\\'\r\n\t\x07\x08\0é; MGET a b c d; SET b 1; GET; NONSENSE; INCR a; \
            AUTH default secret; HELLO 2 AUTH default secret; CONFIG GET port; SELECT 3; MULTI; \
            SET c 1; DEL a b; EXEC; EVAL redis.call('get',KEYS[1]);redis.call('del','a','b','c') 1 a; \
            ECHO end";
        client.run_all(&lines.split("; ").collect::<Vec<_>>());
        let source = format!(" {}]", client.stream().local_addr().unwrap());
        let mut shown = Vec::new();
        while shown.last().is_none_or(|line: &Value| !line.text().ends_with("\"end\"")) {
            let line = monitor.read();
            let (time, rest) = line.text().split_once(' ').unwrap();
            assert!(
                time.parse::<f64>().unwrap() > 1e9
                    && (rest.contains(&source) || rest.contains(" lua]")),
                "{line:?}"
            );
            // Valkey gives SELECT the database that it has chosen.
            let rest = if rest.contains("SELECT") { &rest[2..] } else { rest };
            shown.push(Value::bulk(rest.replace(&source, "")));
        }
        assert_eq!(monitor.run("RESET"), Value::simple("RESET"));
        client.run("GET a");
        shown.push(monitor.run("PING"));
        vec![("MONITOR".to_owned(), shown)]
    });
}

#[test]
fn the_slow_log_shortens_and_hides_arguments_as_valkey_does() {
    as_in_valkey(|address| {
        let mut client = Client::connect(address);
        let (long, many) =
            (format!("SET k {}", "v".repeat(200)), format!("SADD s{}", " m".repeat(40)));
        client.run("CLIENT SETNAME me");
        client.run("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 4");
        for line in ["GET old", &long, &many, "AUTH default secret", "GET k"] {
            client.run(line);
        }
        let (log, peer) = (client.run("SLOWLOG GET -1"), client.stream().local_addr().unwrap());
        let entries = log.items().iter().flat_map(|entry| {
            assert_eq!(entry.items()[4].text(), peer.to_string());
            [entry.items()[3].clone(), entry.items()[5].clone()]
        });
        let rest = "SLOWLOG LEN; CONFIG SET slowlog-log-slower-than -1; SLOWLOG RESET; GET k
SLOWLOG GET; SLOWLOG GET -2; SLOWLOG GET x; SLOWLOG GET 1 2; MEMORY USAGE absent; MEMORY USAGE k x
MEMORY USAGE k SAMPLES -1; WAIT 0 0; WAIT 1 1; WAIT x 0; WAIT 0 -1; WAIT 0 x; WAITAOF 2 0 0
WAITAOF 0 -1 0; OBJECT IDLETIME absent";
        [vec![("entries".to_owned(), entries.collect())], replies(&mut client, rest)].concat()
    });
}

#[test]
fn a_slow_command_is_logged_on_its_first_call() {
    let server = Server::start(2, Engine::Memory);
    let mut client = server.client();
    client.run_all(&["a", "b"].map(|key| format!("SET {key} {}", key.repeat(3000))));
    client.run_all(&["CONFIG SET slowlog-log-slower-than 1000", "LCS a b LEN"]);
    let log = client.run("SLOWLOG GET");
    assert!(log.items().iter().any(|entry| entry.items()[3].items()[0].text() == "LCS"), "{log:?}");
}

#[test]
fn calls_errors_and_hits_are_counted() {
    on_each_server(|server| {
        let mut client = server.client();
        client.run_all(&["GET before", "NONSENSE", "INFO"]);
        client.run("CONFIG RESETSTAT");
        client.run_all(&["MSET a x b 2", "MGET a b c d", "INCR a", "INCR b", "INCR", "LLEN a"]);
        client.run_all(&vec!["GET b"; 1000]);
        for (name, calls, faults) in [("get", 1000, 0), ("mget", 1, 0), ("incr", 2, 1)] {
            let line = client.info_text(&format!("cmdstat_{name}"));
            let end = format!("rejected_calls={faults},failed_calls={faults}");
            assert!(line.starts_with(&format!("calls={calls},")) && line.ends_with(&end), "{line}");
        }
        assert_eq!(client.info_text("errorstat_ERR"), "count=2");
        assert_eq!(client.info_text("errorstat_WRONGTYPE"), "count=1");
        assert_eq!([client.info("keyspace_hits"), client.info("keyspace_misses")], [1003, 2]);
        assert!(!client.run("INFO").text().contains("cmdstat_"));

        let durable = client.info("aof_enabled") as i64;
        assert_eq!(client.run("WAITAOF 0 0 0").items(), [durable, 0].map(Value::Integer));
        assert_eq!(matches!(client.run("WAITAOF 1 0 0"), Value::Error(_)), durable == 0);
    });
}
