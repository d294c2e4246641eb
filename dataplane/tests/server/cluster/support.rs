//! What the tests of membership share.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Finished, Launch, Process, Server};

/// Settings with which one node is a whole cluster, and is soon known to be down.
pub const ALONE: &[(&str, &str)] = &[("replicas", "0"), ("min-in-sync", "1"), QUICK];
pub const QUICK: (&str, &str) = ("node-timeout-secs", "2");

/// The length and checksum of every file under `dir`.
fn contents(dir: &Path) -> BTreeMap<PathBuf, (usize, u32)> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.append(&mut contents(&path));
        } else {
            let bytes = fs::read(&path).unwrap();
            all.insert(path, (bytes.len(), crc32fast::hash(&bytes)));
        }
    }
    all
}

/// The start must fail, end with a line that holds all `phrases`, and leave its folder as it was.
#[track_caller]
pub fn assert_refused(launch: &Launch, phrases: &[&str]) {
    let before = contents(&launch.dir());
    let finished = Process::run(&mut launch.command());
    assert_eq!(finished.status.code(), Some(1), "{finished:?}");
    let cause = finished.output.lines().last().unwrap();
    assert!(phrases.iter().all(|phrase| cause.contains(phrase)), "{phrases:?}: {finished:?}");
    assert_eq!(contents(&launch.dir()), before);
}

pub fn copy_folder(from: &Launch, to: &Launch) {
    let copied = Process::run(Command::new("cp").arg("-a").arg(from.dir()).arg(to.dir()));
    assert!(copied.status.success(), "{copied:?}");
}

/// Runs `heatsink cluster` with a line of arguments.
pub fn operate(contact: &Server, line: &str) -> Finished {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heatsink"));
    command.arg("cluster").args(line.split(' '));
    Process::run(command.args(["--port", &contact.address().port().to_string()]))
}

/// The command must end with `code` and print `phrase`.
#[track_caller]
pub fn assert_says(finished: Finished, code: i32, phrase: &str) {
    assert!(
        finished.status.code() == Some(code) && finished.output.contains(phrase),
        "{finished:?}"
    );
}
