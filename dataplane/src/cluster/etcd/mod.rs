//! A blocking client for the JSON gateway of etcd 3.4 and later.

mod messages;
mod tls;

use std::io::{BufRead, BufReader, Read};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};
use ureq::{Agent, Body};

pub use messages::{Entry, Outcome, Transaction};
pub use tls::TlsError;

use crate::settings::Values;

/// How long one endpoint may take over a request that etcd has to write to its disk.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A watch that is silent for this long may be on a dead connection.
const WATCH_SILENCE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 16 << 20;
/// How etcd says that it wants a new login.
const STALE_TOKEN: [&str; 3] = ["invalid auth token", "auth store is old", "user name is empty"];

pub type LeaseId = i64;

/// Why no endpoint has carried out a request.
#[derive(Clone, Debug, thiserror::Error)]
pub enum EtcdError {
    /// Trying again may help.
    #[error("cannot reach etcd at {0}: {1}; start it (version 3.4 or later), or correct --etcd")]
    Unavailable(String, String),
    /// The settings are wrong, or etcd's are.
    #[error(
        "etcd at {0} does not let this node in: {1}; check --etcd-user, --etcd-password, \
         --etcd-cacert, --etcd-cert and --etcd-key"
    )]
    Denied(String, String),
}

/// What went wrong at one endpoint.
enum Fault {
    Unavailable(String),
    Denied(String),
    StaleToken(String),
}

impl Fault {
    /// From the words of etcd, which are the same in every version, unlike its error objects.
    fn of_message(message: &str) -> Self {
        let shown = message.chars().take(200).flat_map(char::escape_debug).collect();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        if says(&STALE_TOKEN) {
            Self::StaleToken(shown)
        } else if says(&["authentication failed", "permission denied", "CommonName"]) {
            Self::Denied(shown)
        } else {
            Self::Unavailable(shown)
        }
    }

    fn malformed() -> Self {
        Self::Unavailable("its answer is not that of etcd's JSON gateway".to_owned())
    }
}

impl From<ureq::Error> for Fault {
    fn from(error: ureq::Error) -> Self {
        let is_tls = match &error {
            ureq::Error::Io(cause) => cause.get_ref().is_some_and(|it| it.is::<rustls::Error>()),
            other => matches!(other, ureq::Error::Tls(_) | ureq::Error::Rustls(_)),
        };
        if is_tls { Self::Denied(error.to_string()) } else { Self::Unavailable(error.to_string()) }
    }
}

/// Any thread may use it. Each request goes to the endpoint that answered last, and then to the
/// others, so one that etcd did carry out may be sent twice.
pub struct Etcd {
    agent: Agent,
    endpoints: Vec<String>,
    preferred: AtomicUsize,
    /// The request that logs in, if there is a user.
    login: Option<Value>,
    /// Empty if etcd has turned out to need none.
    token: Mutex<Option<String>>,
}

impl Etcd {
    /// Reads the certificates, and connects to nothing yet.
    pub fn new(values: &Values) -> Result<Self, TlsError> {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .tls_config(tls::config(values)?);
        let password = String::from_utf8_lossy(values.etcd_password.reveal());
        let login = json!({ "name": values.etcd_user, "password": password });
        Ok(Self {
            agent: config.build().new_agent(),
            endpoints: values.etcd.clone(),
            preferred: AtomicUsize::new(0),
            login: (!values.etcd_user.is_empty()).then_some(login),
            token: Mutex::default(),
        })
    }

    /// Runs a transaction. One that only reads is linearizable too.
    pub fn run(&self, transaction: &Transaction) -> Result<Outcome, EtcdError> {
        let request = transaction.to_json();
        self.anywhere(|endpoint, token| {
            let reply = self.call(endpoint, token, "kv/txn", &request, TIMEOUT)?;
            Outcome::from_json(&reply).ok_or_else(Fault::malformed)
        })
    }

    /// A new lease, and its term, which etcd may have made longer.
    pub fn grant(&self, term: Duration) -> Result<(LeaseId, Duration), EtcdError> {
        let request = json!({ "TTL": term.as_secs() });
        self.anywhere(|endpoint, token| {
            let reply = self.call(endpoint, token, "lease/grant", &request, TIMEOUT)?;
            match (messages::number(&reply["ID"]), messages::number(&reply["TTL"])) {
                (Some(id), Some(seconds @ 1..)) => Ok((id, Duration::from_secs(seconds as u64))),
                _ => Err(Fault::malformed()),
            }
        })
    }

    /// Starts the lease's term anew, unless it has ended. Each endpoint gets `timeout`.
    pub fn renew(&self, lease: LeaseId, timeout: Duration) -> Result<bool, EtcdError> {
        let request = json!({ "ID": lease.to_string() });
        self.anywhere(|endpoint, token| {
            let reply = self.call(endpoint, token, "lease/keepalive", &request, timeout)?;
            messages::number(&reply["TTL"]).map(|left| left > 0).ok_or_else(Fault::malformed)
        })
    }

