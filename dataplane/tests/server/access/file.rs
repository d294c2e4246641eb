//! The `aclfile`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{as_app, code};
use crate::harness::{Engine, Launch, Protocol, Value};
use crate::lifecycle::assert_refused;

#[test]
fn users_are_loaded_saved_and_loaded_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("users.acl");
    let text = "\u{feff}# Ours.\r\n\r\nuser app on >word ~own* +@read -debug (+set ~new*)\r\n\
                user gone on >x +ping\r\n";
    fs::write(&path, text).unwrap();
    let mut server = Launch::new(2, Engine::Memory).with("aclfile", path.display()).start();
    let replies = as_app(&server, Protocol::Resp2).run_all(&["GET own", "SET own 1", "SET new 1"]);
    assert_eq!(replies.iter().map(code).collect::<Vec<_>>(), ["OK", "NOPERM", "OK"]);

    let mut admin = server.client();
    admin.call(&[&b"ACL"[..], b"SETUSER", b"app", b"+acl", b"%W~\xff)", b"db=0", b"(~a)", b"&c"]);
    let saved = admin.run_all(&["ACL SAVE", "ACL LIST"]);
    assert_eq!(saved[0], Value::ok());
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    server.restart();
    let (mut admin, mut gone) = (server.client(), server.client());
    assert_eq!(admin.run("ACL LIST"), saved[1]);

    assert_eq!(gone.run("AUTH gone x"), Value::ok());
    let mut app = as_app(&server, Protocol::Native);
    fs::write(&path, "user app on +get\nuser other on +nope\n").unwrap();
    assert!(app.run("ACL LOAD").error().contains("line 2"));
    assert_eq!(admin.run("ACL LIST"), saved[1]);
    fs::write(&path, "user app on +set ~own").unwrap();
    assert_eq!(app.run("ACL LOAD"), Value::ok());
    assert_eq!([app.run("GET own"), app.run("SET own 1")].each_ref().map(code), ["NOPERM", "OK"]);
    assert_eq!(gone.read_until_closed(), []);
}

#[test]
fn requirepass_outranks_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "user default on nopass +ping +acl\n").unwrap();
    let launch = Launch::new(1, Engine::Memory).with("aclfile", file.path().display());
    let server = launch.with("requirepass", "word").start();
    let replies =
        server.client().run_all(&["PING", "AUTH word", "GET k", "ACL LOAD", "RESET", "PING"]);
    let codes: Vec<_> = replies.iter().map(code).collect();
    assert_eq!(codes, ["NOAUTH", "OK", "NOPERM", "OK", "OK", "NOAUTH"]);
}

#[test]
fn a_bad_file_stops_the_start() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let launch = Launch::new(1, Engine::Memory).with("aclfile", file.path().display());
    for (text, phrases) in [
        ("\nuser a on >two words", ["line 2", "rule 3: Syntax error"]),
        ("user a\nuser a", ["line 2", "earlier line"]),
        ("a on", ["line 1", "user NAME"]),
        ("user a (+get", ["line 1", "parenthesis"]),
    ] {
        fs::write(&file, text).unwrap();
        assert_refused(&mut launch.command(), &phrases);
    }
    fs::write(&file, "user default off\nuser open on nopass").unwrap();
    assert_refused(
        &mut launch.clone().with("bind", "192.0.2.1").command(),
        &["'open'", "password"],
    );
    drop(file);
    assert_refused(&mut launch.command(), &["aclfile", "No such file"]);
}
