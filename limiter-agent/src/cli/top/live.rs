//! The full-screen view's loop. Whatever can block has a thread, so a stuck agent traps nobody.

use std::{
    thread::{sleep, spawn},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc::{Receiver, Sender, channel},
};

use super::{
    draw::draw,
    history::{History, TopReport},
};

/// Far more than fit, because they come by total and are shown by rate.
const WATCHED_KEYS: usize = 1024;

enum Event {
    Answer(Result<TopReport>, Instant),
    Terminal(std::io::Result<event::Event>),
}

/// `ask` gives a report with that many keys. `limit` is the most that are shown.
pub fn run(
    interval: Duration,
    limit: Option<usize>,
    ask: impl Fn(usize) -> Result<TopReport> + Send + 'static,
) -> Result<()> {
    // A mistake in the command is an ordinary error, before the screen is taken over.
    let mut history = History::showing(limit);
    history.add(ask(WATCHED_KEYS)?, Instant::now());

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminal = ratatui::try_init().context("cannot use this terminal; try --once")?;
        let (sender, events) = channel(1);
        forward(sender.clone(), || Event::Terminal(event::read()));
        forward(sender, move || {
            sleep(interval);
            Event::Answer(ask(WATCHED_KEYS), Instant::now())
        });
        let outcome = tokio::select! {
            outcome = show(&mut terminal, history, events) => outcome,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        outcome.and(ratatui::try_restore().context("cannot restore the terminal; run `reset`"))
    })
}

fn forward(sender: Sender<Event>, next: impl Fn() -> Event + Send + 'static) {
    spawn(move || while sender.blocking_send(next()).is_ok() {});
}

async fn show(
    terminal: &mut DefaultTerminal,
    mut history: History,
    mut events: Receiver<Event>,
) -> Result<()> {
    loop {
        terminal.draw(|frame| draw(frame, &history)).context("cannot draw")?;
        match events.recv().await.context("the view's threads have ended")? {
            Event::Answer(Ok(report), at) => history.add(report, at),
            Event::Answer(Err(error), _) => history.record_trouble(format!("{error:#}")),
            Event::Terminal(event) => {
                if event.context("cannot read the keyboard")?.as_key_event().is_some_and(leaves) {
                    return Ok(());
                }
            }
        }
    }
}

fn leaves(key: KeyEvent) -> bool {
    matches!(
        (key.code, key.modifiers),
        (KeyCode::Char('q') | KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL)
    )
}
