//! Reaching etcd: endpoints, TLS and the login.

use std::fs;
use std::net::TcpListener;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, IsCa, KeyPair,
};
use serde_json::json;

use super::support::{ALONE, assert_refused, assert_says, operate};
use crate::harness::{Cluster, Etcd, Port, Value, cluster_info, wait_until};

#[test]
fn dead_and_silent_endpoints_and_the_environments_proxy_are_passed_over() {
    let mut cluster = Cluster::around(Etcd::start(), ALONE);
    let (dead, silent) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let urls =
        format!("{},{},{}", dead.address(), silent.local_addr().unwrap(), cluster.etcd.url());
    let launch = cluster.launch().with("etcd", urls);
    let mut command = launch.command();
    for name in ["ALL_PROXY", "HTTP_PROXY", "http_proxy"] {
        command.env(name, format!("http://{}", dead.address()));
    }
    cluster.nodes.push(launch.start_with(command.env_remove("NO_PROXY").env_remove("no_proxy")));
    cluster.settle();
}

#[test]
fn a_node_logs_in_and_does_so_again_when_its_token_is_void() {
    let etcd = Etcd::start_with("http", vec!["--bcrypt-cost=4".to_owned()]);
    let base64 = |text| base64::Engine::encode(&base64::engine::general_purpose::STANDARD, text);
    let perm = json!({
        "permType": "READWRITE", "key": base64("/heatsink/"), "range_end": base64("/heatsink0"),
    });
    for (name, password) in [("root", "root"), ("node", "sésame")] {
        etcd.post("auth/user/add", json!({ "name": name, "password": password }));
        etcd.post("auth/role/add", json!({ "name": name }));
        etcd.post("auth/user/grant", json!({ "user": name, "role": name }));
    }
    etcd.post("auth/role/grant", json!({ "name": "node", "perm": perm }));
    etcd.post("auth/enable", "{}");

    let mut cluster = Cluster::around(etcd, ALONE);
    let nobody = cluster.launch();
    assert_refused(&nobody, &["does not let this node in", "--etcd-user"]);
    let user = nobody.with("etcd-user", "node");
    assert_refused(&user.clone().with("etcd-password", "guess"), &["authentication failed"]);
    cluster.nodes.push(user.with("etcd-password", "sésame").start());
    cluster.settle();
    let mut client = cluster.nodes[0].client();
    assert!(!client.run("CONFIG GET etcd-password").items()[1].text().contains("same"));

    // Setting a password voids its user's tokens.
    let root =
        cluster.etcd.post("auth/authenticate", json!({ "name": "root", "password": "root" }));
    let same = json!({ "name": "node", "password": "sésame" });
    cluster.etcd.post_with(root["token"].as_str().unwrap(), "auth/user/changepw", same);
    cluster.etcd.kill();
    wait_until("the outage", || cluster_info(&mut client, "etcd").contains("cannot reach"));
    assert_says(operate(&cluster.nodes[0], "status"), 0, "etcd: cannot reach");
    cluster.etcd.restart();
    wait_until("its end", || cluster_info(&mut client, "etcd") == "ok");
    assert!(!cluster.nodes[0].process.output().contains("sésame"));
}

#[test]
fn both_sides_check_certificates() {
    let home = tempfile::tempdir().unwrap();
    let path = |name: &str| home.path().join(name).display().to_string();
    for authority in ["ours", "theirs"] {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(rcgen::DnType::OrganizationName, "tests");
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &issuer).unwrap().pem();
        for (kind, pem) in
            [("ca", issuer.pem()), ("cert", certificate), ("key", key.serialize_pem())]
        {
            fs::write(path(&format!("{authority}.{kind}")), pem).unwrap();
        }
    }
    let flags = [("trusted-ca", "ours.ca"), ("cert", "ours.cert"), ("key", "ours.key")];
    let mut flags = Vec::from(flags.map(|(flag, file)| format!("--{flag}-file={}", path(file))));
    flags.push("--client-cert-auth".to_owned());

    let mut cluster = Cluster::around(Etcd::start_with("https", flags), ALONE);
    let launch = cluster.launch();
    let with = |ca: &str, cert: &str, key: &str| {
        let launch = launch.clone().with("etcd-cacert", path(&format!("{ca}.ca")));
        let launch = launch.with("etcd-cert", path(&format!("{cert}.cert")));
        launch.with("etcd-key", path(&format!("{key}.key")))
    };
    assert_refused(&launch, &["certificate", "--etcd-cacert"]);
    assert_refused(&with("theirs", "ours", "ours"), &["certificate", "--etcd-cacert"]);
    assert_refused(&with("ours", "theirs", "theirs"), &["etcd at https://"]);
    assert_refused(&with("ours", "ours", "theirs"), &["theirs.key", "private key of --etcd-cert"]);
    cluster.nodes.push(with("ours", "ours", "ours").start());
    assert_eq!(cluster.router().run("SET k v"), Value::ok());
}
