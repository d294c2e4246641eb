//! The worker processes of one experiment, as the benchmark sees them.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::messages::{self, Account, Notice, Order};
use super::origin::Origin;
use super::strategy::Strategy;
use crate::control::PATIENCE;
use crate::interrupt;
use crate::lab::Lab;
use crate::server::Server;
use crate::system::Confined;

const LOOK: Duration = Duration::from_millis(100);

/// What came of one order.
#[derive(Default)]
pub struct Outcome {
    /// All the workers' accounts.
    pub account: Account,
    /// The key of each query that reached the origin.
    pub loads: Vec<u32>,
}

/// Worker processes. Dropping this kills them.
pub struct Crew {
    /// `None` has been killed.
    workers: Vec<Option<Confined>>,
    /// Lines by worker, and `None` when its output ends. A caller has at most one query open, which
    /// bounds the queue.
    lines: Receiver<(usize, Option<String>)>,
}

impl Crew {
    /// Starts `processes` workers with `clients` clients each, and waits until all have connected.
    pub fn start(
        lab: &Lab,
        server: &Server,
        strategy: Strategy,
        processes: usize,
        clients: usize,
    ) -> Result<Self> {
        let (sender, lines) = mpsc::channel();
        let mut workers = Vec::new();
        for index in 0..processes {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["stampede-worker", strategy.name(), &server.address().to_string()]);
            command.args([clients, index].map(|number| number.to_string()));
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut worker = Confined::spawn(&mut command, lab.client_cpus())?;
            let output = BufReader::new(worker.child().stdout.take().expect("it is piped"));
            let sender = sender.clone();
            std::thread::spawn(move || {
                let lines = output.lines().map_while(Result::ok).map(Some);
                lines.chain([None]).try_for_each(|line| sender.send((index, line)))
            });
            workers.push(Some(worker));
        }
        let mut crew = Self { workers, lines };
        for _ in 0..processes {
            crew.next()?;
        }
        Ok(crew)
    }

    /// Gives every living worker `order`.
    pub fn broadcast(&mut self, order: Order) -> Result<()> {
        (0..self.workers.len()).try_for_each(|index| self.tell(index, order))
    }

    fn tell(&mut self, index: usize, order: Order) -> Result<()> {
        let Some(worker) = &mut self.workers[index] else { return Ok(()) };
        messages::send(worker.child().stdin.as_mut().expect("it is piped"), &order)
    }

    /// Kills one worker without warning.
    pub fn kill(&mut self, index: usize) {
        self.workers[index] = None;
    }

    /// The next notice and its sender, if one comes within `span`.
    pub fn next_within(&mut self, span: Duration) -> Result<Option<(usize, Notice)>> {
        let end = Instant::now() + span;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            interrupt::check()?;
            match self.lines.recv_timeout(left.min(LOOK)) {
                Ok((index, Some(line))) => return Ok(Some((index, serde_json::from_str(&line)?))),
                Ok((index, None)) => ensure!(self.workers[index].is_none(), "a worker ended early"),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => bail!("no worker is left"),
            }
        }
        Ok(None)
    }

    /// The next notice and its sender.
    pub fn next(&mut self) -> Result<(usize, Notice)> {
        self.next_within(PATIENCE)?
            .with_context(|| format!("the workers were silent for {PATIENCE:?}"))
    }

    /// Has every worker carry out `order`, while `origin` answers their queries.
    pub fn carry_out(&mut self, order: Order, origin: &mut Origin) -> Result<Outcome> {
        self.broadcast(order)?;
        let mut outcome = Outcome::default();
        let mut working = self.workers.iter().flatten().count();
        while working > 0 {
            match self.next()? {
                (index, Notice::Query { key, at }) => {
                    outcome.loads.push(key);
                    self.tell(index, Order::Verdict(origin.query(at)))?;
                }
                (_, Notice::Done(account)) => {
                    outcome.account.absorb(account);
                    working -= 1;
                }
            }
        }
        Ok(outcome)
    }
}
