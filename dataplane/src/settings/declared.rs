//! The one list of settings.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use heatsink_engine::storage::DEFAULT_CHECKPOINT_BYTES;
use heatsink_wire::MAX_REPLICAS;
use tracing::Level;

use super::cluster::{ALL_NODES, Endpoints, Login, Name, Place, Zones};
use super::events::Letters;
use super::format::{
    Address, Choice, FilePath, Folder, Format, GB, Integer, Invalid, KB, MB, Size, Threshold,
};
use super::machine;
use super::memory::{POLICIES, Policy, QuotaList, Quotas, RateList};
use super::secret::{Password, Secret, UserName};
use super::sockets::{CLIENT_CERTIFICATES, ClientCertificates, ExtraPort, HostName, Mode};

/// The most reactors that one server runs.
pub const MAX_CORES: usize = 256;

/// Where a node keeps its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// In memory, with every write on disk before it is acknowledged.
    Durable,
    /// In memory only.
    Memory,
}

const ENGINES: Choice<Engine> = Choice(&[("durable", Engine::Durable), ("memory", Engine::Memory)]);

/// How log lines are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// For people.
    Text,
    /// One object a line.
    Json,
}

const LOG_FORMATS: Choice<LogFormat> =
    Choice(&[("text", LogFormat::Text), ("json", LogFormat::Json)]);
const LOG_LEVELS: Choice<Level> = Choice(&[
    ("error", Level::ERROR),
    ("warn", Level::WARN),
    ("info", Level::INFO),
    ("debug", Level::DEBUG),
]);

impl fmt::Display for Engine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&ENGINES.show(self))
    }
}

/// One setting with its type erased, so that every source can treat all alike.
pub(super) struct Setting {
    field: &'static str,
    pub name: &'static str,
    doc: &'static [&'static str],
    /// Whether `CONFIG SET` may change it.
    pub live: bool,
    pub placeholder: &'static str,
    pub accepts: fn() -> String,
    pub default_in_words: fn() -> String,
    pub show: fn(&Values) -> String,
    pub assign: fn(&mut Values, &[u8]) -> Result<(), Invalid>,
}

impl Setting {
    pub fn variable(&self) -> String {
        format!("HEATSINK_{}", self.field.to_ascii_uppercase())
    }

    pub fn meaning(&self) -> String {
        self.doc.concat().trim().to_owned()
    }
}

