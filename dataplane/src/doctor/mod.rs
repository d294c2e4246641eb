//! `heatsink doctor`: checks this host against a server's settings, and says what to change.

mod disk;
mod host;

use std::error::Error;
use std::io::{self, Write};
use std::{env, fmt};

use clap::{ArgMatches, Command};

use crate::settings::{self, Engine};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Good,
    /// The server runs, but slower or less safely than it could.
    Warning,
    /// The server does not start.
    Failure,
}

#[derive(Debug)]
struct Finding {
    subject: &'static str,
    grade: Grade,
    fact: String,
    remedy: String,
}

impl Finding {
    fn new(subject: &'static str, fact: impl ToString) -> Self {
        Self { subject, grade: Grade::Good, fact: fact.to_string(), remedy: String::new() }
    }

    /// Lowers the grade if `applies`, unless it is already that low.
    fn graded(self, applies: bool, grade: Grade, remedy: impl ToString) -> Self {
        match applies && grade > self.grade {
            true => Self { grade, remedy: remedy.to_string(), ..self },
            false => self,
        }
    }

    fn warn_if(self, applies: bool, remedy: impl ToString) -> Self {
        self.graded(applies, Grade::Warning, remedy)
    }

    fn fail_if(self, applies: bool, remedy: impl ToString) -> Self {
        self.graded(applies, Grade::Failure, remedy)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grade = ["ok", "warn", "FAIL"][self.grade as usize];
        write!(out, "{grade:<6}{:<15}{}", self.subject, self.fact)?;
        if self.grade != Grade::Good {
            write!(out, "\n{:21}-> {}", "", self.remedy)?;
        }
        Ok(())
    }
}

pub(crate) fn command() -> Command {
    Command::new("doctor")
        .about(
            "Check this host against the settings that `serve` would get, and say what to change",
        )
        .args(settings::flags())
}

pub(crate) fn run(flags: &ArgMatches) -> Result<(), Box<dyn Error>> {
    let values = settings::load(flags, env::vars_os())?;
    let mut findings = host::examine(&values);
    if values.engine == Engine::Durable {
        findings.extend(disk::examine(&values.dir));
    }
    let mut out = io::stdout().lock();
    findings.iter().try_for_each(|finding| writeln!(out, "{finding}"))?;
    let failed = findings.iter().filter(|it| it.grade == Grade::Failure).map(|it| it.subject);
    match failed.collect::<Vec<_>>().join(", ") {
        subjects if subjects.is_empty() => Ok(()),
        subjects => Err(format!("a server would not start here; see {subjects}").into()),
    }
}
