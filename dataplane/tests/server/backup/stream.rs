//! The server's side: one backup at a time, and readers that are slow or gone.

use super::*;
use crate::harness::wait_until;

/// The bytes that are left of the connection's backup, or the error that ends it.
pub fn rest_of(client: &mut Client) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    loop {
        match client.run("BACKUP.READ") {
            end if end.is_null() => return Ok(bytes),
            error @ Value::Error(_) => return Err(error.error().into()),
            block => bytes.extend_from_slice(block.bytes()),
        }
    }
}

#[test]
fn a_connection_that_drops_frees_its_backup() {
    for engine in ENGINES {
        let mut server = Server::start(2, engine);
        let mut second = server.client();
        add_noise(&mut second, 40, 100_000);
        for reads in [0, 2] {
            let mut first = server.client();
            wait_until("the last to end", || first.run("BACKUP.START") == Value::ok());
            (0..reads).for_each(|_| assert!(!first.run("BACKUP.READ").bytes().is_empty()));
            let id = first.run("CLIENT ID").integer();
            assert!(second.run("BACKUP.START").error().ends_with(&format!("CLIENT KILL ID {id}")));
            assert!(second.run("BACKUP.READ").error().contains("BACKUP.START first"));
            first.send(&["BACKUP.READ"]);
        }
        wait_until("the last to end", || second.run("BACKUP.START") == Value::ok());
        assert!(rest_of(&mut second).unwrap().len() > 4_000_000);

        assert_eq!(second.run("BACKUP.START"), Value::ok());
        assert!(server.terminate().success());
    }
}

#[test]
fn a_backup_starts_in_no_transaction_or_script() {
    let server = Server::start(1, Engine::Memory);
    let mut client = server.client();
    let script = client.call(&["EVAL", "return redis.call('BACKUP.START')", "0"]);
    assert!(script.error().contains("not allowed"), "{script:?}");
    assert!(client.run_all(&["MULTI", "BACKUP.START"])[1].error().contains("not allowed"));
}

#[test]
fn a_user_who_may_not_read_every_key_gets_no_backup() {
    let server = Server::start(2, Engine::Memory);
    for rules in ["~* +@read", "~app:* +@all"] {
        let mut client = server.client();
        run_all(&mut client, &[&format!("ACL SETUSER app reset on >pw {rules}"), "AUTH app pw"]);
        assert!(client.run("BACKUP.START").error().starts_with("NOPERM"), "{rules}");
    }
}

#[test]
fn writes_that_outrun_the_reader_fail_the_backup_and_nothing_else() {
    let server = Launch::new(1, Engine::Memory).with("maxmemory", "64mb").start();
    let (mut client, mut reader) = (server.client(), server.client());
    add_noise(&mut client, 240, 100_000);
    assert_eq!(reader.run("BACKUP.START"), Value::ok());
    add_noise(&mut client, 240, 100_000);
    assert!(rest_of(&mut reader).unwrap_err().contains("faster than the backup was read"));
    assert_eq!(client.run("DBSIZE").integer(), 240);
    assert_eq!(reader.run("BACKUP.START"), Value::ok());
}
