//! Reads many snapshots in turn. Large files are parsed ahead on other threads.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use super::read::{SnapshotFile, read_if_present, unreadable};
use crate::engine::{RecursionGuard, guarded};
use crate::export::json::Parsed;
use crate::model::Snapshot;
use crate::symbols::SymbolStore;

/// Smaller files than this are not worth a thread.
const LARGE_FILE: u64 = 2 << 20;
/// The caller's share of the work cannot be split, so more parsers than this would only wait.
const MAX_PARSERS: usize = 2;

type Read<T> = io::Result<Option<T>>;

fn parse(guard: &RecursionGuard, file: &SnapshotFile) -> Read<Parsed> {
    read_if_present(guard, &file.path, None, &mut Parsed::from_json)
}

/// The body of a parser's thread. It ends early if the reader is gone.
fn parse_ahead<'a>(mut files: impl Iterator<Item = &'a SnapshotFile>, sender: &SyncSender<Read<Parsed>>) {
    guarded(|guard| files.all(|file| sender.send(parse(guard, file)).is_ok()));
}

/// Calls `take` with each file, and with what [`SnapshotFile::load`] would give.
pub(super) fn load_in_turn(
    guard: &RecursionGuard,
    files: &[SnapshotFile],
    symbols: &mut SymbolStore,
    take: &mut dyn FnMut(&SnapshotFile, Read<Snapshot>),
) {
    let is_large = files.iter().any(|file| file.path.metadata().is_ok_and(|it| it.len() >= LARGE_FILE));
    let count =
        if is_large { thread::available_parallelism().map_or(0, |cores| cores.get() - 1).min(MAX_PARSERS) } else { 0 };
    thread::scope(|scope| {
        let start = |first: usize| {
            let (sender, receiver) = sync_channel(0);
            let work = move || parse_ahead(files.iter().skip(first).step_by(count), &sender);
            // If the thread cannot start, its channel is closed, and its files are parsed below.
            drop(thread::Builder::new().spawn_scoped(scope, work));
            receiver
        };
        let parsers: Vec<Receiver<Read<Parsed>>> = (0..count).map(start).collect();
        for (index, file) in files.iter().enumerate() {
            let ahead = index.checked_rem(count).and_then(|parser| parsers[parser].recv().ok());
            let finish = |parsed: Parsed| parsed.into_snapshot(guard, symbols).map_err(unreadable(&file.path));
            take(file, ahead.unwrap_or_else(|| parse(guard, file)).and_then(|parsed| parsed.map(finish).transpose()));
        }
    });
}
