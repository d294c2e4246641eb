//! Shows how far long work has come: as a bar on a terminal, and as log lines elsewhere.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use heatsink_engine::storage::Meter;
use indicatif::{HumanBytes, ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that is quicker than this shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(200);
const LINE_INTERVAL: Duration = Duration::from_secs(2);

struct Stage {
    bar: ProgressBar,
    /// When the bar appears, or the next line is logged.
    due: Instant,
}

/// Writes to standard error. A bar is cleared when its stage ends or this is dropped.
pub struct Progress {
    on_terminal: bool,
    stage: Mutex<Stage>,
}

impl Progress {
    pub fn new() -> Self {
        let stage = Stage { bar: ProgressBar::hidden(), due: Instant::now() };
        Self { on_terminal: io::stderr().is_terminal(), stage: Mutex::new(stage) }
    }

    /// Hides the bar while `print` writes whole lines.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.stage().bar.suspend(print);
    }

    /// Begins a stage that counts bytes, of which nobody knows how many will come.
    pub fn begin_stream(&self, what: &str) {
        self.show(what, None, "{msg}: {bytes}, {bytes_per_sec}");
    }

    fn show(&self, what: &str, steps: Option<u64>, template: &str) {
        let bar = ProgressBar::with_draw_target(steps, ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
            .with_message(what.to_owned());
        let due = Instant::now() + if self.on_terminal { BAR_DELAY } else { LINE_INTERVAL };
        std::mem::replace(&mut *self.stage(), Stage { bar, due }).bar.finish_and_clear();
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().expect("no holder panics")
    }
}

impl Meter for Progress {
    fn begin(&self, what: &str, steps: u64) {
        self.show(what, Some(steps), "{msg} {wide_bar} {percent:>3}%, {eta} left");
    }

    fn advance(&self, steps: u64) {
        let Stage { bar, due } = &mut *self.stage();
        bar.inc(steps);
        if Instant::now() < *due {
            return;
        }
        *due = Instant::now() + LINE_INTERVAL;
        if !self.on_terminal && bar.length().is_none() {
            tracing::info!("{}: {}", bar.message(), HumanBytes(bar.position()));
        } else if !self.on_terminal {
            let percent = 100 * bar.position() / bar.length().unwrap_or(0).max(1);
            tracing::info!("{}: {}%", bar.message(), percent.min(100));
        } else if bar.is_hidden() {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.stage().bar.finish_and_clear();
    }
}
