//! Starting, failing to start, and stopping.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread;

use crate::harness::{
    Client, Engine, Launch, Process, Server, Value, deny_io_uring, drop_root, wait_until,
};

/// The start must end with exit code 1 and one line that holds all `phrases`.
#[track_caller]
pub fn assert_refused(command: &mut Command, phrases: &[&str]) {
    let finished = Process::run(command);
    assert_eq!(finished.status.code(), Some(1), "{finished:?}");
    assert_eq!(finished.output.lines().count(), 1, "{finished:?}");
    for phrase in phrases {
        assert!(finished.output.contains(phrase), "no {phrase:?} in {finished:?}");
    }
}

#[test]
fn a_busy_port_is_refused() {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let heatsink = Server::start(3, Engine::Memory);
    for port in [squatter.local_addr().unwrap().port(), heatsink.address().port()] {
        let launch = Launch::new(3, Engine::Memory).with("port", port);
        assert_refused(&mut launch.command(), &[&port.to_string(), "in use", "--port"]);
    }
}

#[test]
fn a_locked_folder_is_refused_and_its_owner_unharmed() {
    let launch = Launch::new(1, Engine::Durable);
    let mut owner = launch.start();
    assert_eq!(owner.client().run("SET k v"), Value::ok());
    let dir = launch.dir();
    let mut second = launch.with("cores", 3).command();
    assert_refused(&mut second, &[dir.to_str().unwrap(), "locked", "--dir"]);
    owner.restart();
    assert_eq!(owner.client().run("GET k"), Value::bulk("v"));
}

#[test]
fn an_unwritable_folder_is_refused() {
    // Another user may not be able to reach the build folder, so the binary is copied out of it.
    // `cp` does that, because a file that this process held open for writing could not be run.
    let public = tempfile::tempdir().unwrap();
    fs::set_permissions(&public, Permissions::from_mode(0o755)).unwrap();
    let launch = Launch::under(public.path(), 1, Engine::Durable);
    let binary = public.path().join("heatsink");
    let copy = Process::run(Command::new("cp").arg(launch.command().get_program()).arg(&binary));
    assert!(copy.status.success(), "{copy:?}");
    fs::set_permissions(&binary, Permissions::from_mode(0o755)).unwrap();

    let read_only = public.path().join("read-only");
    fs::create_dir(&read_only).unwrap();
    fs::set_permissions(&read_only, Permissions::from_mode(0o555)).unwrap();
    for dir in [read_only.clone(), read_only.join("absent")] {
        let mut command = launch.clone().with("dir", dir.display()).command_for(&binary);
        drop_root(&mut command);
        assert_refused(&mut command, &[dir.to_str().unwrap(), "ermission denied", "--dir"]);
    }
}

#[test]
fn a_file_in_place_of_the_folder_is_refused() {
    let launch = Launch::new(1, Engine::Durable);
    fs::write(launch.dir(), "precious").unwrap();
    assert_refused(&mut launch.command(), &[launch.dir().to_str().unwrap(), "--dir"]);
    assert_eq!(fs::read_to_string(launch.dir()).unwrap(), "precious");
}

#[test]
fn denied_io_uring_is_explained() {
    for engine in [Engine::Durable, Engine::Memory] {
        let launch = Launch::new(3, engine);
        let mut command = launch.command();
        deny_io_uring(&mut command);
        assert_refused(&mut command, &["io_uring", "seccomp"]);
    }
}

#[test]
fn binding_beyond_loopback_is_refused() {
    // Reserved for documentation: even without the guard, nothing would be exposed.
    let launch = Launch::new(1, Engine::Durable).with("bind", "192.0.2.1");
    assert_refused(&mut launch.command(), &["192.0.2.1", "password", "--bind 127.0.0.1"]);
    assert!(!launch.dir().exists());
}

#[test]
fn a_bad_setting_is_named() {
    let launch = Launch::new(1, Engine::Memory);
    assert_refused(
        launch.command().env("HEATSINK_CORS", "2"),
        &["HEATSINK_CORS", "HEATSINK_CORES"],
    );
    assert_refused(launch.command().arg("--maxmemory=lots"), &["--maxmemory", "lots", "512mb"]);
    let finished = Process::run(launch.command().arg("--maxmemroy=1gb"));
    assert!(!finished.status.success() && finished.output.contains("--maxmemory"), "{finished:?}");
}

#[test]
fn settings_from_every_source_show_in_config_get() {
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(&config, "maxmemory = \"1gb\"\nmaxclients = 7\n").unwrap();
    let launch = Launch::new(2, Engine::Memory).with("config", config.path().display());
    let server = launch.start_with(launch.command().env("HEATSINK_MAXCLIENTS", "9"));
    let shown = server.client().run("CONFIG GET *");
    let port = i64::from(server.address().port());
    for (name, value) in [("maxmemory", 1 << 30), ("maxclients", 9), ("cores", 2), ("port", port)] {
        assert_eq!(shown.field(name).integer(), value, "{name}");
    }
    assert!(!launch.dir().exists(), "the memory engine needs no folder");
}

#[test]
fn the_port_can_be_taken_again_right_after_a_kill() {
    let launch = Launch::new(3, Engine::Memory);
    let mut server = launch.start();
    let launch = launch.with("port", server.address().port());
    for _ in 0..5 {
        let mut client = server.client();
        assert_eq!(client.run("PING"), Value::simple("PONG"));
        server.kill();
        server = launch.start();
    }
}

/// Increments one key until the connection ends, and counts the replies.
fn increment_until_closed(mut client: Client, key: usize, replies: &AtomicI64) -> Option<()> {
    loop {
        client.try_send_lines(&vec![format!("INCR k{key}"); 16]).ok()?;
        for _ in 0..16 {
            replies.store(client.try_read().ok()?.integer(), Ordering::Relaxed);
        }
    }
}

#[test]
fn a_stop_answers_every_write_that_it_keeps_and_exits_with_zero() {
    let stops: [&dyn Fn(&mut Server); 3] = [
        &|server| server.process.signal(libc::SIGTERM),
        &|server| server.process.signal(libc::SIGINT),
        &|server| server.client().send(&["SHUTDOWN"]),
    ];
    for (stop, cores) in stops.iter().flat_map(|stop| [(stop, 1), (stop, 3)]) {
        // With this window, writes are all but certain to be waiting when the stop comes.
        let launch = Launch::new(cores, Engine::Durable).with("merge-window-us", 20_000);
        let counts: [AtomicI64; 6] = Default::default();
        thread::scope(|scope| {
            let mut server = launch.start();
            for (key, count) in counts.iter().enumerate() {
                let client = server.client();
                scope.spawn(move || increment_until_closed(client, key, count));
            }
            let _idle = server.client();
            wait_until("load", || counts.iter().all(|count| count.load(Ordering::Relaxed) > 32));
            stop(&mut server);
            assert_eq!(server.process.wait().status.code(), Some(0));
        });
        let server = launch.start();
        for (key, count) in counts.into_iter().enumerate() {
            assert_eq!(server.client().run(&format!("GET k{key}")).integer(), count.into_inner());
        }
    }
}

#[test]
fn a_client_that_never_reads_does_not_hold_up_a_stop() {
    let mut server = Server::start(3, Engine::Memory);
    let mut client = server.client();
    assert_eq!(client.run("SETRANGE big 1000000 x").integer(), 1_000_001);
    client.send_lines(&["GET big"; 100]);
    client.read();
    assert_eq!(server.terminate().code(), Some(0));
}
