//! A real etcd, of one member, on loopback.

use std::path::PathBuf;

use tempfile::TempDir;

use super::{Finished, Port, Process, Tool};

/// A running etcd, which can be stopped, wiped and started again on the same port.
pub struct Etcd {
    /// Its id, log and signals. Declared first, so that it ends before its folder goes.
    pub process: Process,
    plan: Plan,
}

struct Plan {
    home: TempDir,
    /// For clients, and for the members that it does not have.
    ports: [Port; 2],
    scheme: &'static str,
    flags: Vec<String>,
}

impl Plan {
    fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.ports[0].address())
    }

    fn data(&self) -> PathBuf {
        self.home.path().join("etcd")
    }

    fn start(&self) -> Process {
        let (clients, peers) = (self.url(), format!("http://{}", self.ports[1].address()));
        let mut command = Tool::Etcd.command("etcd");
        command.env_clear().arg("--data-dir").arg(self.data()).args(&self.flags).args([
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
        ]);
        // A lone member elects itself sooner with these.
        command.args(["--logger=zap", "--heartbeat-interval=20", "--election-timeout=100"]);
        let mut process = Process::spawn(&mut command);
        process.wait_for_line("serving client traffic");
        process
    }
}

impl Etcd {
    /// Starts one that speaks plain HTTP.
    pub fn start() -> Self {
        Self::start_with("http", Vec::new())
    }

    /// Starts one with more flags, such as those that `https` needs.
    pub fn start_with(scheme: &'static str, flags: Vec<String>) -> Self {
        let home = tempfile::tempdir().expect("a temporary folder");
        let plan = Plan { home, ports: [Port::reserve(), Port::reserve()], scheme, flags };
        Self { process: plan.start(), plan }
    }

    /// The value for `--etcd`.
    pub fn url(&self) -> String {
        self.plan.url()
    }

    /// `kill -9`.
    pub fn kill(&mut self) -> Finished {
        self.process.signal(libc::SIGKILL);
        self.process.wait()
    }

    /// Starts it again on its data, after `kill -9` if it still runs.
    pub fn restart(&mut self) {
        self.kill();
        self.process = self.plan.start();
    }

    /// Starts it again without its data.
    pub fn wipe(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.plan.data()).expect("remove etcd's data");
        self.restart();
    }

    /// Sends one request to the JSON gateway of a plain etcd, as in `post("auth/enable", "{}")`.
    #[track_caller]
    pub fn post(&self, path: &str, request: impl ToString) -> serde_json::Value {
        self.post_with("", path, request)
    }

    /// The same, with the token of a login.
    #[track_caller]
    pub fn post_with(&self, token: &str, path: &str, request: impl ToString) -> serde_json::Value {
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let post = agent.post(format!("{}/v3/{path}", self.url()));
        let post = if token.is_empty() { post } else { post.header("Authorization", token) };
        let reply = post.send(request.to_string());
        let text = reply.and_then(|reply| reply.into_body().read_to_string()).expect(path);
        serde_json::from_str(&text).expect("etcd answers in JSON")
    }
}
