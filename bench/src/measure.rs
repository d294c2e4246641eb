//! One measurement of one server: preload, warm up, run, and work out the figures.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::control::Control;
use crate::generator::{Generator, Load};
use crate::progress::Progress;
use crate::server::Server;
use crate::workload::{Dataset, LIMITER, Verb};
use crate::{interrupt, system};

const LONGEST_WARM_UP: Duration = Duration::from_millis(300);
/// After preloading, a server gets up to this many looks to finish its background work.
const SETTLE_LOOKS: u32 = 100;
const SETTLE_LOOK: Duration = Duration::from_millis(40);

/// An empty histogram of nanoseconds, good for three digits and up to an hour.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(3600 * 1_000_000_000, 3).expect("valid bounds")
}

/// Percentiles of a time, in microseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// The longest.
    pub max: f64,
}

impl Latency {
    /// The percentiles of a histogram of nanoseconds.
    pub fn of(nanos: &Histogram<u64>) -> Self {
        let at = |quantile| nanos.value_at_quantile(quantile) as f64 / 1e3;
        Self { p50: at(0.5), p90: at(0.9), p99: at(0.99), p999: at(0.999), max: at(1.0) }
    }
}

/// The figures of one run.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    /// How long it took.
    pub seconds: f64,
    /// Requests answered, each checked.
    pub requests: u64,
    /// Reads that found no value.
    pub misses: u64,
    /// Requests of an open loop that came due and were never sent.
    pub unsent: u64,
    /// Throughput.
    pub requests_per_sec: f64,
    /// From when a request was due until its reply was read.
    pub latency_us: Latency,
    /// The share of one CPU that the generator worked.
    pub generator_cpu: f64,
    /// The share of one CPU that the server used, where its process is known.
    pub server_cpu: Option<f64>,
    /// Requests for each second of the server's CPU time.
    pub requests_per_server_cpu_sec: Option<f64>,
}

/// A server to measure.
pub struct Subject<'a> {
    /// Where it listens.
    pub address: SocketAddr,
    /// Its process, if that is on this machine.
    pub pid: Option<u32>,
    /// Its handle, if the benchmark started it.
    pub server: Option<&'a Server>,
    /// Whether the generator has a CPU that the server does not use.
    pub apart: bool,
}

impl Subject<'_> {
    fn cpu_time(&self) -> Result<Option<Duration>> {
        self.pid.map(system::cpu_time).transpose()
    }

    /// Stores the keys that `load` expects, and lets the server finish its background work.
    pub fn preload(&self, load: &Load) -> Result<()> {
        load.validate()?;
        if !(load.preload && load.workload.uses_values()) {
            return Ok(());
        }
        let dataset = Dataset::new(&load.workload)?;
        let (mut control, count) = (Control::connect(self.address)?, load.workload.keys);
        match load.workload.mix[0].verb {
            Verb::Call(call) => match call.kind() {
                Some(kind) => control.fill(kind, &dataset, count)?,
                None => control.call(&["SCRIPT", "LOAD", LIMITER]).map(drop)?,
            },
            _ => control.preload(&dataset, count)?,
        }
        self.settle()
    }

    /// Waits a few seconds at most for the server to finish its background work.
    pub fn settle(&self) -> Result<()> {
        for _ in 0..SETTLE_LOOKS {
            let Some(before) = self.cpu_time()? else { break };
            interrupt::sleep(SETTLE_LOOK)?;
            if self.cpu_time()? < Some(before + SETTLE_LOOK / 10) {
                break;
            }
        }
        Ok(())
    }

    /// Warms up, then measures `load` for `span`.
    pub fn measure(&self, load: &Load, span: Duration, progress: &Progress) -> Result<Measurement> {
        Ok(self.observe(load, span, progress, || Ok(()))?.0)
    }

    /// Like [`Self::measure`], and gives what `probe` saw just before and just after the run.
    pub fn observe<T>(
        &self,
        load: &Load,
        span: Duration,
        progress: &Progress,
        mut probe: impl FnMut() -> Result<T>,
    ) -> Result<(Measurement, [T; 2])> {
        let dataset = Dataset::new(&load.workload)?;
        let secured = self.server.and_then(Server::tls_address).filter(|_| load.tls);
        let address = secured.unwrap_or(self.address);
        let mut generator = Generator::connect(address, load, &dataset, self.apart)?;
        generator.run(LONGEST_WARM_UP.min(span / 4), |_| {})?;
        self.server.inspect(|server| server.gather_threads());
        let (before, cpu_before) = (probe()?, self.cpu_time()?);
        let mut run = generator.run(span, |passed| progress.within_step(passed, span))?;
        let (cpu_after, after) = (self.cpu_time()?, probe()?);

        let (seconds, requests) = (run.elapsed.as_secs_f64(), run.tally.replies);
        let server_seconds = cpu_after
            .zip(cpu_before)
            .map(|(after, before)| after.saturating_sub(before).as_secs_f64());
        let measurement = Measurement {
            seconds,
            requests,
            misses: run.tally.misses,
            unsent: run.unsent,
            requests_per_sec: requests as f64 / seconds,
            latency_us: Latency::of(run.tally.latency()),
            generator_cpu: run.busy.as_secs_f64() / seconds,
            server_cpu: server_seconds.map(|used| used / seconds),
            requests_per_server_cpu_sec: server_seconds.map(|used| requests as f64 / used),
        };
        Ok((measurement, [before, after]))
    }
}
