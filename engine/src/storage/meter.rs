//! How long work on a data folder tells its progress.

/// Follows work that comes in stages. Several threads may advance one stage.
pub trait Meter: Sync {
    /// Starts a stage of `steps` steps, which ends the one before.
    fn begin(&self, what: &str, steps: u64);

    /// Counts steps as done.
    fn advance(&self, steps: u64);
}

/// Shows nothing.
impl Meter for () {
    fn begin(&self, _: &str, _: u64) {}

    fn advance(&self, _: u64) {}
}
