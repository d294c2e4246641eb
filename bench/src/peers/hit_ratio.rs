//! How many reads a full cache answers, on Twitter's profiles with scans mixed in.
//!
//! The client reads through the cache: it stores each value that it misses. Every server gets the
//! same requests, and the same `maxmemory` above what it uses while empty.

use anyhow::Result;

use crate::control::Control;
use crate::lab::{Lab, Row, Trial};
use crate::report::{Target, Unit};
use crate::resp::{self, Reply};
use crate::server::{Engine, Product};
use crate::workload::profiles::{self, Profile};
use crate::workload::{Dataset, Step, Verb, Workload};
use crate::{interrupt, system};

const KEYS: u32 = 1_000_000;
/// The cache holds one part in this many of the keys and values.
const CACHED_SHARE: usize = 20;
const BATCH: usize = 100;
/// The script runs in this many parts, each followed by a scan of as many new keys as would fill the
/// cache. The first parts only warm it.
const PARTS: usize = 12;
const WARMING_PARTS: usize = 4;
const RIVAL_POLICIES: [&str; 2] = ["allkeys-lru", "allkeys-lfu"];

struct Reader<'a> {
    control: Control,
    workload: &'a Workload,
    dataset: &'a Dataset,
    requests: Vec<u8>,
}

impl Reader<'_> {
    fn write(&mut self, Step { key, verb, action }: Step) {
        let mut name = Vec::new();
        self.dataset.write_key(verb, key, &mut name);
        let ttl = self.workload.mix[usize::from(action)].ttl_secs.map(|secs| secs.to_string());
        let mut arguments = vec![verb.command().as_bytes(), &name];
        arguments.extend(verb.stores().then(|| self.dataset.value(key)));
        arguments.extend((verb == Verb::Add).then_some(&b"NX"[..]));
        arguments.extend((verb == Verb::Replace).then_some(&b"XX"[..]));
        arguments.extend(ttl.iter().flat_map(|secs| [b"EX", secs.as_bytes()]));
        resp::write_command(&arguments, &mut self.requests);
    }

    /// Runs `steps`, and returns the reads among them that missed.
    fn exchange(&mut self, steps: &[Step]) -> Result<Vec<Step>> {
        self.requests.clear();
        steps.iter().for_each(|&step| self.write(step));
        self.control.send_encoded(&self.requests)?;
        let mut missed = Vec::new();
        for &step in steps {
            if self.control.receive()? == Reply::Nil && step.verb == Verb::Get {
                missed.push(step);
            }
        }
        Ok(missed)
    }

    /// Runs `steps`, stores what they miss, and returns how many misses that was.
    fn read_through(&mut self, steps: &[Step]) -> Result<usize> {
        let stores = self.workload.mix.iter().position(|action| action.verb.stores());
        let action = stores.expect("every profile stores values") as u8;
        let mut misses = 0;
        for batch in steps.chunks(BATCH) {
            interrupt::check()?;
            let mut fills = self.exchange(batch)?;
            fills.iter_mut().for_each(|step| *step = Step { verb: Verb::Set, action, ..*step });
            self.exchange(&fills)?;
            misses += fills.len();
        }
        Ok(misses)
    }
}

fn measure(lab: &Lab, profile: &Profile, trial: &mut Trial<'_>) -> Result<()> {
    let workload = &profile.workload(KEYS);
    let (dataset, script) = (&Dataset::new(workload)?, workload.script(1)?);
    let cached = KEYS as usize / CACHED_SHARE;
    let room = cached * (workload.key_bytes + workload.value_bytes);
    let read = *script.iter().find(|step| step.verb == Verb::Get).expect("every profile reads");
    let run = |product: Product, policy: &str| {
        trial.step(&format!("{} {policy}", product.name()));
        lab.with_server((product, Engine::Memory, 1), |server| {
            let mut control = server.control()?;
            let limit = (control.info()?.number("used_memory")? + room as u64).to_string();
            control.call(&["CONFIG", "SET", "maxmemory", &limit, "maxmemory-policy", policy])?;
            let empty = system::resident_bytes(server.pid())?;
            let mut reader = Reader { control, workload, dataset, requests: Vec::new() };
            let (mut reads, mut misses, mut unseen) = (0, 0, KEYS..);
            for (nth, part) in script.chunks(script.len().div_ceil(PARTS)).enumerate() {
                let missed = reader.read_through(part)?;
                if nth >= WARMING_PARTS {
                    reads += part.iter().filter(|step| step.verb == Verb::Get).count();
                    misses += missed;
                }
                let scan = unseen.by_ref().take(cached).map(|key| Step { key, ..read });
                reader.read_through(&Vec::from_iter(scan))?;
            }
            let grown = system::resident_bytes(server.pid())?.saturating_sub(empty);
            Ok((1.0 - misses as f64 / reads as f64, grown))
        })
    };
    let show =
        |(ratio, grown): (f64, usize)| format!("{:.3}% in {} MB", ratio * 100.0, grown >> 20);
    let own = run(Product::Heatsink, "auto")?;
    let (mut best, mut basis) = (0.0, show(own));
    for policy in RIVAL_POLICIES {
        let rival = run(Product::Valkey, policy)?;
        best = rival.0.max(best);
        basis += &format!("; {policy} {}", show(rival));
    }
    trial.find(trial.title, own.0 / best, Unit::Ratio, Target::AtLeast(1.0), basis);
    Ok(())
}

/// A row for each profile.
pub fn rows(lab: &Lab) -> impl Iterator<Item = Row<'_>> {
    profiles::ALL.iter().map(move |profile| Row {
        name: format!("hit-ratio-{}", profile.name),
        title: "Hit ratio against Valkey's best policy (only by name)".into(),
        steps: 1 + RIVAL_POLICIES.len(),
        run: Box::new(move |trial| measure(lab, profile, trial)),
    })
}
