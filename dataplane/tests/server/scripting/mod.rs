//! Lua scripts and functions.

mod functions;
mod placement;
mod runaway;
mod sandbox;

use crate::harness::{Client, Engine, Peer, Server, Value};

/// A hash tag for each shard of three.
fn tags() -> [String; 3] {
    let shard = |tag: &String| heatsink_wire::core_of(heatsink_wire::bucket(tag.as_bytes()), 3);
    [0, 1, 2]
        .map(|wanted| (0..).map(|n| format!("{{{n}}}")).find(|it| shard(it) == wanted).unwrap())
}

#[track_caller]
fn eval(client: &mut Client, script: &str) -> Value {
    client.call(&["EVAL", script, "0"])
}

/// Each line of `cases.txt` is a script, or `!` and a command with `|` between its arguments.
#[test]
fn scripts_answer_as_in_valkey() {
    let mut differences = Vec::new();
    for (cores, resp3) in [(1, false), (3, true)] {
        let (server, valkey) = (Server::start(cores, Engine::Memory), Peer::valkey());
        let mut clients =
            [server.client(), valkey.client()].map(|it| if resp3 { it.resp3() } else { it });
        for line in include_str!("cases.txt").lines() {
            let command: Vec<_> = match line.strip_prefix('!') {
                Some(command) => command.split('|').map(|it| it.replace("\\n", "\n")).collect(),
                None => ["EVAL", line, "0"].map(String::from).into(),
            };
            let [ours, theirs] = clients.each_mut().map(|client| client.call(&command));
            if ours != theirs {
                differences.push(format!("{line}\n  ours   {ours:?}\n  Valkey {theirs:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn patterns_match_as_in_valkey() {
    const ITEMS: [&str; 24] = [
        "a", "b", ".", "%a", "%D", "[ab]", "[^a-b]", "[%d(]", "(", ")", "()", "*", "+", "-", "?",
        "^", "$", "%1", "%b()", "%f[a]", "%", "[", "]", "1",
    ];
    const SCRIPT: &str = "local s, p, found = ARGV[1], ARGV[2], {}
        local function all() for a, b in s:gmatch(p) do found[#found + 1] = {a, b} end end
        return {{pcall(string.find, s, p, 2)}, {pcall(string.match, s, p)},
                {pcall(string.gsub, s, p, '<%1>')}, (pcall(all)) or 0, found}";
    let (server, valkey) = (Server::start(1, Engine::Memory), Peer::valkey());
    let mut rng = fastrand::Rng::with_seed(1);
    let commands: Vec<_> = std::iter::repeat_with(|| {
        let subject = (0..rng.usize(..9))
            .map(|_| rng.choice("aab1()".chars().collect::<Vec<_>>()).unwrap())
            .collect();
        let pattern = (0..rng.usize(..6)).map(|_| rng.choice(ITEMS).unwrap()).collect();
        vec!["EVAL".into(), SCRIPT.into(), "0".to_owned(), subject, pattern]
    })
    .take(4000)
    .collect();
    let [ours, theirs] = [server.client(), valkey.client()].map(|mut it| it.pipeline(&commands));
    for ((command, ours), theirs) in commands.iter().zip(ours).zip(theirs) {
        assert_eq!(ours, theirs, "{:?}", &command[3..]);
    }
}

#[test]
fn a_native_client_gets_every_kind_of_result() {
    let server = Server::start(3, Engine::Memory);
    let script = "redis.setresp(3) redis.call('incr', KEYS[1]) redis.call('incr', ARGV[1])
        return {1, 'x', true, {ok='y'}, {err='E z'}, {map={k={double=0.5}}}, {set={m=1}}}";
    let [here, there, _] = tags();
    let command = ["EVAL", script, "1", &here, &there].to_vec();
    let mut native = crate::harness::NativeClient::connect(server.address());
    let replies = native.pipeline(&[command.clone(), vec!["GET", &here]]);
    assert_eq!(replies, [server.client().resp3().call(&command), Value::bulk("1")]);
}

#[test]
fn the_cache_evicts_only_what_was_not_loaded() {
    let server = Server::start(1, Engine::Memory);
    let mut client = server.client();
    let loaded = client.call(&["SCRIPT", "LOAD", "return 'loaded'"]);
    let [idle, busy] = ["return 'idle'", "return 'busy'"].map(|body| {
        eval(&mut client, body);
        client.call(&["EVAL", "return redis.sha1hex(ARGV[1])", "0", body])
    });
    for n in 0..1200 {
        eval(&mut client, &format!("return {n}"));
        assert_eq!(client.call(&["EVALSHA", busy.text(), "0"]), Value::bulk("busy"));
    }
    assert_eq!(client.call(&["EVALSHA", loaded.text(), "0"]), Value::bulk("loaded"));
    assert!(client.call(&["EVALSHA", idle.text(), "0"]).error().starts_with("NOSCRIPT "));
}

#[test]
fn at_maxmemory_flags_decide_what_may_run() {
    let server = Server::start(1, Engine::Memory);
    let mut client = server.client();
    client.call(&["SET", "big", &"x".repeat(4 << 20)]);
    assert_eq!(client.run("CONFIG SET maxmemory 1mb maxmemory-policy noeviction"), Value::ok());
    let set = "return redis.call('set', 'k', 1)";
    for refused in [set, "#!lua\nreturn 1"] {
        assert!(eval(&mut client, refused).error().starts_with("OOM "), "{refused}");
    }
    assert_eq!(eval(&mut client, "#!lua flags=no-writes\nreturn 1"), Value::Integer(1));
    assert_eq!(eval(&mut client, &format!("#!lua flags=allow-oom\n{set}")), Value::ok());
    assert_eq!(eval(&mut client, &format!("redis.call('del', 'k') {set}")), Value::ok());
}
