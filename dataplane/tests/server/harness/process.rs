//! A child process with its output kept.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::NamedTempFile;

use super::{child, wait_for};

/// A running program. Dropping it kills and reaps it.
pub struct Process {
    name: String,
    child: Child,
    /// A file never fills as a pipe does, so the child cannot block on it.
    output: NamedTempFile,
}

/// How a program ended.
#[derive(Debug)]
pub struct Finished {
    /// Its exit code or signal.
    pub status: ExitStatus,
    /// Its standard output and error, interleaved.
    pub output: String,
}

impl Process {
    /// Starts the command.
    pub fn spawn(command: &mut Command) -> Self {
        let name = format!("{command:?}");
        let output = tempfile::Builder::new().append(true).tempfile().expect("an output file");
        let sink = || Stdio::from(output.as_file().try_clone().expect("a second handle"));
        child::die_with_this_thread(command);
        let child = command.stdout(sink()).stderr(sink()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name, child, output }
    }

    /// Runs the command to its end.
    pub fn run(command: &mut Command) -> Finished {
        Self::spawn(command).wait()
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).expect("the output file")).into_owned()
    }

    /// Waits for a whole line that holds `marker`, and returns what follows the marker on it.
    pub fn wait_for_line(&mut self, marker: &str) -> String {
        wait_for(marker, || {
            let ended = self.status();
            let output = self.output();
            let rest = output.split_once(marker).and_then(|(_, rest)| rest.split_once('\n'));
            if let (None, Some(status)) = (rest, ended) {
                panic!("{} ended ({status}) before it printed {marker:?}", self.name);
            }
            rest.map(|(line, _)| line.to_owned())
        })
    }

    /// Sends a signal, such as `libc::SIGTERM`, unless it has ended.
    pub fn signal(&mut self, signal: libc::c_int) {
        child::signal(&mut self.child, signal);
    }

    /// Waits for it to end.
    pub fn wait(&mut self) -> Finished {
        let status = wait_for("a process to end", || self.status());
        Finished { status, output: self.output() }
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child's status")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ended = self.child.try_wait();
        // Both fail only if the child is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("---- {} (ended: {ended:?})\n{}", self.name, self.output());
        }
    }
}
