//! Certificates and keys: good, bad and renewed.

use std::fs;

use heatsink_wire::tls::Tls;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

use super::{gets_in, launch, plain};
use crate::harness::{Authority, Engine, Launch};
use crate::lifecycle::assert_refused;

#[test]
fn unusable_files_and_settings_stop_the_start() {
    let authority = Authority::new("one");
    let (good, [other_chain, other_key]) = (launch(1, &authority), authority.issue("other"));
    let file = |name: &str, label: &str| {
        let text = format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
        fs::write(authority.path(name), text).unwrap();
        authority.path(name)
    };
    for (name, value, phrases) in [
        ("tls-cert-file", authority.path("absent"), ["absent", "No such file"]),
        ("tls-cert-file", other_key.clone(), ["other.key", "BEGIN CERTIFICATE"]),
        ("tls-cert-file", file("junk.crt", "CERTIFICATE"), ["junk.crt", "X.509"]),
        ("tls-cert-file", "/dev/zero".into(), ["/dev/zero", "over 4 MB"]),
        ("tls-key-file", other_chain, ["other.crt", "PRIVATE KEY"]),
        ("tls-key-file", other_key, ["other.key", "does not belong"]),
        ("tls-key-file", file("junk.key", "PRIVATE KEY"), ["junk.key", "RSA"]),
        ("tls-key-file", file("shut.key", "ENCRYPTED PRIVATE KEY"), ["shut.key", "passphrase"]),
        ("tls-key-file", String::new(), ["--tls-cert-file", "--tls-key-file"]),
        ("tls-ca-cert-file", file("junk.ca", "CERTIFICATE"), ["junk.ca", "authority"]),
        ("tls-auth-clients", "yes".into(), ["--tls-auth-clients", "--tls-ca-cert-file"]),
    ] {
        assert_refused(&mut good.clone().with(name, value).command(), &phrases);
    }
    for (name, value) in [("tls-auth-clients", "yes"), ("plaintext-port", "0")] {
        assert_refused(&mut Launch::new(1, Engine::Memory).with(name, value).command(), &["TLS"]);
    }
}

#[test]
fn plaintext_needs_a_port_of_its_own() {
    let authority = Authority::new("one");
    let server = launch(2, &authority).with("plaintext-port", 0).start();
    let mut client = server.client();
    client.send(&["SET", "k", "v"]);
    assert!(client.read_until_closed()[0].error().contains("only TLS"));
    assert_eq!(plain(&server).run("DBSIZE").integer(), 0);
    assert!(gets_in(&server, &Tls::new().ca(authority.file())));
}

#[test]
fn client_certificates_are_checked_as_asked() {
    let (authority, stranger) = (Authority::new("one"), Authority::new("other"));
    let nameless = Tls::new().ca(authority.file());
    let showing = |[chain, key]: [String; 2]| nameless.clone().identity(chain, key);
    let expired = authority.issue_with("old", |it| it.not_after = date_time_ymd(2001, 1, 1));
    let clients = [
        showing(authority.issue("a")),
        nameless.clone(),
        showing(stranger.issue("a")),
        showing(expired),
    ];
    for (asked, wanted) in [
        ("no", [true; 4]),
        ("optional", [true, true, false, false]),
        ("yes", [true, false, false, false]),
    ] {
        let launch = launch(2, &authority).with("tls-ca-cert-file", authority.file());
        let server = launch.with("tls-auth-clients", asked).start();
        assert_eq!(clients.each_ref().map(|tls| gets_in(&server, tls)), wanted, "{asked}");
    }
}

#[test]
fn sighup_reads_the_files_again_however_they_were_saved() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let mut server = launch(2, &old).start();
    let files = ["127.0.0.1.crt", "127.0.0.1.key"].map(|name| old.path(name));
    let trusted = |server: &_| [&old, &new].map(|it| gets_in(server, &Tls::new().ca(it.file())));
    for (step, (from, to)) in new.issue("127.0.0.1").iter().zip(&files).enumerate() {
        let text = fs::read_to_string(from).unwrap().replace('\n', "\r\n");
        fs::write(to, format!("\u{feff}{text}")).unwrap();
        server.process.signal(libc::SIGHUP);
        server.process.wait_for_line(["kept the old certificates", "certificates again"][step]);
        assert_eq!(trusted(&server), [step == 0, step == 1]);
    }
}

#[test]
fn a_certificate_that_signs_itself_is_trusted_only_by_name_and_in_its_time() {
    let folder = Authority::new("unused");
    let [chain, key] = ["self.crt", "self.key"].map(|name| folder.path(name));
    let launch =
        Launch::new(1, Engine::Memory).with("tls-cert-file", &chain).with("tls-key-file", &key);
    for (last_year, is_valid) in [(4000, true), (2001, false)] {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(last_year, 1, 1);
        let pair = KeyPair::generate().unwrap();
        fs::write(&chain, params.self_signed(&pair).unwrap().pem()).unwrap();
        fs::write(&key, pair.serialize_pem()).unwrap();
        let server = launch.start();
        assert_eq!(gets_in(&server, &Tls::new().ca(&chain)), is_valid);
        assert!(!gets_in(&server, &Tls::new().ca(&chain).server_name("other")));
        assert!(!gets_in(&server, &Tls::new().ca(folder.file())));
    }
}