/// A default that depends on the machine is followed by `=> "what the manual calls it"`.
macro_rules! declare {
    ($(
        $(#[doc = $doc:literal])+
        $field:ident: $type:ty {
            name: $name:literal,
            format: $format:expr,
            default: $default:expr $(=> $words:literal)?,
            live: $live:literal,
        }
    )+) => {
        /// A value for every setting.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct Values {
            $($(#[doc = $doc])+ pub $field: $type,)+
        }

        impl Default for Values {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        pub(super) const SETTINGS: &[Setting] = &[$(Setting {
            field: stringify!($field),
            name: $name,
            doc: &[$($doc),+],
            live: $live,
            placeholder: placeholder::<$type, _>(&$format),
            accepts: || Format::<$type>::accepts(&$format),
            default_in_words: || declare!(@words $type, $format, $default $(, $words)?),
            show: |values| $format.show(&values.$field),
            assign: |values, text| $format.parse(text).map(|value| values.$field = value),
        },)+];
    };
    (@words $type:ty, $format:expr, $default:expr) => {
        format!("`{}`", Format::<$type>::spell(&$format, &$default))
    };
    (@words $type:ty, $format:expr, $default:expr, $words:literal) => {
        $words.to_owned()
    };
}

const fn placeholder<T, F: Format<T>>(_: &F) -> &'static str {
    F::PLACEHOLDER
}

declare! {
    /// The address to listen on. Any but a loopback address needs a password for every user.
    bind: IpAddr {
        name: "bind",
        format: Address,
        default: IpAddr::V4(Ipv4Addr::LOCALHOST),
        live: false,
    }
    /// The TCP port for RESP and the native protocol. `0` takes a free port, which the start-up
    /// line names.
    port: u16 {
        name: "port",
        format: Integer(0, 65_535),
        default: 6379,
        live: false,
    }
    /// The password of the user `default`. Other users of the machine can see a flag, so prefer the
    /// variable or `requirepass-file`.
    requirepass: Secret {
        name: "requirepass",
        format: Password,
        default: Secret::default() => "none",
        live: true,
    }
    /// A file whose one line is the value for `requirepass`.
    requirepass_file: Option<PathBuf> {
        name: "requirepass-file",
        format: FilePath,
        default: None => "none",
        live: false,
    }
    /// A file of users, in the form of `ACL LIST`. `ACL SAVE` writes it, and `ACL LOAD` reads it
    /// again.
    aclfile: Option<PathBuf> {
        name: "aclfile",
        format: FilePath,
        default: None => "none",
        live: false,
    }
    /// The user that this node logs in as on the other nodes of its cluster.
    cluster_user: String {
        name: "cluster-user",
        format: UserName,
        default: "default".to_owned(),
        live: true,
    }
    /// That user's password.
    cluster_password: Secret {
        name: "cluster-password",
        format: Password,
        default: Secret::default() => "`requirepass`",
        live: true,
    }
    /// A file whose one line is the value for `cluster-password`.
    cluster_password_file: Option<PathBuf> {
        name: "cluster-password-file",
        format: FilePath,
        default: None => "none",
        live: false,
    }
    /// How many refusals `ACL LOG` keeps.
    acllog_max_len: usize {
        name: "acllog-max-len",
        format: Integer(0, 100_000),
        default: 128,
        live: true,
    }
    /// The server's certificate in PEM, followed by any intermediate ones. With it, `port` speaks
    /// only TLS.
    tls_cert_file: Option<PathBuf> {
        name: "tls-cert-file",
        format: FilePath,
        default: None => "none",
        live: false,
    }
    /// The certificate's private key in PEM, without a passphrase.
    tls_key_file: Option<PathBuf> {
        name: "tls-key-file",
        format: FilePath,
        default: None => "none",
        live: false,
    }
    /// The authorities that vouch for the certificates of clients and of other nodes. Without it,
    /// nodes are checked against the system's.
    tls_ca_cert_file: Option<PathBuf> {
        name: "tls-ca-cert-file",
        format: FilePath,
        default: None => "none",
        live: false,
    }
    /// Whether clients, other nodes among them, must show a certificate.
    tls_auth_clients: ClientCertificates {
        name: "tls-auth-clients",
        format: CLIENT_CERTIFICATES,
        default: ClientCertificates::Unasked,
        live: false,
    }
    /// The name that other nodes' certificates must have.
    cluster_tls_name: String {
        name: "cluster-tls-name",
        format: HostName,
        default: String::new() => "each node's IP address",
        live: false,
    }
    /// A second port on `bind` that speaks no TLS, for a server whose `port` does.
    plaintext_port: Option<u16> {
        name: "plaintext-port",
        format: ExtraPort,
        default: None => "none",
        live: false,
    }
    /// A Unix socket to listen on as well. It speaks no TLS.
    unixsocket: Option<PathBuf> {
        name: "unixsocket",
        format: FilePath,
        default: None => "none",
        live: false,
    }
    /// Who may connect to the Unix socket. The default is only its owner.
    unixsocketperm: u32 {
        name: "unixsocketperm",
        format: Mode,
        default: 0o600,
        live: false,
    }
    /// How many reactors to run, each with one shard. It may exceed the CPUs, and may differ
    /// between starts on one folder.
    cores: usize {
        name: "cores",
        format: Integer(1, MAX_CORES as u64),
        default: machine::allowed_cpus().min(MAX_CORES) => "all allowed CPUs",
        live: false,
    }
    /// `durable` acknowledges a write once it is on disk. `memory` keeps nothing across a restart.
    engine: Engine {
        name: "engine",
        format: ENGINES,
        default: Engine::Durable,
        live: false,
    }
    /// The durable engine's data folder. It is made if absent, and locked while in use.
    dir: PathBuf {
        name: "dir",
        format: Folder,
        default: PathBuf::from("heatsink-data"),
        live: false,
    }
    /// The memory that keys and values may take, over all cores. `0` is no limit.
    maxmemory: u64 {
        name: "maxmemory",
        format: Size(0, u64::MAX),
        default: machine::memory_bytes().map_or(0, |bytes| bytes / 2)
            => "half of the RAM or cgroup limit",
        live: true,
    }
    /// Which keys the memory engine may evict: any, those with a TTL (`volatile-`), or none. The
    /// durable engine loses none.
    maxmemory_policy: Policy {
        name: "maxmemory-policy",
        format: POLICIES,
        default: Policy::AUTO => "`auto`: `allkeys-lru` in the memory engine",
        live: true,
    }
    /// The memory that each of these databases may take. Below it, writes to others evict none of
    /// its keys.
    namespace_quotas: Quotas {
        name: "namespace-quotas",
        format: QuotaList,
        default: Quotas::default() => "none",
        live: true,
    }
    /// The requests a second that each of these databases may make, over all its connections.
    /// Faster clients are made to wait.
    namespace_requests_per_sec: Quotas {
        name: "namespace-requests-per-sec",
        format: RateList,
        default: Quotas::default() => "none",
        live: true,
    }
    /// The same for the bytes of their requests and replies.
    namespace_bytes_per_sec: Quotas {
        name: "namespace-bytes-per-sec",
        format: QuotaList,
        default: Quotas::default() => "none",
        live: true,
    }
    /// What the buffers of all connections may hold together. Past it clients are slowed, and
    /// those that do not catch up are closed. `0` is 16 MB and a sixteenth of `maxmemory`.
    maxmemory_clients: u64 {
        name: "maxmemory-clients",
        format: Size(0, u64::MAX),
        default: 0,
        live: true,
    }
    /// A port for `/metrics` and `/health`, over HTTP and without a login.
    metrics_port: Option<u16> {
        name: "metrics-port",
        format: ExtraPort,
        default: None => "none",
        live: false,
    }
    /// The address of that port.
    metrics_bind: IpAddr {
        name: "metrics-bind",
        format: Address,
        default: IpAddr::V4(Ipv4Addr::LOCALHOST),
        live: false,
    }
    /// `always` names hot keys in the metrics. `auto` does so only where their reader could also
    /// ask the server: on loopback, with no login and no TLS.
    metrics_key_names: bool {
        name: "metrics-key-names",
        format: Choice(&[("auto", false), ("always", true)]),
        default: false,
        live: true,
    }
    /// `text` for people, or `json` with one object a line. The log goes to standard error.
    log_format: LogFormat {
        name: "log-format",
        format: LOG_FORMATS,
        default: LogFormat::Text,
        live: false,
    }
    /// The least severe lines that are logged.
    log_level: Level {
        name: "log-level",
        format: LOG_LEVELS,
        default: Level::INFO,
        live: false,
    }
    /// The most connections open at once. One more gets an error and is closed.
    maxclients: usize {
        name: "maxclients",
        format: Integer(1, u32::MAX as u64),
        default: 10_000,
        live: true,
    }
    /// How many microseconds a write to a hot key waits for others to share its flush. `0` flushes
    /// as soon as the log can take it.
    merge_window_us: u64 {
        name: "merge-window-us",
        format: Integer(0, 1_000_000),
        default: 100,
        live: true,
    }
    /// How many writes to one key force a flush before the window ends. `0` is no cap.
    merge_max_writes: u32 {
        name: "merge-max-writes",
        format: Integer(0, u32::MAX as u64),
        default: 0,
        live: true,
    }
    /// How long a core waits awake for more work, in microseconds, while work keeps coming that
    /// soon. It saves clients the cost of waking it. `0` always sleeps.
    busy_poll_us: u64 {
        name: "busy-poll-us",
        format: Integer(0, 10_000),
        default: 50,
        live: true,
    }
    /// How many bytes all cores together log between checkpoints into their trees. Less shortens
    /// recovery; more saves disk writes.
    checkpoint_bytes: u64 {
        name: "checkpoint-bytes",
        format: Size(256 * KB, 16 * GB),
        default: DEFAULT_CHECKPOINT_BYTES,
        live: false,
    }
    /// How many milliseconds requests wait for a script that holds their shard, before they get
    /// `BUSY`.
    busy_reply_threshold: u64 {
        name: "busy-reply-threshold",
        format: Integer(0, u32::MAX as u64),
        default: 5000,
        live: true,
    }
    /// The memory that Lua may take on one core.
    script_maxmemory: u64 {
        name: "script-maxmemory",
        format: Size(4 * MB, 2 * GB),
        default: 256 * MB,
        live: true,
    }
    /// The period, in milliseconds, over which each key's traffic is counted.
    hot_period_ms: u64 {
        name: "hot-period-ms",
        format: Integer(10, 60_000),
        default: 250,
        live: true,
    }
    /// The requests a second at which a key is hot.
    hot_requests_per_sec: u64 {
        name: "hot-requests-per-sec",
        format: Integer(1, 1_000_000_000_000),
        default: 5000,
        live: true,
    }
    /// The bytes a second at which a key is hot.
    hot_bytes_per_sec: u64 {
        name: "hot-bytes-per-sec",
        format: Size(1, 1024 * 1024 * GB),
        default: 20 * MB,
        live: true,
    }
    /// The endpoints of the etcd through which the node joins a cluster. Without any, it is a
    /// single node.
    etcd: Vec<String> {
        name: "etcd",
        format: Endpoints,
        default: Vec::new() => "none",
        live: false,
    }
    /// Tells apart the clusters that share one etcd.
    cluster_name: String {
        name: "cluster-name",
        format: Name { shortest: 1 },
        default: "default".to_owned(),
        live: false,
    }
    /// Where clients and other nodes reach this one. A name is looked up once, at the start.
    advertise: String {
        name: "advertise",
        format: Place,
        default: String::new() => "the bound address",
        live: false,
    }
    /// The node's share of the buckets, relative to the other nodes' weights.
    weight: u16 {
        name: "weight",
        format: Integer(1, 1000),
        default: 1,
        live: false,
    }
    /// Nodes that may fail together name the same rack. A bucket's copies go to different ones.
    rack: String {
        name: "rack",
        format: Name { shortest: 0 },
        default: String::new() => "none",
        live: false,
    }
    /// How many backups each bucket has. The same on all nodes.
    replicas: u8 {
        name: "replicas",
        format: Integer(0, MAX_REPLICAS as u64),
        default: 2,
        live: false,
    }
    /// How many copies a write needs, the primary's included. The same on all nodes.
    min_in_sync: u8 {
        name: "min-in-sync",
        format: Integer(1, MAX_REPLICAS as u64 + 1),
        default: 2,
        live: false,
    }
    /// Over how many nodes the reads of a hot key spread. The same on all nodes.
    hotzone_nodes: u16 {
        name: "hotzone-nodes",
        format: Zones,
        default: ALL_NODES,
        live: false,
    }
    /// After how many seconds without a word to etcd the node counts as down, and loses its buckets.
    node_timeout_secs: u64 {
        name: "node-timeout-secs",
        format: Integer(2, 600),
        default: 3,
        live: false,
    }
    /// The user to log in to etcd as.
    etcd_user: String {
        name: "etcd-user",
        format: Login,
        default: String::new() => "none",
        live: false,
    }
    /// That user's password. Other users of the machine can read a flag, so prefer the file or the
    /// variable.
    etcd_password: Secret {
        name: "etcd-password",
        format: Password,
        default: Secret::default() => "none",
        live: false,
    }
    /// The authorities that may vouch for an `https` endpoint of etcd.
    etcd_cacert: Option<PathBuf> {
        name: "etcd-cacert",
        format: FilePath,
        default: None => "the public ones",
        live: false,
    }
    /// The certificate that the node shows to etcd.
    etcd_cert: Option<PathBuf> {
        name: "etcd-cert",
        format: FilePath,
        default: None => "none",
        live: false,
    }
    /// That certificate's private key.
    etcd_key: Option<PathBuf> {
        name: "etcd-key",
        format: FilePath,
        default: None => "none",
        live: false,
    }
    /// Which keyspace events are published, in Redis's letters.
    notify_keyspace_events: u32 {
        name: "notify-keyspace-events",
        format: Letters,
        default: 0 => "none",
        live: true,
    }
    /// How many keys client tracking remembers readers for. `0` leaves only its bound of 256 MB.
    tracking_table_max_keys: usize {
        name: "tracking-table-max-keys",
        format: Integer(0, i64::MAX as u64),
        default: 1_000_000,
        live: true,
    }
    /// The microseconds of running time from which a command enters the slow log. `-1` is never.
    slowlog_log_slower_than: i64 {
        name: "slowlog-log-slower-than",
        format: Threshold,
        default: 10_000,
        live: true,
    }
    /// How many commands the slow log keeps.
    slowlog_max_len: usize {
        name: "slowlog-max-len",
        format: Integer(0, 100_000),
        default: 128,
        live: true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_fields() {
        for setting in SETTINGS {
            assert_eq!(setting.name, setting.field.replace('_', "-"));
        }
    }

    #[test]
    fn defaults_are_valid_and_read_back_as_shown() {
        let defaults = Values::default();
        let mut values = defaults.clone();
        for setting in SETTINGS {
            (setting.assign)(&mut values, (setting.show)(&defaults).as_bytes()).unwrap();
        }
        assert_eq!(values, defaults);
    }
}
