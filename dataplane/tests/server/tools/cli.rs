//! The modes of an unmodified `valkey-cli`.

use std::io::{BufRead, BufReader, Seek, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::harness::{Engine, PATIENCE, Server, Tool, encode, wait_until};

fn cli(server: &Server, options: &str) -> Command {
    let mut command = Tool::Valkey.command("valkey-cli");
    command.args(["-h", "127.0.0.1", "-p", &server.address().port().to_string()]);
    command.args(options.split(' '));
    command
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn it_loads_lists_and_sizes_keys() {
    let server = Server::start(3, Engine::Durable);
    let mut input = tempfile::tempfile().unwrap();
    for number in (0..1000).map(|number| number.to_string()) {
        input.write_all(&encode(&["SET", &format!("key:{number}"), &number])).unwrap();
        input.write_all(&encode(&["RPUSH", "queue", &number])).unwrap();
    }
    input.write_all(&encode(&["SET", "large", &"x".repeat(50_000)])).unwrap();
    input.rewind().unwrap();
    assert!(output(cli(&server, "--pipe").stdin(input)).contains("errors: 0, replies: 2001"));

    assert_eq!(output(&mut cli(&server, "--scan --pattern key:*")).lines().count(), 1000);
    let sizes = output(&mut cli(&server, "--bigkeys")).replace(['"', '\''], "");
    assert!(sizes.contains("found large has 50000 bytes"), "{sizes}");
    assert!(sizes.contains("found queue has 1000 items"), "{sizes}");
    let memory = output(&mut cli(&server, "--memkeys")).replace(['"', '\''], "");
    // 50,000 bytes, in the allocator's next size class.
    assert!(memory.contains("found large has 57"), "{memory}");

    let mut stat = cli(&server, "--stat -i 0.01").stdout(Stdio::piped()).spawn().unwrap();
    let row = BufReader::new(stat.stdout.take().unwrap()).lines().nth(2);
    stat.kill().unwrap();
    stat.wait().unwrap();
    let row = row.unwrap().unwrap();
    assert!(row.starts_with("1002 ") && !row.contains('-'), "{row}");
}

#[test]
fn it_finds_the_hot_key() {
    let server = Server::start(2, Engine::Memory);
    let mut client = server.client();
    client.run_all(&(0..50).map(|key| format!("SET key:{key} v")).collect::<Vec<_>>());
    let (found, deadline) = (AtomicBool::new(false), Instant::now() + PATIENCE);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !found.load(Ordering::SeqCst) && Instant::now() < deadline {
                client.run_all(&["GET key:7"; 100]);
            }
        });
        wait_until("the hot key to lead the list", || {
            let report = output(&mut cli(&server, "--hotkeys"));
            let first = report.lines().find(|line| line.starts_with("hot key found"));
            first.is_some_and(|line| line.contains("\"key:7\""))
        });
        found.store(true, Ordering::SeqCst);
    });
}
