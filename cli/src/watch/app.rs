//! The live view's state, and the threads and keys that change it.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use heaptally::control::{Caution, Process};
use heaptally::export::recording::Recording;
use heaptally::text::Escaped;
use ratatui::widgets::TableState;

use super::analysis::{Analyser, Analysis, Order, Row};
use super::screen;
use crate::input::Sources;
use crate::process::ask_owners;
use crate::symbols::Store;

const REFRESH: Duration = Duration::from_millis(250);
/// How many rows of the lower panel a page key moves by.
const PAGE: u16 = 5;

pub struct App {
    pub recording: Recording,
    pub analysis: Analysis,
    pub order: Order,
    pub table: TableState,
    /// The last answer about owners, while it is shown in place of the stack.
    pub owners: Option<String>,
    pub scroll: u16,
    /// What became of the last request.
    pub status: String,
    is_asking: bool,
}

/// The status, and the owners if those were asked for.
type Answer = (String, Option<String>);

enum Message {
    Terminal(Event),
    Totals(Recording),
    Analysis(Analysis),
    Answer(Result<Answer>),
    Failure(anyhow::Error),
}

/// Starts the threads that read the recording and ask the process. They end with the command.
struct Workers {
    messages: Sender<Message>,
    sources: Sources,
    pid: u32,
    caution: Caution,
}

impl Workers {
    /// `work` sends the messages that it likes. Its error ends the view.
    fn start(&self, work: impl FnOnce(&Sender<Message>, &mut Store) -> Result<()> + Send + 'static) {
        let (messages, sources, pid) = (self.messages.clone(), self.sources.clone(), self.pid);
        thread::spawn(move || {
            let result = panic::catch_unwind(AssertUnwindSafe(|| {
                let symbols = &mut sources.symbols()?;
                symbols.symbolizer.add_process(pid);
                work(&messages, symbols)
            }));
            if let Err(error) = result.unwrap_or_else(|_| Err(anyhow!("a thread of the view panicked"))) {
                let _ = messages.send(Message::Failure(error));
            }
        });
    }

    /// Calls `look` with the recording again and again. A recorder makes a deleted folder anew, so errors are waited out.
    fn follow(
        &self,
        recording: &Recording,
        mut look: impl FnMut(Recording, &mut Store) -> Option<Message> + Send + 'static,
    ) {
        let path = recording.path.clone();
        self.start(move |messages, symbols| {
            while Recording::open(&path)
                .ok()
                .and_then(|it| look(it, symbols))
                .is_none_or(|it| messages.send(it).is_ok())
            {
                thread::sleep(REFRESH);
            }
            Ok(())
        });
    }
}

/// Restores the terminal when it is dropped. `ratatui` does so on a panic.
struct Restorer;

impl Drop for Restorer {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
        let _ = crossterm::execute!(std::io::stdout(), crossterm::cursor::Show);
    }
}

pub fn run(recording: Recording, sources: &Sources, caution: Caution, is_stopped: &AtomicBool) -> Result<()> {
    let (messages, inbox) = mpsc::channel();
    let (workers, mut analyser) =
        (Workers { messages, sources: sources.clone(), pid: recording.header.pid, caution }, Analyser::default());
    let _restorer = Restorer;
    // Dropping it would print to a terminal that may be gone, which panics.
    let mut terminal = std::mem::ManuallyDrop::new(ratatui::try_init().context("cannot set up the terminal")?);
    // Reading has a thread of its own, since it does not return once the terminal is gone.
    workers.start(|messages, _| {
        while messages.send(Message::Terminal(event::read()?)).is_ok() {}
        Ok(())
    });
    workers.follow(&recording, |recording, _| Some(Message::Totals(recording)));
    workers.follow(&recording, move |recording, symbols| {
        Some(analyser.if_changed(&recording, symbols)?.map_or_else(Message::Failure, Message::Analysis))
    });

    let (analysis, owners, scroll, status, is_asking) = Default::default();
    let table = TableState::new().with_selected(0);
    let mut app = App { recording, analysis, order: Order::Live, table, owners, scroll, status, is_asking };
    while !is_stopped.load(Relaxed) {
        terminal.draw(|frame| screen::draw(frame, &mut app))?;
        for message in inbox.recv_timeout(REFRESH).into_iter().chain(inbox.try_iter()) {
            match message {
                Message::Terminal(Event::Key(key)) if is_quit(key) => return Ok(()),
                Message::Terminal(Event::Key(key)) => app.press(key.code, &workers),
                Message::Terminal(_) => {}
                Message::Totals(recording) => app.recording = recording,
                Message::Analysis(analysis) => app.replace(analysis),
                Message::Answer(answer) => app.take_answer(answer),
                Message::Failure(error) => return Err(error),
            }
        }
    }
    Ok(())
}

