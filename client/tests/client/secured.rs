//! Logins, TLS and Unix sockets, on each runtime.

use std::fs;
use std::path::PathBuf;

use heatsink::Server;
use heatsink::settings::{ClientCertificates, Engine, Secret, Values};
use heatsink_client::{Bytes, Client, Config, Error, Tls};
use tempfile::TempDir;

use crate::proxy::Proxy;
use crate::support::{command, connect, patient};

/// A server of three cores that wants a password and a certificate, its own being the only one.
struct Guarded {
    server: Server,
    folder: TempDir,
}

impl Guarded {
    fn start() -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).expect("a key");
        let file = |name: &str, text: String| {
            fs::write(folder.path().join(name), text).expect("a file");
            Some(folder.path().join(name))
        };
        let values = Values {
            port: 0,
            cores: 3,
            engine: Engine::Memory,
            requirepass: Secret::new("secret"),
            tls_cert_file: file("cert", made.cert.pem()),
            tls_ca_cert_file: file("cert", made.cert.pem()),
            tls_key_file: file("key", made.signing_key.serialize_pem()),
            tls_auth_clients: ClientCertificates::Required,
            unixsocket: Some(folder.path().join("socket")),
            ..Values::default()
        };
        Self { server: Server::start(values).expect("the server starts"), folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn tls(&self) -> Tls {
        Tls::new().ca(self.path("cert")).identity(self.path("cert"), self.path("key"))
    }

    fn bare(&self) -> Config {
        patient(Config::new("localhost", self.server.address().port()))
    }

    fn configs(&self) -> [Config; 2] {
        let unix = patient(Config::unix(self.path("socket")));
        [self.bare().tls(self.tls()), unix].map(|config| config.password("secret").database(1))
    }
}

/// Small calls on every core, and one that fills the socket in both directions.
async fn exercise(client: &Client) {
    for number in 0..20 {
        assert_eq!(client.set(format!("key:{number}"), "v").await, Ok(()));
    }
    let large = Bytes::from_iter((0..6 << 20).map(|at: u32| (at % 251) as u8));
    assert_eq!(client.set("large", &large).await, Ok(()));
    assert!(client.get("large").await == Ok(Some(large)));
}

#[tokio::test]
async fn tokio_gets_in_and_gets_in_again() {
    let guarded = Guarded::start();
    for config in guarded.configs() {
        exercise(&connect(config).await).await;
    }
    let proxy = Proxy::to(guarded.server.address());
    let [cert, key] = ["cert", "key"].map(|name| guarded.path(name).display().to_string());
    let url = format!(
        "heatsinks://:secret@{}/1?tls_ca={cert}&tls_cert={cert}&tls_key={key}\
         &tls_server_name=localhost",
        proxy.address
    );
    let client = connect(url.parse::<Config>().unwrap()).await;
    proxy.cut(Some(guarded.server.address()));
    assert_eq!(client.get("key:1").await, Ok(Some("v".into())));
}

#[cfg(feature = "glommio")]
#[test]
fn glommio_gets_in() {
    let guarded = Guarded::start();
    glommio::LocalExecutor::default().run(async {
        for config in guarded.configs() {
            exercise(&Client::connect_glommio(config).await.unwrap()).await;
        }
    });
}

#[test]
fn the_blocking_client_gets_in() {
    let guarded = Guarded::start();
    for config in guarded.configs() {
        let client = heatsink_client::blocking::Client::connect(config).unwrap();
        assert_eq!(client.call(command("ECHO a")).unwrap().value.into_text().unwrap(), "a");
    }
}

#[tokio::test]
async fn each_refusal_says_why() {
    let (guarded, stranger) = (Guarded::start(), Guarded::start());
    let with = |tls: Tls| guarded.bare().password("secret").tls(tls);
    let by_address = patient(guarded.server.address()).tls(guarded.tls());
    let foreign = guarded.tls().identity(stranger.path("cert"), stranger.path("key"));
    for (config, phrase) in [
        (guarded.bare(), "speaks only TLS"),
        (with(Tls::new().identity(guarded.path("cert"), guarded.path("key"))), "authorit"),
        (with(guarded.tls().ca(stranger.path("cert"))), "authority that signed it"),
        (with(guarded.tls().ca(guarded.path("key"))), "BEGIN CERTIFICATE"),
        (with(Tls::new().ca(guarded.path("cert"))), "give a certificate"),
        (with(foreign), "alert"),
        (by_address, "subjectAltName"),
        (with(guarded.tls()).password("wrong"), "WRONGPASS"),
    ] {
        let error = Client::connect(config).await.expect_err(phrase).to_string();
        assert!(error.contains(phrase), "{phrase}: {error}");
    }
    connect(with(guarded.tls().ca(stranger.path("cert")).insecure(true))).await;

    let plain = crate::support::server(1);
    let config = patient(plain.address()).tls(Tls::new().insecure(true));
    assert!(
        matches!(Client::connect(config).await, Err(Error::Tls(why)) if why.contains("not speak"))
    );
    let guest = connect(guarded.bare().tls(guarded.tls())).await;
    assert!(matches!(guest.get("k").await, Err(Error::Server(it)) if it.code() == "NOAUTH"));
}
