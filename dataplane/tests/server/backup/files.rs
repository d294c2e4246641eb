//! Backups as files: what comes back from them, and what is refused.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use super::*;
use crate::harness::wait_until;

fn names(dir: &Path) -> Vec<String> {
    fs::read_dir(dir).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

/// A backup of several blocks.
fn some_backup() -> Vec<u8> {
    let server = Server::start(1, Engine::Memory);
    add_noise(&mut server.client(), 80, 10_000);
    let output = against(&server, "backup").arg("-").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

#[test]
fn everything_comes_back_from_both_engines_into_both() {
    for (engine, cores) in [(Engine::Durable, 3), (Engine::Durable, 1), (Engine::Memory, 2)] {
        let (mut server, home) = (Server::start(cores, engine), scratch());
        add_every_type(&mut server.client());
        if engine == Engine::Durable && cores == 1 {
            // Nothing has been written since the start, and the rows are in the tree.
            server.restart();
        }
        let (mut client, file) = (server.client(), home.path().join("backup"));
        let marks = ["HOT.MARK PREFIX sale:", "SELECT 3", "HOT.MARK NAMESPACE", "SELECT 0"];
        run_all(&mut client, if cores == 1 { &[] } else { &marks });
        let output = succeeds(against(&server, "backup").arg(&file));
        assert!(output.contains("backed up 27 keys"), "{output}");

        let (durable, memory) = (restored(&file, 2), Server::start(2, Engine::Memory));
        let output = succeeds(against(&memory, "import").arg("--from").arg(&file));
        assert!(output.contains("imported 27 keys and 1 libraries"), "{output}");
        for mut copy in [durable.client(), memory.client()] {
            assert_same(&mut client, &mut copy);
            assert_eq!(copy.run("HOT.MARKS"), client.run("HOT.MARKS"));
        }
    }
}

#[test]
fn keys_that_are_only_on_disk_are_in_a_backup() {
    let server = Launch::new(2, Engine::Durable).with("maxmemory", "16mb").start();
    let (mut client, home) = (server.client(), scratch());
    add_noise(&mut client, 1500, 20_000);
    let file = home.path().join("backup");
    succeeds(against(&server, "backup").arg(&file));
    let copy = restored(&file, 1);
    assert_eq!(copy.client().run("DBSIZE").integer(), 1500);
    let gets: Vec<_> = (0..1500).step_by(7).map(|nth| format!("GET noise{nth}")).collect();
    assert!(copy.client().run_all(&gets) == client.run_all(&gets));
}

#[test]
fn a_backup_is_private_and_replaces_a_file_only_when_told() {
    let (server, home) = (Server::start(1, Engine::Durable), scratch());
    let file = home.path().join("backup");
    fs::write(&file, "older").unwrap();
    fails(against(&server, "backup").arg(&file), "--force");
    fails(against(&server, "backup").arg(home.path()).arg("--force"), "not a plain file");
    assert_eq!(fs::read(&file).unwrap(), b"older");

    succeeds(against(&server, "backup").arg(&file).arg("--force"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(names(home.path()), ["backup"]);
    assert_eq!(restored(&file, 1).client().run("DBSIZE").integer(), 0);
}

#[test]
fn a_backup_that_fails_or_is_interrupted_leaves_no_file() {
    let (mut server, home) = (Server::start(1, Engine::Memory), scratch());
    let mut backup = against(&server, "backup");
    backup.arg(home.path().join("backup"));
    let mut other = server.client();
    assert_eq!(other.run("BACKUP.START"), Value::ok());
    fails(&mut backup, "is taking a backup");
    assert!(names(home.path()).is_empty());

    server.process.signal(libc::SIGSTOP);
    let mut waiting = Process::spawn(&mut backup);
    wait_until("the draft", || !names(home.path()).is_empty());
    waiting.signal(libc::SIGTERM);
    assert!(!waiting.wait().status.success());
    assert!(names(home.path()).is_empty());
}

#[test]
fn a_cut_or_damaged_backup_is_refused_and_leaves_nothing() {
    let (whole, home) = (some_backup(), scratch());
    let (file, dir) = (home.path().join("backup"), home.path().join("data"));
    let refused = |bytes: &[u8], cause| {
        fs::write(&file, bytes).unwrap();
        fails(heatsink("restore").arg(&file).arg("--cores=1").arg("--dir").arg(&dir), cause);
    };
    for at in [9, whole.len() / 2, whole.len() - 1] {
        refused(&whole[..at], "is cut off");
        let mut flipped = whole.clone();
        flipped[at] ^= 4;
        refused(&flipped, "is damaged at offset");
        assert!(!dir.exists());
    }
    let target = Server::start(1, Engine::Memory);
    fails(against(&target, "import").arg("--from").arg(&file), "is damaged");
    assert_eq!(target.client().run("DBSIZE").integer(), 0);

    fs::create_dir(&dir).unwrap();
    refused(b"REDIS0011", "not a Heatsink backup");
    assert!(names(&dir).is_empty());
}

#[test]
fn a_restore_takes_an_empty_folder_and_touches_no_other() {
    let (launch, home) = (Launch::new(2, Engine::Durable), scratch());
    let (file, note) = (home.path().join("backup"), launch.dir().join(".note"));
    fs::write(&file, some_backup()).unwrap();
    fs::create_dir(launch.dir()).unwrap();
    fs::write(&note, "mine").unwrap();
    let mut restore = heatsink("restore");
    restore.args(["-", "--cores=1", "--dir"]).arg(launch.dir());
    fails(restore.stdin(File::open(&file).unwrap()), "is not empty");
    assert_eq!(names(&launch.dir()), [".note"]);

    fs::remove_file(note).unwrap();
    succeeds(restore.stdin(File::open(&file).unwrap()));
    let mut server = launch.start();
    fails(&mut restore, "is locked");
    server.restart();
    assert_eq!(server.client().run("DBSIZE").integer(), 80);
}

#[test]
fn no_server_starts_on_a_restore_that_was_killed() {
    let (whole, launch) = (some_backup(), Launch::new(1, Engine::Durable));
    let (reader, mut writer) = std::io::pipe().unwrap();
    let mut restore = heatsink("restore");
    restore.args(["-", "--cores=1", "--dir"]).arg(launch.dir());
    let mut process = Process::spawn(restore.stdin(reader));
    restore.stdin(Stdio::null());
    // The pipe holds far less, so the restore is well under way once this returns.
    writer.write_all(&whole[..whole.len() - 1]).unwrap();
    process.signal(libc::SIGKILL);
    process.wait();
    fails(&mut launch.command(), "a restore that has not finished");
    fails(&mut restore, "a restore that has not finished");
}
