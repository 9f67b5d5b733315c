//! `run --owners`: judges the recordings while their processes run, and asks for owners when that is of use.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use heaptally::Frame;
use heaptally::control::{Caution, Process};
use heaptally::export::recording::Recording;

use crate::output::note;
use crate::process::ask_owners;
use crate::recording::{self, is_alive};
use crate::symbols::{self, Store};

const LEAST_REST: Duration = Duration::from_millis(100);

/// What is known about one process.
#[derive(Default)]
struct Watched {
    newest_snapshot: Option<PathBuf>,
    /// The suspects that it has been asked about.
    lines: HashSet<Option<Frame>>,
    /// Its live bytes when it was last asked.
    asked_at: Option<u64>,
    has_refused: bool,
}

pub struct Watcher(Sender<()>, JoinHandle<()>);

impl Watcher {
    /// Watches the recordings that appear in `folder`, beside those that were there `before`.
    pub fn start(folder: PathBuf, before: Vec<PathBuf>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let watch = move || {
            let (Ok(mut symbols), mut all) = (symbols::store(&[]), HashMap::<PathBuf, Watched>::new()) else { return };
            let mut rest = LEAST_REST;
            while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                for path in recording::all_in(&folder).into_iter().flatten().filter(|path| !before.contains(path)) {
                    let (recording, watched) = (Recording::open(&path), all.entry(path).or_default());
                    let Some(recording) = recording.ok().filter(|it| is_alive(it) && !watched.has_refused) else {
                        continue;
                    };
                    if let Err(error) = watched.look(&recording, &mut symbols) {
                        watched.has_refused = true;
                        // A process that is exiting is no news.
                        std::thread::sleep(LEAST_REST);
                        if Recording::open(&recording.path).is_ok_and(|it| is_alive(&it)) {
                            note(format_args!("cannot ask process {} for owners: {error:#}", recording.header.pid));
                        }
                    }
                }
                rest = LEAST_REST.max(started.elapsed());
            }
        };
        Self(stop, std::thread::spawn(watch))
    }

    pub fn stop(self) {
        drop(self.0);
        let _ = self.1.join();
    }
}

impl Watched {
    fn look(&mut self, recording: &Recording, symbols: &mut Store) -> Result<()> {
        let (newest, live) =
            (recording.snapshots.last().map(|it| it.path.clone()), recording.points.last().map_or(0, |it| it.live));
        let mut is_due = self.asked_at.is_some_and(|asked_at| live / 2 >= asked_at);
        if std::mem::replace(&mut self.newest_snapshot, newest) != self.newest_snapshot {
            for suspect in recording.trend(symbols).verdict.suspects.iter().filter(|it| !it.is_external()) {
                is_due |= self.lines.insert(suspect.site().headline().cloned());
            }
        }
        if is_due {
            self.asked_at =
                Some(ask_owners(Process::by_recording(recording, Caution::Refuse)?, symbols)?.bytes().max(live));
        }
        Ok(())
    }
}
