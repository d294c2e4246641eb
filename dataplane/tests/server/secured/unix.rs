//! The Unix socket and its file.

use std::fs;
use std::io::BufReader;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::Talk;
use crate::harness::{Engine, Launch, Value};
use crate::lifecycle::assert_refused;

fn talk(path: &Path) -> Talk<UnixStream> {
    Talk(BufReader::new(UnixStream::connect(path).unwrap()))
}

#[test]
fn it_is_private_outlives_a_crash_and_goes_with_a_stop() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let mode = || fs::metadata(&path).unwrap().permissions().mode() & 0o777;
    let launch = Launch::new(2, Engine::Memory).with("unixsocket", path.display());
    let mut server = launch.clone().with("requirepass", "secret").start();
    assert_eq!(mode(), 0o600);
    let mut client = talk(&path);
    assert!(client.call(&["PING"]).unwrap().error().starts_with("NOAUTH"));
    assert_eq!(client.call(&["AUTH", "secret"]).unwrap(), Value::ok());
    let info = client.call(&["CLIENT", "INFO"]).unwrap();
    assert!(info.text().contains(&format!(" addr={}:0 ", path.display())), "{info:?}");
    assert!(info.text().contains(" flags=U "), "{info:?}");

    server.kill();
    assert!(path.exists());
    let mut server = launch.with("unixsocketperm", 660).start();
    assert_eq!((talk(&path).call(&["PING"]).unwrap().text(), mode()), ("PONG", 0o660));
    assert!(server.terminate().success() && !path.exists());
}

#[test]
fn what_else_is_at_the_path_stays() {
    let folder = tempfile::tempdir().unwrap();
    let [live, file, link] = ["live", "file", "link"].map(|name| folder.path().join(name));
    let at = |path: &Path| Launch::new(1, Engine::Memory).with("unixsocket", path.display());
    let _owner = at(&live).start();
    fs::write(&file, "precious").unwrap();
    std::os::unix::fs::symlink(&live, &link).unwrap();
    assert_refused(&mut at(&live).command(), &["live", "another program listens"]);
    assert_refused(&mut at(&file).command(), &["file", "no socket"]);
    assert_refused(&mut at(&link).command(), &["link", "no socket"]);
    assert_refused(&mut at(&file.join("x".repeat(200))).command(), &["--unixsocket"]);
    assert_eq!(fs::read(&file).unwrap(), b"precious");
    assert_eq!(talk(&link).call(&["PING"]).unwrap().text(), "PONG");
}
