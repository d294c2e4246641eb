//! Scripts that do not end.

use super::{eval, tags};
use crate::harness::{Client, Engine, Launch, Server, Value, wait_until};

const FOREVER: &str = "while true do end";

fn start(cores: usize) -> Server {
    Launch::new(cores, Engine::Durable).with("busy-reply-threshold", 20).start()
}

fn wait_for_busy(client: &mut Client, key: &str) {
    // A request that is sent on before the node knows of the script just waits for its end.
    wait_until("the script", || !client.run("FUNCTION KILL").error().starts_with("NOTBUSY "));
    let is_busy = |reply| matches!(reply, Value::Error(text) if text.starts_with("BUSY "));
    wait_until("BUSY", || is_busy(client.call(&["EXISTS", key])));
}

#[test]
fn every_kind_of_endless_script_can_be_killed_on_one_core() {
    let server = start(1);
    let (mut runner, mut other) = (server.client(), server.client());
    for script in [
        FOREVER,
        "while true do pcall(function() while true do end end) end",
        "local function f() while true do end end while true do xpcall(f, f) end",
        "xpcall(error, function() while true do end end)",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "local function f(n) for i = 1, n > 0 and 9 or 0 do coroutine.wrap(f)(n - 1) end end f(40)",
        "while true do redis.call('get', 'k') end",
        "return ('a'):rep(200):find(('a*'):rep(50) .. 'b')",
    ] {
        runner.send(&["EVAL", script, "0"]);
        wait_for_busy(&mut other, "k");
        runner.send(&["ECHO", "next"]);
        assert!(other.run("FUNCTION KILL").error().starts_with("BUSY "));
        let replies = server.client().run_all(&["SCRIPT KILL", "INCR k"]);
        assert_eq!(replies[0], Value::ok());
        assert!(runner.read().error().starts_with("ERR Script killed by user"), "{script}");
        assert_eq!(runner.read(), Value::bulk("next"));
        assert!(other.run("SCRIPT KILL").error().starts_with("NOTBUSY "));
        assert_eq!(eval(&mut runner, "return 1"), Value::Integer(1));
    }
}

#[test]
fn a_long_script_stalls_only_its_own_shards() {
    let (server, tags) = (start(3), tags());
    let mut others = [(); 3].map(|()| server.client());
    let mut runner = server.client();
    for held in [&[0][..], &[1], &[2], &[1, 2], &[0, 1]] {
        let keys: Vec<_> = held.iter().map(|&shard| tags[shard].as_str()).collect();
        runner.send(&[&["EVAL", FOREVER, &keys.len().to_string()], &keys[..]].concat());
        let mut fresh = [(); 3].map(|()| server.client());
        for client in others.iter_mut().chain(&mut fresh) {
            keys.iter().for_each(|key| wait_for_busy(client, key));
            for free in tags.iter().filter(|tag| !keys.contains(&tag.as_str())) {
                let count = client.call(&["INCR", free]).integer();
                let reply = client.call(&["EVAL", "return redis.call('incr', KEYS[1])", "1", free]);
                assert_eq!(reply.integer(), count + 1);
            }
        }
        assert_eq!(others[0].run("SCRIPT KILL"), Value::ok());
        assert!(runner.read().error().starts_with("ERR Script killed by user"));
    }
}

#[test]
fn requests_wait_for_a_long_script_and_its_client_loses_nothing() {
    let server = Launch::new(3, Engine::Durable).with("busy-reply-threshold", 600_000).start();
    let (mut runner, mut other) = (server.client().resp3(), server.client());
    let code = format!("#!lua name=l\nredis.register_function('spin', function() {FOREVER} end)");
    runner.call(&["FUNCTION", "LOAD", &code]);
    runner.run_all(&["SUBSCRIBE news", "MULTI", "FCALL spin 0", "INCR k"]);
    runner.send(&["EXEC"]);
    let running = |client: &mut Client| client.run("FUNCTION STATS").items()[1].clone();
    wait_until("the function", || !running(&mut other).is_null());
    assert_eq!(running(&mut other).items()[1].text(), "spin");
    let mut waiting = server.client();
    waiting.send(&["INCR", "k"]);
    assert_eq!(other.run("PUBLISH news hello"), Value::Integer(1));
    assert_eq!(other.run("FUNCTION KILL"), Value::ok());

    let mut replies = runner.read_many(2);
    replies.sort();
    assert!(replies[0].items()[0].error().contains("FUNCTION KILL"));
    assert_eq!(replies[0].items()[1], Value::Integer(1));
    assert_eq!(replies[1], Value::Push(["message", "news", "hello"].map(Value::bulk).into()));
    assert_eq!(waiting.read(), Value::Integer(2));
}

#[test]
fn a_script_that_has_written_ends_only_with_the_server_and_leaves_nothing() {
    for cores in [1, 3] {
        let mut server = start(cores);
        let (mut runner, mut other) = (server.client(), server.client());
        other.run("SET k before");
        runner.send(&["EVAL", &format!("redis.call('set', 'k', 'half') {FOREVER}"), "1", "k"]);
        wait_for_busy(&mut other, "k");
        assert!(other.run("SCRIPT KILL").error().starts_with("UNKILLABLE "));
        assert!(server.terminate().success());
        server.restart();
        assert_eq!(server.client().run("GET k"), Value::bulk("before"));
    }
}

#[test]
fn a_stop_ends_a_pipeline_of_endless_scripts() {
    let mut server = start(1);
    let mut runner = server.client();
    runner.send_raw(&crate::harness::encode(&["EVAL", FOREVER, "0"]).repeat(100));
    wait_for_busy(&mut server.client(), "k");
    assert!(server.terminate().success());
    assert!(runner.read().error().contains("the server is stopping"));
}
