//! The subcommands that talk to a server, when that is guarded.

use std::fs;
use std::process::Command;

use super::{launch, plain};
use crate::harness::{Authority, Finished, Peer, Port, Process, Value};

/// Runs `heatsink` with words that single spaces part.
pub fn heatsink(line: &str, variables: &[(&str, &str)]) -> Finished {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heatsink"));
    Process::run(command.args(line.split(' ')).env_clear().envs(variables.iter().copied()))
}

#[track_caller]
fn expect(finished: &Finished, code: i32, phrase: &str) {
    let Finished { status, output } = finished;
    assert!(status.code() == Some(code) && output.contains(phrase), "{finished:?}");
    assert!(!output.contains("s3cret"), "{output}");
}

#[test]
fn top_and_backup_log_in_over_tls_or_the_socket() {
    let authority = Authority::new("one");
    let (ca, [socket, password]) = (authority.file(), ["sock", "pw"].map(|it| authority.path(it)));
    let launch = launch(2, &authority).with("unixsocket", &socket).with("plaintext-port", 0);
    let server = launch.with("requirepass", "s3cret").start();
    let setup = ["AUTH s3cret", "ACL SETUSER app on >s3cret-too +@all ~own*", "SET k v"];
    assert_eq!(plain(&server).run_all(&setup), [(); 3].map(|()| Value::ok()));
    fs::write(&password, "\u{feff}s3cret\r\n").unwrap();

    let port = format!("--port {}", server.address().port());
    let (secured, variable) =
        (format!("{port} --tls-ca-cert-file {ca}"), ("HEATSINKCLI_PASSWORD", "s3cret"));
    for (number, tool) in ["top --once --interval-ms 10", "backup"].into_iter().enumerate() {
        let run = |flags: &str, variables: &[_]| {
            let file = authority.path(&fastrand::u64(..).to_string());
            heatsink(format!("{tool} {flags} {}", ["", &file][number]).trim_end(), variables)
        };
        expect(&run(&secured, &[variable]), 0, "");
        expect(&run(&format!("--unixsocket {socket} --password-file {password}"), &[]), 0, "");
        expect(&run(&format!("{port} --tls-insecure --password s3cret"), &[]), 0, "");
        expect(&run(&format!("{port} --tls"), &[variable, ("SSL_CERT_FILE", &ca)]), 0, "");
        expect(&run(&format!("{port} --tls"), &[variable]), 1, "authorit");
        expect(&run(&port, &[variable]), 1, "only TLS");
        expect(&run(&secured, &[]), 1, "NOAUTH");
        expect(&run(&format!("{secured} --password s3cret-not"), &[]), 1, "password");
        let limited = run(&format!("{secured} --user app --password s3cret-too"), &[]);
        expect(&limited, number as i32, ["", "NOPERM"][number]);
        expect(&run("--help", &[variable]), 0, "HEATSINKCLI_PASSWORD");
    }
}

#[test]
fn import_reads_a_source_over_mutual_tls() {
    let authority = Authority::new("one");
    let server = launch(2, &authority).with("plaintext-port", 0).start();
    let (ca, [chain, key], port) =
        (authority.file(), authority.issue("localhost"), Port::reserve());
    let port = port.address().port();
    let flags = format!(
        "--tls-port {port} --tls-cert-file {chain} --tls-key-file {key} --tls-ca-cert-file {ca}"
    );
    let source = Peer::redis_with(&flags.split(' ').collect::<Vec<_>>());
    let large = "x".repeat(200_000);
    source.client().run_all(&[
        &format!("SET k {large}"),
        "RPUSH l a b",
        "CONFIG SET requirepass s3cret",
    ]);

    let target = format!("import --port {} --tls-ca-cert-file {ca}", server.address().port());
    let import = |scheme: &str, flags: &str| {
        heatsink(&format!("{target} --from {scheme}://:s3cret@localhost:{port}{flags}"), &[])
    };
    let files = format!(" --from-ca-cert-file {ca} --from-cert-file {chain} --from-key-file {key}");
    expect(&import("rediss", ""), 1, "authorit");
    expect(&import("redis", &files), 1, "rediss://");
    expect(&import("rediss", &files), 0, "");
    assert_eq!(plain(&server).run_all(&["STRLEN k", "LLEN l"]), [200_000, 2].map(Value::Integer));
}
