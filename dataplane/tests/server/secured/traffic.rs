//! Bytes through TLS: from real clients, in odd pieces, in bulk, and wrong.

use std::io::{Read, Write};

use heatsink_wire::tls::Tls;

use super::{Talk, gets_in, launch, plain};
use crate::harness::{Authority, Tool, Value, encode, wait_until};
use crate::real_clients::{output_of, valkey};

#[test]
fn redis_py_and_valkey_cli() {
    let authority = Authority::new("one");
    let launch = launch(3, &authority).with("tls-ca-cert-file", authority.file());
    let server = launch.with("tls-auth-clients", "yes").with("requirepass", "secret").start();
    let [chain, key] = authority.issue("client");
    let mut python = Tool::Python.command("python");
    python.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/redis_py_tls.py")]);
    python.envs([("CA_FILE", &authority.file()), ("CERT_FILE", &chain), ("KEY_FILE", &key)]);
    output_of(python.env("SERVER_PORT", server.address().port().to_string()));

    let mut cli = valkey("valkey-cli", server.address());
    cli.args(["--tls", "--cacert", &authority.file(), "--cert", &chain, "--key", &key]);
    assert_eq!(output_of(cli.env("REDISCLI_AUTH", "secret").args(["ACL", "WHOAMI"])), "default\n");
}

#[test]
fn a_slow_reader_gets_small_and_large_replies_in_order() {
    let authority = Authority::new("one");
    let server = launch(2, &authority).start();
    let mut talk = Talk::secured(server.address(), &Tls::new().ca(authority.file())).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    let sizes = [0, 1, 500, 16_383, 16_384, 40_000, 300_000, 2_000_000];
    let values = sizes.map(|size| (0..size).map(|_| random.u8(..)).collect::<Vec<_>>());
    for (key, value) in (0u8..).zip(&values) {
        assert_eq!(talk.call(&[&b"SET"[..], &[key], value]).unwrap(), Value::ok());
    }
    let keys: Vec<_> = (0..120).map(|_| random.u8(..8)).collect();
    let requests: Vec<_> = keys.iter().flat_map(|&key| encode(&[&b"GET"[..], &[key]])).collect();
    talk.0.get_mut().write_all(&requests).unwrap();
    talk.0.get_ref().socket().shutdown(std::net::Shutdown::Write).unwrap();
    for key in keys {
        assert!(Value::read(&mut talk.0).unwrap().bytes() == values[usize::from(key)]);
    }
    assert_eq!(talk.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn records_may_arrive_byte_by_byte_but_not_changed() {
    let authority = Authority::new("one");
    let server = launch(1, &authority).with("plaintext-port", 0).start();
    let mut channel =
        Tls::new().ca(authority.file()).connector().unwrap().connect("127.0.0.1").unwrap();
    let (client, mut replies) = (server.client(), Vec::new());
    let (mut socket, mut requests) = (client.stream(), ["SET a 1\r\n", "SET b 1\r\n"].into_iter());
    let failure = loop {
        let (mut records, mut byte) = (Vec::new(), [0]);
        let is_due = !channel.is_handshaking() && replies.len() == 5 * (2 - requests.len());
        let request = is_due.then(|| requests.next()).flatten();
        channel.seal(request.map(str::as_bytes), &mut records).unwrap();
        if request == Some("SET b 1\r\n") {
            records[8] ^= 1;
        }
        records.chunks(1).for_each(|byte| socket.write_all(byte).unwrap());
        socket.read_exact(&mut byte).unwrap();
        if let Err(failure) = channel.receive(&mut byte, |data| replies.extend_from_slice(data)) {
            break failure.to_string();
        }
    };
    assert!(failure.contains("BadRecordMac"), "{failure}");
    assert_eq!(plain(&server).run("KEYS *").items(), [Value::bulk("a")]);
}

#[test]
fn handshakes_are_bounded_in_size_and_time() {
    let authority = Authority::new("one");
    let server = launch(2, &authority).with("plaintext-port", 0).start();
    let tls = Tls::new().ca(authority.file());
    let mut done = Talk::secured(server.address(), &tls).unwrap();
    let [silent, halting, endless] = [(); 3].map(|()| server.client());
    halting.stream().write_all(b"\x16\x03\x01\x02\x00\x01").unwrap();

    // A ClientHello that says it has 60,000 bytes, in records of 1,000.
    let record =
        |head: &[u8]| [b"\x16\x03\x01\x03\xe8", head, &vec![0; 1000 - head.len()]].concat();
    endless
        .stream()
        .write_all(&[record(b"\x01\x00\xea\x60"), record(b"").repeat(40)].concat())
        .unwrap();
    wait_until("the long handshake's end", || server.process.output().contains("over 32 KB"));
    assert!(gets_in(&server, &tls));

    for client in [silent, halting] {
        assert_eq!(client.stream().read(&mut [0]).unwrap(), 0);
    }
    assert_eq!(done.call(&["PING"]).unwrap().text(), "PONG");
    let mut admin = plain(&server);
    wait_until("the others to be gone", || admin.info("connected_clients") == 2);
}
