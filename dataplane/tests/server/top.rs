//! `heatsink top`, against a server whose hot key tries to drive the terminal.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::fd::FromRawFd;
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};
use std::thread;
use std::time::Duration;

use crate::harness::{Process, Server, encode, wait_for};

const HOSTILE: &[u8] = b"\x1b]0;x\x07\xc2\x9b\n\"\xff\xe5\x95\x86";
const ESCAPED: &str = "\\u{1b}]0;x\\u{7}\\u{9b}\\n\"\u{fffd}商";

fn top(port: u16, flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heatsink"));
    command.args(["top", "--interval-ms=50", &format!("--port={port}")]).args(flags);
    command
}

/// A server whose key [`HOSTILE`] is read for as long as it lives.
fn busy_server() -> Server {
    let server = crate::hot::eager(2).start();
    let mut client = server.client();
    thread::spawn(move || {
        let get = encode(&[b"GET", HOSTILE]);
        while client.stream().write_all(&get).is_ok() && client.try_read().is_ok() {
            thread::sleep(Duration::from_millis(1));
        }
    });
    server
}

/// The controlling end of a new terminal, and the end that a program gets.
fn terminal() -> (File, File) {
    let size = libc::winsize { ws_row: 24, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the pointers are valid or, where openpty allows it, null. On success it has opened
    // two descriptors that nothing else owns.
    unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), &size), 0);
        (File::from_raw_fd(ours), File::from_raw_fd(theirs))
    }
}

#[test]
fn one_report_escapes_keys() {
    let server = busy_server();
    for flags in [&["--once"][..], &["--sort=reads"]] {
        let report = wait_for("the key", || {
            let finished = Process::run(&mut top(server.address().port(), flags));
            assert!(finished.status.success(), "{}", finished.output);
            finished.output.contains(&format!("yes  {ESCAPED}\n")).then_some(finished.output)
        });
        assert!(report.chars().all(|c| c == '\n' || !c.is_control()), "{report:?}");
    }
}

#[test]
fn json_streams_until_its_reader_leaves() {
    let server = busy_server();
    let mut command = top(server.address().port(), &["--json"]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let report = wait_for("the key", || {
        let line = lines.next().unwrap().unwrap();
        assert!(!line.chars().any(char::is_control), "{line:?}");
        let report: serde_json::Value = serde_json::from_str(&line).unwrap();
        (report["keys"][0]["hot"] == true && report["requests_per_sec"] != 0).then_some(report)
    });
    assert_eq!(report["keys"][0]["key"], *String::from_utf8_lossy(HOSTILE));
    assert_eq!(report["keys"][0]["key_hex"], "1b5d303b7807c29b0a22ffe59586");
    assert_eq!(report["cores"].as_array().unwrap().len(), 2);
    drop(lines);
    assert!(child.wait().unwrap().success());
}

#[test]
fn the_live_view_escapes_keys_and_gives_the_terminal_back() {
    const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";
    let server = busy_server();
    let (mut keyboard, theirs) = terminal();
    let mut command = top(server.address().port(), &[]);
    let mut child = command.stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap();
    let (mut screen, mut shown) = (keyboard.try_clone().unwrap(), Vec::new());
    let mut read_until = |wanted: &str| {
        wait_for(wanted, || {
            let mut chunk = [0; 4096];
            let len = screen.read(&mut chunk).unwrap();
            shown.extend(&chunk[..len]);
            let text = String::from_utf8_lossy(&shown).into_owned();
            text.contains(wanted).then_some(text)
        })
    };
    read_until(ESCAPED);
    keyboard.write_all(b"q").unwrap();
    let all = read_until(LEAVE_ALTERNATE_SCREEN);
    assert!(!all.contains("\x1b]") && !all.contains(['\x07', '\u{9b}']), "{all:?}");
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_server_that_hangs_up_gets_one_line() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.incoming().for_each(drop));
    let finished = Process::run(&mut top(port, &["--once"]));
    assert_eq!((finished.status.code(), finished.output.lines().count()), (Some(1), 1));
}
