//! COMMAND and HELP.

use std::collections::BTreeSet;

use crate::harness::Engine::Memory;
use crate::harness::{Peer, Process, Server, Tool, Value};

fn has(flags: &Value, flag: &str) -> bool {
    flags.items().contains(&Value::simple(flag))
}

#[test]
fn the_table_agrees_with_the_peers() {
    let (server, peers) = (Server::start(1, Memory), [Peer::valkey(), Peer::redis()]);
    let (mut client, mut peers) = (server.client(), peers.each_ref().map(Peer::client));
    assert_eq!(client.run("COMMAND").items().len() as i64, client.run("COMMAND COUNT").integer());
    let mut differences = Vec::new();
    for name in client.run("COMMAND LIST").items().iter().map(Value::text) {
        let ask = format!("COMMAND INFO {name}");
        let ours = client.run(&ask).items()[0].items().to_vec();
        let mut answers = peers.iter_mut().map(|peer| peer.run(&ask).items()[0].clone());
        let Some(theirs) = answers.find(|answer| !answer.is_null()) else {
            assert!(name.contains('.'), "{name} is neither Redis's nor named as Heatsink's own");
            continue;
        };
        let essence = |info: &[Value]| {
            let flags = ["write", "denyoom", "movablekeys"].map(|flag| has(&info[2], flag));
            // A shard channel is routed as a key in a cluster, but is none.
            let is_channel = ["spublish", "ssubscribe", "sunsubscribe"].contains(&name);
            (info[..2].to_vec(), flags, (!is_channel).then(|| info[3..6].to_vec()))
        };
        let (ours, theirs) = (essence(&ours), essence(theirs.items()));
        if ours != theirs {
            differences.push(format!("{ours:?} is not {theirs:?}"));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn the_manual_lists_exactly_the_commands_that_are_absent() {
    let (server, valkey) = (Server::start(1, Memory), Peer::valkey());
    let [ours, theirs] = [server.client(), valkey.client()].map(|mut client| {
        let names = client.run("COMMAND LIST");
        let names = names.items().iter().map(|it| it.text().to_uppercase().replace('|', " "));
        names.collect::<BTreeSet<_>>()
    });
    let absent: BTreeSet<_> = (theirs.difference(&ours).map(String::as_str))
        .filter(|name| name.split_once(' ').is_none_or(|(parent, _)| ours.contains(parent)))
        .collect();
    let mut sections = include_str!("../../../../docs/commands.md").split("\n## ");
    let section = sections.find(|it| it.starts_with("Absent commands")).unwrap();
    assert_eq!(section.split('`').skip(1).step_by(2).collect::<BTreeSet<_>>(), absent);
}

#[test]
fn commands_can_be_listed_and_their_keys_found() {
    let server = Server::start(1, Memory);
    let mut client = server.client().resp3();
    let listed = client.run("COMMAND LIST FILTERBY PATTERN CONFIG|?ET");
    assert_eq!(listed.items(), ["config|get", "config|set"].map(Value::bulk));
    let reads = client.run("COMMAND LIST FILTERBY ACLCAT read");
    assert!(reads.items().contains(&Value::bulk("get")));
    assert!(!reads.items().contains(&Value::bulk("set")));
    assert_eq!(client.run("COMMAND INFO bogus").items(), [Value::Null]);

    let keys = client.run("COMMAND GETKEYSANDFLAGS SET k v");
    assert_eq!(keys.items()[0].items()[0].text(), "k");
    assert!(has(&keys.items()[0].items()[1], "RW"));
    let info = client.run("COMMAND INFO msetex");
    let find = info.items()[0].items()[8].items()[0].field("find_keys");
    assert_eq!(
        (find.field("type").text(), find.field("spec").field("keystep").integer()),
        ("keynum", 2)
    );

    for parent in ["CLIENT", "COMMAND", "CONFIG", "OBJECT", "PUBSUB"] {
        let subcommands = client.run(&format!("COMMAND LIST FILTERBY PATTERN {parent}|*"));
        let help = client.run(&format!("{parent} HELP"));
        assert_eq!(help.items().len(), 1 + 2 * subcommands.items().len(), "{help:?}");
    }
}

#[test]
fn valkey_cli_makes_its_help_from_the_docs() {
    let server = Server::start(1, Memory);
    let port = server.address().port().to_string();
    for (topic, usage) in [
        ("lease.set", "key token value [PX milliseconds]"),
        ("mset", "key value [key value ...]"),
        ("client reply", "ON|OFF|SKIP"),
    ] {
        let mut cli = Tool::Valkey.command("valkey-cli");
        cli.args(["-h", "127.0.0.1", "-p", &port, "help"]).args(topic.split(' '));
        let mut cli = Process::spawn(&mut cli);
        assert!(cli.wait().status.success());
        assert!(cli.output().contains(usage), "{}", cli.output());
    }
}
