//! What scripts cannot do.

use super::eval;
use crate::harness::{Engine, Launch, Value};

#[test]
fn misbehaving_scripts_get_errors_and_leave_no_trace() {
    let server = Launch::new(1, Engine::Memory).with("script-maxmemory", "8mb").start();
    let mut client = server.client();
    let mut refused = |script: &str, cause: &str| {
        let reply = eval(&mut client, script);
        assert!(reply.error().contains(cause), "{script}: {reply:?}");
        let sound = "return cjson.encode{#('x'):rep(1e6), redis.call('ping').ok, rawget(_G, 'x')}";
        assert_eq!(eval(&mut client, sound), Value::bulk(r#"[1000000,"PONG"]"#), "after {script}");
    };
    for name in
        "io debug package require dofile loadfile setfenv getfenv newproxy module".split(' ')
    {
        refused(&format!("return {name}"), "nonexistent global");
    }
    refused("return os.execute('true')", "a nil value");
    refused("\x1bLua", "bytecode");
    refused("assert(loadstring(string.dump(function() end)))", "bytecode");
    refused("local d = string.dump(function() end) assert(load(d:gmatch('.')))", "bytecode");
    for table in ["_G", "redis", "string", "cjson", "cjson.new()", "getmetatable('').__index"] {
        for write in ["T.x = 1", "rawset(T, 'x', 1)", "table.insert(T, 1)", "setmetatable(T, nil)"]
        {
            refused(&format!("local T = {table} {write}"), "readonly table");
        }
    }
    refused("loadstring('x = 1')()", "readonly table");
    refused("coroutine.wrap(function() x = 1 end)()", "readonly table");
    refused("select(2, pairs(_G)).x = 1 return x", "nonexistent global");

    let shared = "local t = {('x'):rep(1e4)} for i = 1, 15 do t = {t, t, t, t} end";
    for greedy in [
        "return ('x'):rep(2^40)",
        "local s = 'x' while true do s = s .. s end",
        "collectgarbage('stop') for i = 1, 1e9 do KEYS[i] = {} end",
        "return ('x'):rep(1e5):gsub('.', ('%0'):rep(1e3))",
        "local s = ('x'):rep(1e5) return s:gsub('.', function() return s end)",
        "return cjson.decode('[' .. ('[],'):rep(1e6) .. '1]')",
        "return cmsgpack.unpack('\\221\\0\\255\\0\\0' .. ('\\144'):rep(1e6))",
        "return struct.pack('i32c0c0c0c0', 1, (function(s) return s, s, s, s end)(('x'):rep(2e6)))",
        &format!("{shared} return cjson.encode(t)"),
        &format!("{shared} return cmsgpack.pack(t)"),
    ] {
        refused(greedy, "not enough memory");
    }
    refused(&format!("{shared} return t"), "past script-maxmemory");

    refused("local t = {} t[1] = t return t", "stack limit");
    refused("local t = {} t.map = {k = t} return t", "stack limit");
    refused("cjson.encode_max_depth(1e9) local t = {} t.t = t return cjson.encode(t)", "nesting");
    refused("cjson.decode_max_depth(1e9) return cjson.decode(('{\"a\":'):rep(1e5))", "nested");
    refused("return cmsgpack.unpack(('\\145'):rep(1e5))", "nested");
    refused("return ('a'):rep(3e5):find(('a?'):rep(3e5))", "too complex");
    refused("local function f() return 1 + f() end f()", "stack overflow");
    refused("local function f() return (('a'):gsub('a', f)) end f()", "stack overflow");
    refused(&format!("return {}", "{".repeat(100_000)), "too many syntax levels");
    refused("return unpack({}, -2^31, 2^31 - 1)", "too many results");
    refused("table.insert({}, -2^31, 1)", "out of bounds");
    refused("table.insert({}, 2^31, 1)", "out of bounds");
}

#[test]
fn coroutines_that_nest_too_deeply_need_no_memory_to_fail() {
    let server = Launch::new(1, Engine::Memory).with("script-maxmemory", "8mb").start();
    let script = "local all, kept = {}
        local function link(i) coroutine.yield() coroutine.resume(all[i + 1]) end
        for i = 1, 250 do all[i] = coroutine.create(link) coroutine.resume(all[i], i) end
        coroutine.resume(coroutine.create(function() while true do kept = {kept} end end))
        coroutine.resume(all[1])
        return 'alive'";
    assert_eq!(eval(&mut server.client(), script), Value::bulk("alive"));
}

#[test]
fn a_log_line_stays_one_line() {
    let mut server = Launch::new(1, Engine::Memory).start();
    eval(&mut server.client(), "redis.log(redis.LOG_WARNING, 'first\\n\\27[2J', 2)");
    server.process.wait_for_line("a script says");
    assert!(server.process.output().contains(r#""first\n\u{1b}[2J 2""#));
}
