//! Rules, categories and verdicts, compared with Valkey's.

use std::collections::BTreeSet;

use super::every_request;
use crate::harness::{Client, Engine, Peer, Server, Value};

fn pair() -> (Server, Peer, [Client; 2]) {
    let (server, valkey) = (Server::start(2, Engine::Memory), Peer::valkey());
    let clients = [server.client().resp3(), valkey.client().resp3()];
    (server, valkey, clients)
}

/// Returns what differs. A word's `__` stands for a space.
fn compare<W: AsRef<str>>(clients: &mut [Client; 2], requests: &[Vec<W>]) -> Vec<String> {
    let spell =
        |request: &Vec<W>| request.iter().map(|it| it.as_ref().replace("__", " ")).collect();
    let requests: Vec<Vec<String>> = requests.iter().map(spell).collect();
    let [ours, theirs] = clients.each_mut().map(|client| client.pipeline(&requests));
    let all = requests.iter().zip(ours.iter().zip(&theirs));
    all.filter(|(_, (ours, theirs))| ours != theirs).map(|it| format!("{it:?}")).collect()
}

#[track_caller]
fn assert_same(clients: &mut [Client; 2], lines: &str) {
    let lines: Vec<Vec<_>> = lines.split("; ").map(|line| line.split(' ').collect()).collect();
    let differences = compare(clients, &lines);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn every_command_has_valkeys_categories() {
    let (_server, _valkey, [mut ours, mut theirs]) = pair();
    let mut differences = Vec::new();
    for name in ours.run("COMMAND LIST").items() {
        let [ours, theirs] = [&mut ours, &mut theirs].map(|client| {
            let info = client.call(&["COMMAND", "INFO", name.text()]).items()[0].clone();
            let categories = (!info.is_null()).then(|| info.items()[6].items().to_vec())?;
            Some(categories.iter().map(|it| it.text().to_owned()).collect::<BTreeSet<_>>())
        });
        if theirs.is_some() && ours != theirs {
            differences.push(format!("{}: {ours:?}, and in Valkey {theirs:?}", name.text()));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    let categories = theirs.run("ACL CAT");
    assert!(ours.run("ACL CAT").items().starts_with(categories.items()));
    assert!(ours.run("ACL CAT lease").items().contains(&Value::bulk("lease.get")));
}

#[test]
fn every_command_needs_the_rights_that_it_needs_in_valkey() {
    let (_server, _valkey, mut clients) = pair();
    let mut requests = every_request(&mut clients[0]);
    requests.retain(|request| {
        let name = request[..request.len().min(2)].join("|").replace("|1", "");
        // Valkey lets a reader change deadlines with HGETEX, checks no key of a PFMERGE without
        // sources, and lets COPY and MOVE take from any database. Those that it checks follow.
        !["hgetex", "pfmerge", "copy", "move"].contains(&name.as_str())
            && !clients[1].call(&["COMMAND", "INFO", &name]).items()[0].is_null()
    });
    // Again with a key that differs from the first in each place.
    for request in requests.clone() {
        let is_counted = ["numkeys", "streams"].iter().any(|word| {
            let docs = format!("{:?}", clients[1].call(&["COMMAND", "DOCS", &request[0]]));
            docs.contains(word)
        });
        for at in (1..request.len()).filter(|&at| request[at] == "1" && !is_counted) {
            let mut changed = request.clone();
            changed[at] = "2".to_owned();
            requests.push(changed);
        }
    }
    let more = "set 1 v get; set 1 get; bitfield 1 get u8 0; bitfield 1 set u8 0 1; eval x 1 1; \
        eval_ro x 2 1 2; zunionstore 1 1 2; zunionstore 2 1 1; xread streams 1 0; sort 1 store 2; \
        sort 2 store 1; xreadgroup group g c streams 1 >; select 0; swapdb 0 0; move 1 0; \
        pfmerge 1 2; pfmerge 2 1; lmpop 2 1 2 left; subscribe 1 2; psubscribe 1*; psubscribe 1";
    requests.extend(more.split("; ").map(|it| it.split(' ').map(str::to_owned).collect()));
    let mut differences = Vec::new();
    for rules in [
        "+@all",
        "+@all ~1 &1*",
        "+@all %R~1 %W~2",
        "+@all %W~1 %R~2",
        "+@all ~1 %R~2",
        "+@all ~1 %W~2",
        "+@all ~* &* db=1",
        "+@all ~* &* db=0",
        "+@read -@string +config|get +select|1 ~* (+@write__~1__db=0) (+@pubsub__&2)",
    ] {
        assert_same(&mut clients, &format!("ACL SETUSER u reset {rules}"));
        let head = ["ACL", "DRYRUN", "u"].map(str::to_owned);
        let tries: Vec<_> = requests.iter().map(|request| [&head, &request[..]].concat()).collect();
        differences.extend(compare(&mut clients, &tries).iter().map(|it| format!("{rules}: {it}")));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn seeded_rules_read_and_print_as_in_valkey() {
    const RULES: &str = "on off nopass resetpass reset >a >b ~a* ~b %R~r* %W~r* %RW~x ~* allkeys \
        resetkeys &c* &d &* resetchannels allchannels +get -GET +@read -@read +@all -@all \
        nocommands allcommands +config -config +config|get -config|set +select|1 -select +@Hash \
        db=2,1 alldbs resetdbs (+set__~s*) (%R~*__&x__+@pubsub) () clearselectors -debug +nope \
        +@nope bogus %X~a ~a__b (on) +config|nope +config|get|x -select|0 db=x \
        skip-sanitize-payload sanitize-payload";
    let (_server, _valkey, mut clients) = pair();
    let (rules, mut random): (Vec<_>, _) =
        (RULES.split(' ').collect(), fastrand::Rng::with_seed(8));
    for _ in 0..300 {
        let chosen: Vec<_> = (0..3).map(|_| rules[random.usize(..rules.len())]).collect();
        let tries = "ACL DRYRUN u get r1; ACL DRYRUN u set s1 v; ACL DRYRUN u config get x";
        let lines = format!(
            "ACL SETUSER u; ACL SETUSER u {}; ACL LIST; ACL GETUSER u; {tries}",
            chosen.join(" ")
        );
        assert_same(&mut clients, &lines);
    }
}

#[test]
fn refusals_read_as_in_valkey() {
    let (_server, _valkey, mut clients) = pair();
    assert_same(
        &mut clients,
        "ACL SETUSER a__b; ACL SETUSER a (+get; ACL SETUSER a (+get ~a*) +set; ACL GETUSER none; \
         ACL DRYRUN none get k; ACL DRYRUN a nope; ACL DRYRUN a get; ACL DELUSER default; \
         ACL DELUSER a none; ACL CAT nope; ACL CAT a b; ACL GENPASS 0; ACL GENPASS x; ACL LOG x; \
         ACL LOG 1 2; AUTH x; AUTH none x; ACL SETUSER h on >x +@all ~k* db=0,1; AUTH h x; \
         ACL WHOAMI; ACL USERS; GET z; PUBLISH z z; SELECT 4; FLUSHALL; SORT k BY w*; \
         SORT k BY nosort; SORT k GET k*; EVAL return__redis.call('get','z') 0; \
         EVAL return__redis.call('publish','z','z') 0; EVAL return__1 1 z; \
         EVAL return__redis.acl_check_cmd('get','z') 0; \
         EVAL return__redis.acl_check_cmd('get','k') 0; MULTI; GET z; EXEC; \
         MULTI; ACL SETUSER h resetkeys; GET k; EXEC; ACL SETUSER h -get; GET k; \
         EVAL return__redis.call('get','z') 0",
    );
    let [ours, theirs] = clients.each_mut().map(|client| {
        let fields = ["count", "reason", "context", "object", "username"];
        let log = client.run("ACL LOG 100");
        log.items().iter().map(|it| fields.map(|name| it.field(name).clone())).collect::<Vec<_>>()
    });
    assert_eq!(ours[..4], theirs[..4]);
    assert_eq!(ours.last(), theirs.last());
    assert_same(
        &mut clients,
        "ACL LOG RESET; ACL LOG; CONFIG SET requirepass y; RESET; PING; NOPE; GET; HELLO 3; EXEC; \
         AUTH x; AUTH y; ACL WHOAMI",
    );
    let [one, other] = [(); 2].map(|()| clients[0].run("ACL GENPASS"));
    assert!(one != other && one.text().len() == 64);
}
