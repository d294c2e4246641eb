//! The live view's loop: look, draw, wait for a key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::screen::{SORT_KEYS, Screen};
use super::trends::Trends;
use super::watcher::Watcher;
use super::{Error, Sort};

/// The longest that a signal goes unnoticed, and the wait for the first figures.
const GLANCE: Duration = Duration::from_millis(200);

pub fn run(
    watcher: Watcher,
    sort: Sort,
    count: Option<u16>,
    interval: Duration,
) -> Result<(), Error> {
    // Dying of a signal would leave the terminal in raw mode.
    let signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&signalled))?;
    }
    let screen = Screen {
        server: watcher.server().to_owned(),
        sort,
        overview: None,
        trends: Trends::default(),
        trouble: None,
    };
    let mut view = LiveView { watcher, screen, count, interval };
    let outcome = ratatui::try_init().map_err(Error::from).and_then(|it| view.show(it, &signalled));
    let restored = ratatui::try_restore();
    outcome.and(restored.map_err(Error::from))
}

struct LiveView {
    watcher: Watcher,
    screen: Screen,
    count: Option<u16>,
    interval: Duration,
}

impl LiveView {
    fn show(&mut self, mut terminal: DefaultTerminal, signalled: &AtomicBool) -> Result<(), Error> {
        let mut next_look = Instant::now() + GLANCE;
        while !signalled.load(Ordering::Relaxed) {
            if Instant::now() >= next_look {
                self.look(terminal.size()?.height);
                next_look = Instant::now() + self.interval;
            }
            terminal.draw(|frame| self.screen.draw(frame))?;
            if !event::poll(next_look.saturating_duration_since(Instant::now()).min(GLANCE))? {
                continue;
            }
            let Some(key) = event::read()?.as_key_press_event() else { continue };
            if quits(key) {
                break;
            }
            let chosen = SORT_KEYS.iter().find(|(letter, ..)| key.code.is_char(*letter));
            if let Some(&(_, sort, _)) = chosen.filter(|(_, sort, _)| *sort != self.screen.sort) {
                (self.screen.sort, self.screen.trends) = (sort, Trends::default());
                next_look = next_look.min(Instant::now() + GLANCE);
            }
        }
        Ok(())
    }

    fn look(&mut self, rows: u16) {
        let Screen { sort, overview, trends, trouble, .. } = &mut self.screen;
        match self.watcher.look(*sort, self.count.unwrap_or(rows.max(1))) {
            Ok(new) => {
                trends.add_look(new.keys.iter().map(|k| ((k.db, k.key.clone()), sort.measure(k))));
                (*overview, *trouble) = (Some(new), None);
            }
            Err(error) => *trouble = Some(error.to_string()),
        }
    }
}

fn quits(key: KeyEvent) -> bool {
    let interrupt = key.code.is_char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
    interrupt || matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
}