    /// Ends the lease, which deletes its keys.
    pub fn revoke(&self, lease: LeaseId, timeout: Duration) -> Result<(), EtcdError> {
        let request = json!({ "ID": lease.to_string() });
        self.anywhere(|at, token| self.call(at, token, "lease/revoke", &request, timeout).map(drop))
    }

    /// Calls `changed` once the watch stands, and after each change to a key under `prefix`. It
    /// returns when `changed` says false, or when the watch can no longer be trusted.
    pub fn watch(&self, prefix: &str, mut changed: impl FnMut() -> bool) -> Result<(), EtcdError> {
        let request = json!({ "create_request": messages::under(prefix) });
        let mut stream = self.anywhere(|endpoint, token| {
            let body = self.post(endpoint, token, "watch", &request, None)?;
            let mut stream = BufReader::new(body.into_reader());
            next_message(&mut stream).map(|_| stream)
        })?;
        while changed() && next_message(&mut stream).is_ok() {}
        Ok(())
    }

    fn anywhere<T>(
        &self,
        attempt: impl Fn(&str, &str) -> Result<T, Fault>,
    ) -> Result<T, EtcdError> {
        let (first, count) = (self.preferred.load(Relaxed), self.endpoints.len());
        let mut error = None;
        for index in (first..first + count).map(|index| index % count) {
            let endpoint = &self.endpoints[index];
            let logged_in = |anew| attempt(endpoint, &self.token(endpoint, anew)?);
            let outcome = match logged_in(false) {
                Err(Fault::StaleToken(_)) if self.login.is_some() => logged_in(true),
                outcome => outcome,
            };
            match outcome {
                Ok(value) => {
                    if index != first {
                        self.preferred.store(index, Relaxed);
                    }
                    return Ok(value);
                }
                Err(Fault::Denied(cause) | Fault::StaleToken(cause)) => {
                    error = Some(EtcdError::Denied(endpoint.clone(), cause));
                }
                Err(Fault::Unavailable(cause)) => {
                    error.get_or_insert(EtcdError::Unavailable(self.endpoints.join(","), cause));
                }
            }
        }
        Err(error.expect("a cluster has an endpoint"))
    }

    fn token(&self, endpoint: &str, anew: bool) -> Result<String, Fault> {
        let Some(login) = &self.login else { return Ok(String::new()) };
        // Not held during the login, or a dead endpoint would hold up the renewal of the lease.
        let kept = || self.token.lock().expect("a panic ends the process");
        if let Some(token) = kept().clone().filter(|_| !anew) {
            return Ok(token);
        }
        let token = match self.call(endpoint, "", "auth/authenticate", login, TIMEOUT) {
            Ok(reply) => reply["token"].as_str().ok_or_else(Fault::malformed)?.to_owned(),
            Err(Fault::Unavailable(cause)) if cause.contains("is not enabled") => String::new(),
            Err(fault) => return Err(fault),
        };
        Ok(kept().insert(token).clone())
    }

    fn call(
        &self,
        endpoint: &str,
        token: &str,
        path: &str,
        request: &Value,
        timeout: Duration,
    ) -> Result<Value, Fault> {
        let mut body = self.post(endpoint, token, path, request, Some(timeout))?;
        message(&body.with_config().limit(MAX_REPLY_BYTES).read_to_vec()?)
    }

    /// Without a `timeout`, the answer is a stream.
    fn post(
        &self,
        endpoint: &str,
        token: &str,
        path: &str,
        request: &Value,
        timeout: Option<Duration>,
    ) -> Result<Body, Fault> {
        // A member that is cut off from its leader then says so, instead of keeping us waiting.
        let mut post = self.agent.post(format!("{endpoint}/v3/{path}"));
        post = post.header("Grpc-Metadata-hasleader", "true").content_type("application/json");
        if !token.is_empty() {
            post = post.header("Authorization", token);
        }
        let post = post
            .config()
            .timeout_global(timeout)
            .timeout_connect(Some(TIMEOUT))
            .timeout_recv_response(timeout.or(Some(WATCH_SILENCE)))
            .timeout_per_read(Some(WATCH_SILENCE));
        Ok(post.build().send(request.to_string())?.into_body())
    }
}

fn next_message(stream: &mut impl BufRead) -> Result<Value, Fault> {
    let mut line = Vec::new();
    stream.take(MAX_REPLY_BYTES).read_until(b'\n', &mut line).map_err(ureq::Error::from)?;
    message(&line)
}

/// An answer, or one message of a stream.
fn message(bytes: &[u8]) -> Result<Value, Fault> {
    let Ok(mut reply @ Value::Object(_)) = serde_json::from_slice(bytes) else {
        return Err(Fault::of_message(String::from_utf8_lossy(bytes).trim()));
    };
    if let Some(result) = reply.get_mut("result") {
        reply = result.take();
    }
    let complaints = [&reply["message"], &reply["error"]["message"], &reply["cancel_reason"]];
    if let Some(complaint) = complaints.into_iter().find_map(Value::as_str) {
        return Err(Fault::of_message(complaint));
    }
    let is_sound = reply["header"].is_object() && reply["canceled"] != true;
    if is_sound { Ok(reply) } else { Err(Fault::malformed()) }
}
