//! Passwords, users and their rights.

mod changes;
mod file;
mod login;
mod rights;
mod valkey;

use crate::harness::{Client, Engine, Launch, Link, Protocol, Server, Value};

const PASSWORD: &str = "s3cret-word";

fn guarded(cores: usize) -> Launch {
    Launch::new(cores, Engine::Memory).with("requirepass", PASSWORD)
}

/// Makes the user `app` with `rules`, through a connection that is returned.
fn define_app(server: &Server, rules: &str) -> Client {
    let mut admin = server.client();
    assert_eq!(admin.run(&format!("ACL SETUSER app reset on >word {rules}")), Value::ok());
    admin
}

fn as_app(server: &Server, protocol: Protocol) -> Link {
    let mut link = Link::connect(server.address(), protocol);
    assert_eq!(link.run("AUTH app word"), Value::ok());
    link
}

/// The code of an error, or `OK` for any other reply.
fn code(reply: &Value) -> &str {
    match reply {
        Value::Error(text) => text.split(' ').next().unwrap(),
        _ => "OK",
    }
}

/// A request for each command and subcommand, of the right length and with `1` for any argument.
fn every_request(client: &mut Client) -> Vec<Vec<String>> {
    let listed = client.run("COMMAND LIST");
    let request = |name: &Value| {
        let arity = client.call(&["COMMAND", "INFO", name.text()]).items()[0].items()[1].integer();
        let mut words: Vec<_> = name.text().split('|').map(str::to_owned).collect();
        words.resize(arity.unsigned_abs() as usize, "1".to_owned());
        words
    };
    listed.items().iter().map(request).collect()
}
