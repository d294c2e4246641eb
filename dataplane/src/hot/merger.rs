//! Adds up the cores' counts and publishes what is hot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;

use super::candidates::CAPACITY;
use super::hub::{Hub, Report, Snapshot};
use super::stats::{Event, KeyId, KeyName, KeyStats, Rate};
use super::tuning::{LONGEST_SLEEP, Tuning};
use super::verdict::{History, Judged, Verdicts};

/// How long after a period's end the merger first looks for the cores' reports.
const FIRST_LOOK: Duration = Duration::from_millis(2);
/// How long it waits for a late core, or half a period if that is less.
const PATIENCE: Duration = Duration::from_millis(30);
/// For how many periods a stalled core's last report stands in for the missing ones.
const STAND_IN_PERIODS: u32 = 2;

/// The node's one judge of keys. It runs off the reactors.
pub struct Merger {
    hub: Arc<Hub>,
    /// Each core's latest.
    reports: Vec<Option<Report>>,
    /// Whether a report has come since the last merge.
    news: bool,
    /// The end of the period that was merged last.
    merged: Instant,
    /// The settings of the last merge.
    tuning: Tuning,
    /// The keys with a verdict: at most [`CAPACITY`] for each core.
    judged: HashMap<KeyId, (KeyName, History)>,
}

/// A key in the middle of a merge.
struct Entry {
    id: KeyId,
    stats: KeyStats,
    history: History,
}

impl Entry {
    fn new(id: KeyId, name: KeyName, history: History) -> Self {
        let (reads, writes) = <(Rate, Rate)>::default();
        Self { id, stats: KeyStats { name, reads, writes, hot: history.verdict.is_hot() }, history }
    }
}

impl Merger {
    /// The merger of `hub`, which must have no other.
    pub fn new(hub: Arc<Hub>) -> Self {
        Self {
            reports: (0..hub.cores()).map(|_| None).collect(),
            news: false,
            merged: hub.origin(),
            tuning: hub.snapshot().tuning,
            judged: HashMap::new(),
            hub,
        }
    }

    /// Merges the period that ended last, if its reports are in or overdue, and tells `on_event`
    /// of each key that turned hot or cooled. Returns when to call it again.
    pub fn tick(&mut self, now: Instant, on_event: impl FnMut(Event)) -> Instant {
        let snapshot = self.hub.snapshot();
        let period = snapshot.tuning.period;
        let ended = snapshot.tuning.period_start(self.hub.origin(), now);
        for (core, latest) in self.reports.iter_mut().enumerate() {
            if let Some(report) = self.hub.take_report(core) {
                *latest = Some(report);
                self.news = true;
            }
            latest.take_if(|report| report.end + period * STAND_IN_PERIODS < ended);
        }

        let complete = self.reports.iter().all(|r| r.as_ref().is_some_and(|r| r.end >= ended));
        let waited = now - ended;
        let overdue = waited >= PATIENCE.min(period / 2);
        if (complete || overdue) && (self.news || ended > self.merged) {
            self.merge(&snapshot, ended, on_event);
            self.news = false;
            self.merged = ended;
        }

        // Each look for a late core doubles the wait, so a stalled one costs few wake-ups.
        let wait = if complete { LONGEST_SLEEP } else { waited.clamp(FIRST_LOOK, LONGEST_SLEEP) };
        let next_period = ended + period + FIRST_LOOK;
        if complete && period <= LONGEST_SLEEP { next_period } else { next_period.min(now + wait) }
    }

    /// Merging a period again, once a late report is in, does no harm: cooling goes by time.
    fn merge(&mut self, snapshot: &Snapshot, ended: Instant, mut on_event: impl FnMut(Event)) {
        let mut entries = self.add_up();
        let retuned = std::mem::replace(&mut self.tuning, snapshot.tuning) != snapshot.tuning;
        let tuning = snapshot.tuning;
        for Entry { stats, history, .. } in &mut entries {
            if retuned {
                history.forget_heat();
            }
            history.update(stats, &tuning, self.hub.cores(), ended);
        }

        // Keys that are cooling come on top of those just counted; the idlest then give way.
        let limit = CAPACITY * self.hub.cores();
        if entries.len() > limit {
            let load = |key: &KeyStats| tuning.load(key.reads).max(tuning.load(key.writes));
            entries.select_nth_unstable_by(limit, |a, b| {
                let hotter = b.history.verdict.is_hot().cmp(&a.history.verdict.is_hot());
                hotter.then(load(&b.stats).total_cmp(&load(&a.stats)))
            });
            entries[limit..].iter_mut().for_each(|entry| entry.history = History::default());
        }

        let mut events = Vec::new();
        for Entry { id, stats, history } in &mut entries {
            let hot = history.verdict.is_hot();
            if std::mem::replace(&mut stats.hot, hot) != hot {
                events.push(Event(stats.clone()));
            }
            if hot || (history.verdict.churning && snapshot.marks.covers_name(&stats.name)) {
                self.judged.insert(*id, (stats.name.clone(), *history));
            }
        }
        self.publish_verdicts(&snapshot.verdicts);
        self.hub.publish_keys(entries.into_iter().map(|entry| entry.stats).collect());
        // Last, so that whoever hears of a key finds it listed.
        events.into_iter().for_each(&mut on_event);
    }

    /// Every key that was judged or counted, with its rates over all cores.
    fn add_up(&mut self) -> Vec<Entry> {
        let mut entries: HashMap<KeyId, Entry> = (self.judged.drain())
            .map(|(id, (name, history))| (id, Entry::new(id, name, history)))
            .collect();
        for report in self.reports.iter().flatten() {
            // By the core's own span of time, so that a late report shows no higher rates.
            let seconds = (report.end - report.start).as_secs_f64();
            for counts in &report.counts {
                let new = || Entry::new(counts.id, counts.name.clone(), History::default());
                let KeyStats { reads, writes, .. } =
                    &mut entries.entry(counts.id).or_insert_with(new).stats;
                for (rate, tally) in [reads, writes].into_iter().zip(counts.tallies) {
                    rate.requests += tally.requests as f64 / seconds;
                    rate.bytes += tally.bytes as f64 / seconds;
                }
            }
        }
        entries.into_values().collect()
    }

    fn publish_verdicts(&self, published: &Verdicts) {
        let keys = self.judged.iter().map(|(&id, (name, history))| Judged {
            id,
            verdict: history.verdict,
            name: name.clone(),
        });
        if let Some(verdicts) = published.changed_to(keys.collect()) {
            self.hub.publish_verdicts(verdicts);
        }
    }
}
