//! The same conversation with Heatsink and with Valkey.

use std::net::SocketAddr;

use crate::harness::{Client, Peer, Value, on_each_server};

const CONNECTIONS: usize = 3;

/// Each line is a connection's number and what it sends, with `; ` between pipelined commands.
const SCRIPT: &str = "\
0 UNSUBSCRIBE; PUNSUBSCRIBE; SUNSUBSCRIBE; UNSUBSCRIBE never
0 SUBSCRIBE; PSUBSCRIBE; SSUBSCRIBE; PUBLISH a; SPUBLISH a b c
0 PUBSUB; PUBSUB nonsense; PUBSUB NUMPAT x; PUBSUB CHANNELS a b; PUBSUB SHARDCHANNELS a b
0 PUBSUB NUMSUB; PUBSUB SHARDNUMSUB; PUBSUB CHANNELS; PUBSUB NUMPAT; PUBLISH a nobody
1 SUBSCRIBE a b a; PSUBSCRIBE h[ae]llo; SSUBSCRIBE a
2 SELECT 3; SUBSCRIBE a; PSUBSCRIBE a*
0 PUBLISH a one; PUBLISH b two; PUBLISH hello three; PUBLISH hillo four; SPUBLISH a five
0 SPUBLISH ab unmatched; PUBLISH a ; PUBLISH a \r\0
0 PUBSUB NUMSUB a b c; PUBSUB SHARDNUMSUB a b; PUBSUB NUMPAT; PUBSUB CHANNELS [b-z]
0 PUBSUB SHARDCHANNELS; PUBSUB SHARDCHANNELS x*
1 PING; PING hello; GET k; SET k v; PUBSUB NUMPAT; NONSENSE; GET
1 PUBLISH b self
1 PUBLISH b last; UNSUBSCRIBE b; SUBSCRIBE b
0 MULTI; PUBLISH a first; SET x 1; SET y 1; PUBLISH a second; EXEC
0 MULTI; PUBLISH a discarded; DISCARD; MULTI; PUBLISH a refused; NONSENSE; EXEC
0 WATCH x; SET x 2; MULTI; PUBLISH a aborted; EXEC
1 UNSUBSCRIBE a never; PUNSUBSCRIBE; UNSUBSCRIBE; GET x; SUNSUBSCRIBE; GET x
2 RESET
0 PUBLISH a nobody; PUBSUB CHANNELS; PUBSUB NUMPAT; PUBSUB SHARDCHANNELS
1 MULTI; SUBSCRIBE m; GET x; EXEC
0 PUBLISH m heard
1 UNSUBSCRIBE; MULTI; PSUBSCRIBE m; PUNSUBSCRIBE m; EXEC
1 MULTI; SSUBSCRIBE m; EXEC; SUNSUBSCRIBE
1 CLIENT REPLY SKIP; SUBSCRIBE quiet; UNSUBSCRIBE
1 SUBSCRIBE ; PSUBSCRIBE ?*
0 PUBLISH  unnamed
1 RESET";

/// What each connection receives after each line.
fn transcript(address: SocketAddr, resp3: bool, script: &[String]) -> Vec<Vec<Vec<Value>>> {
    let connect =
        |_| if resp3 { Client::connect(address).resp3() } else { Client::connect(address) };
    let mut clients: Vec<_> = (0..CONNECTIONS).map(connect).collect();
    clients[0].run("FLUSHALL");
    let heard = script.iter().map(|line| {
        let (sender, commands) = line.split_once(' ').unwrap();
        let sender = &mut clients[sender.parse::<usize>().unwrap()];
        sender.send_lines(&commands.split("; ").collect::<Vec<_>>());
        let mut own = sender.drain();
        // A publisher's own message may follow the replies of its whole pipeline.
        own.extend(sender.drain());
        std::iter::once(own).chain(clients.iter_mut().map(Client::drain)).collect()
    });
    let heard = heard.collect();
    for client in &mut clients {
        assert_eq!(client.run("RESET"), Value::simple("RESET"));
    }
    heard
}

fn compare(script: &[String]) {
    let valkey = Peer::valkey();
    let expected = [false, true].map(|resp3| (resp3, transcript(valkey.address(), resp3, script)));
    on_each_server(|server| {
        for (resp3, expected) in &expected {
            let found = transcript(server.address(), *resp3, script);
            let lines = script.iter().zip(found.iter().zip(expected));
            let differences: Vec<_> = lines
                .filter(|(_, (found, expected))| found != expected)
                .map(|(line, (found, expected))| format!("{line}\n {found:?}\n {expected:?}"))
                .collect();
            assert!(differences.is_empty(), "RESP3: {resp3}\n{}", differences.join("\n"));
        }
    });
}

#[test]
fn every_command_replies_as_in_valkey() {
    compare(&SCRIPT.lines().map(String::from).collect::<Vec<_>>());
}

#[test]
fn random_conversations_go_as_in_valkey() {
    let mut random = fastrand::Rng::with_seed(3);
    let script = std::iter::repeat_with(|| {
        let channel = random.choice(["a", "ab", "b", "c"]).unwrap();
        // No two match one channel: the order of their messages would be that of a hash table.
        let pattern = random.choice(["a*", "[^ac]", "\\c"]).unwrap();
        let command = match random.u8(..12) {
            0 => format!("SUBSCRIBE {channel} b"),
            1 => format!("PSUBSCRIBE {pattern}"),
            2 => format!("SSUBSCRIBE {channel}"),
            3 | 4 => format!("UNSUBSCRIBE {channel} b"),
            5 => format!("PUNSUBSCRIBE {pattern}"),
            6 => format!("SUNSUBSCRIBE {channel}"),
            _ => {
                let (number, sharded) = (random.u16(..), random.choice(["", "S"]).unwrap());
                return format!(
                    "0 {sharded}PUBLISH {channel} {number}; PUBSUB NUMSUB a b; PUBSUB NUMPAT"
                );
            }
        };
        format!("{} {command}; INCR {channel}", random.usize(1..CONNECTIONS))
    });
    compare(&script.take(200).collect::<Vec<_>>());
}
