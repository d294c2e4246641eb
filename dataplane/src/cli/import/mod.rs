//! `heatsink import`: copies a running Redis or Valkey, or a backup, into a running Heatsink.

mod file;
mod live;
mod nodes;
mod target;
mod url;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{ArgMatches, Args, Command, FromArgMatches, ValueEnum, value_parser};
use heatsink_client::Tls;
use heatsink_engine::{DATABASES, Db};

use super::endpoint::tls_with;
use super::{Endpoint, Failure};
use target::Target;
use url::Url;

/// Copy a running Redis or Valkey, or a backup, into a running server
#[derive(Args)]
struct Options {
    // Parsed later, since clap would quote a faulty one with its password.
    #[arg(long, value_name = "SOURCE", env = "IMPORT_FROM", hide_env_values = true)]
    #[arg(help = "redis[s]://[user:password@]HOST[:PORT][/DB], a backup, or - for standard input")]
    from: OsString,
    /// For rediss://, the authorities to trust in place of the system's
    #[arg(long, value_name = "FILE")]
    from_ca_cert_file: Option<PathBuf>,
    /// For rediss://, the certificate to show to the source
    #[arg(long, value_name = "FILE", requires = "from_key_file")]
    from_cert_file: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "from_cert_file")]
    from_key_file: Option<PathBuf>,
    /// For rediss://, take any certificate from the source
    #[arg(long)]
    from_insecure: bool,
    /// What to do with keys that the target has already
    #[arg(long, value_enum, default_value_t = Existing::Refuse)]
    existing: Existing,
    /// Put the database that the URL names into this one
    #[arg(long, value_name = "DB", value_parser = value_parser!(Db).range(..i64::from(DATABASES)))]
    into_db: Option<Db>,
    /// Copy one node of a Redis Cluster, which holds only a part of its keys
    #[arg(long)]
    one_node: bool,
    // Taken only to be refused: clap would quote a URL that lacks its --from.
    #[arg(hide = true)]
    stray: Vec<OsString>,
    #[command(flatten)]
    target: Endpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Existing {
    /// Do not start if a database that would be written holds any
    Refuse,
    /// The target's value stays
    Keep,
    /// The source's value wins
    Replace,
}

impl Options {
    fn source_tls(&self) -> Tls {
        let identity = [&self.from_cert_file, &self.from_key_file];
        tls_with(&self.from_ca_cert_file, identity).insecure(self.from_insecure)
    }
}

pub(super) fn command() -> Command {
    Options::augment_args(Command::new("import"))
}

pub(super) fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let options = Options::from_arg_matches(flags).expect("the flags are those of `command`");
    crate::logging::start_plain();
    if !options.stray.is_empty() || options.target.host.contains('@') {
        return Err("name the source with --from, and the target with --host and --port".into());
    }
    let url = Url::parse(options.from.as_encoded_bytes())?;
    if options.into_db.is_some() && url.as_ref().is_none_or(|url| url.db.is_none()) {
        return Err("--into-db needs a source that ends in a database, as in redis://HOST/2".into());
    }
    if options.source_tls() != Tls::new() && url.as_ref().is_none_or(|url| !url.is_tls) {
        return Err("the flags for the source's certificates need a source at rediss://".into());
    }
    let mut target = Target::new(nodes::Nodes::connect(&options.target)?, options.existing);
    let copied = match url {
        Some(url) => live::copy(&url, &options, &mut target),
        None => file::copy(Path::new(&options.from), &mut target),
    };
    target.conclude(copied)
}
