//! The typed calls that run Lua.

use bytes::Bytes;

use crate::calls::{Call, keyed, typed_calls};
use crate::{Arg, Client, Command, Error, Pipeline, Queued, Result, Value};

/// A Lua script, which [`Client::run_script`] sends in full only to a server that lacks it.
#[derive(Clone, Debug)]
pub struct Script {
    source: Bytes,
    digest: String,
}

impl Script {
    /// Make it once and keep it, since this hashes the source.
    pub fn new(source: impl Into<Bytes>) -> Self {
        let source = source.into();
        Self { digest: sha1_smol::Sha1::from(&source).digest().to_string(), source }
    }
}

fn running(
    name: &str,
    target: impl Arg,
    keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    args: impl IntoIterator<Item = impl Arg>,
) -> Command {
    let keys: Vec<_> = keys.into_iter().collect();
    keyed(Command::new(name).arg(target).arg(keys.len()), keys).args(args)
}

typed_calls! {
    /// Runs a script atomically, and sends its source each time.
    fn eval(
        script: &Script,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        args: impl IntoIterator<Item = impl Arg>,
    ) -> Value {
        running("EVAL", &script.source, keys, args) => Ok
    }

    /// Runs a function of a library that `FUNCTION LOAD` has stored.
    fn call_function(
        name: &str,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        args: impl IntoIterator<Item = impl Arg>,
    ) -> Value {
        running("FCALL", name, keys, args) => Ok
    }
}

impl Client {
    /// Runs a script atomically, by its digest. If the server does not have it, a second call
    /// sends the source. A pipeline has `eval` instead, as a second call would be out of order.
    pub async fn run_script(
        &self,
        script: &Script,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>> + Clone,
        args: impl IntoIterator<Item = impl Arg> + Clone,
    ) -> Result<Value> {
        let command = running("EVALSHA", &script.digest, keys.clone(), args.clone());
        match self.typed(Call { command, decode: Ok }).await {
            Err(Error::Server(error)) if error.code() == "NOSCRIPT" => {
                self.eval(script, keys, args).await
            }
            other => other,
        }
    }
}

#[cfg(feature = "tokio")]
impl crate::blocking::Client {
    /// See [`Client::run_script`].
    pub fn run_script(
        &self,
        script: &Script,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>> + Clone,
        args: impl IntoIterator<Item = impl Arg> + Clone,
    ) -> Result<Value> {
        crate::blocking::block_on(self.inner.run_script(script, keys, args))
    }
}
