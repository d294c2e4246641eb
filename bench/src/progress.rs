//! The progress bar, drawn only on a terminal.

use std::cell::Cell;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const TICKS_PER_STEP: u64 = 1000;

/// Progress through a known number of steps. The bar goes away when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    steps_begun: Cell<u64>,
}

impl Progress {
    /// A bar for `steps` steps.
    pub fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {elapsed:>4} {wide_msg}");
        let bar = ProgressBar::new(steps as u64 * TICKS_PER_STEP)
            .with_style(style.expect("a valid template"))
            .with_finish(ProgressFinish::AndClear);
        Self { bar, steps_begun: Cell::new(0) }
    }

    /// Begins the next step.
    pub fn step(&self, what: String) {
        self.bar.set_position(self.steps_begun.get() * TICKS_PER_STEP);
        self.bar.set_message(what);
        self.steps_begun.set(self.steps_begun.get() + 1);
    }

    /// Shows that the current step has come `passed` of `span`.
    pub fn within_step(&self, passed: Duration, span: Duration) {
        let ticks = (passed.div_duration_f64(span).min(1.0) * TICKS_PER_STEP as f64) as u64;
        self.bar.set_position(self.steps_begun.get().saturating_sub(1) * TICKS_PER_STEP + ticks);
    }

    /// Prints a line to standard error, above the bar.
    pub fn note(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }
}