fn is_quit(key: KeyEvent) -> bool {
    key.code == KeyCode::Char('q') || key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL)
}

impl App {
    pub fn selected(&self) -> Option<&Row> {
        self.analysis.rows.get(self.table.selected()?)
    }

    /// The selection stays on its line, unless it is on the top row.
    fn replace(&mut self, mut analysis: Analysis) {
        analysis.sort(self.order);
        let line = self.selected().filter(|_| self.table.selected() != Some(0)).map(|row| row.line.key());
        self.table.select(analysis.rows.iter().position(|row| Some(row.line.key()) == line).or(Some(0)));
        self.analysis = analysis;
    }

    fn select(&mut self, index: usize) {
        self.table.select(Some(index.min(self.analysis.rows.len().saturating_sub(1))));
        (self.owners, self.scroll) = (None, 0);
    }

    fn sort(&mut self, order: Order) {
        self.order = order;
        self.analysis.sort(order);
        self.select(0);
    }

    fn press(&mut self, key: KeyCode, workers: &Workers) {
        let index = self.table.selected().unwrap_or(0);
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.select(index.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.select(index + 1),
            KeyCode::Home => self.select(0),
            KeyCode::End => self.select(usize::MAX),
            KeyCode::Esc => self.select(index),
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(PAGE),
            KeyCode::PageDown => self.scroll = self.scroll.saturating_add(PAGE),
            KeyCode::Char('l') => self.sort(Order::Live),
            KeyCode::Char('g') => self.sort(Order::Growth),
            KeyCode::Char('a') => self.sort(Order::Allocations),
            KeyCode::Char('t') => self.sort(Order::Temporaries),
            KeyCode::Char('s') => self.ask(workers, "Taking a snapshot", |mut process, _| {
                Ok((format!("Wrote {}", process.dump()?.unwrap_or_default().display()), None))
            }),
            KeyCode::Char('o') => self.ask(workers, "Asking for owners", |process, symbols| {
                Ok((String::new(), Some(ask_owners(process, symbols)?.to_string())))
            }),
            _ => {}
        }
    }

    fn ask(&mut self, workers: &Workers, doing: &str, request: fn(Process, &mut Store) -> Result<Answer>) {
        if !super::goes_on(&self.recording) {
            self.status = "The program has ended, and cannot be asked".into();
        } else if !std::mem::replace(&mut self.is_asking, true) {
            self.status = format!("{doing}…");
            let (recording, caution) = (self.recording.clone(), workers.caution);
            workers.start(move |messages, symbols| {
                let answer =
                    Process::by_recording(&recording, caution).map_err(Into::into).and_then(|it| request(it, symbols));
                let _ = messages.send(Message::Answer(answer));
                Ok(())
            });
        }
    }

    fn take_answer(&mut self, answer: Result<Answer>) {
        let (status, owners) = answer.unwrap_or_else(|error| (format!("Cannot ask the program: {error:#}"), None));
        (self.status, self.is_asking) = (Escaped(&status).to_string(), false);
        if owners.is_some() {
            (self.owners, self.scroll) = (owners, 0);
        }
    }
}
