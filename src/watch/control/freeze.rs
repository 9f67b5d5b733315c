//! Answers the request for a frozen copy of the process.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::wire::{self, DONE, Refusal};
use crate::engine::{Entry, LiveBlock, REGISTRY, RecursionGuard, Source, TABLE};
use crate::export::json;
use crate::model::Snapshot;
use crate::owners::Places;
use crate::sys::cgroup;
use crate::sys::child::{self, Ending, Lister, Listing, Run};
use crate::sys::socket::Descriptor;
use crate::{allocator, capture};

/// How many children try to list the allocator's blocks. One fails if another thread held the allocator's lock,
/// or one of its pages.
const MAX_TRIES: usize = 4;

pub(super) fn snapshot_json(guard: &RecursionGuard) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let snapshot = Snapshot { resident: capture::resident_parts(guard, true), ..capture::folded_snapshot(guard) };
    json::compact_document(guard, snapshot, None).write(&mut bytes as &mut dyn io::Write)?;
    Ok(bytes)
}

/// The allocator has at least this many blocks. A free is counted before it happens, and each thread may have counted one
/// block that it has yet to get.
fn counted_blocks() -> u64 {
    let counts = REGISTRY.read().counts;
    counts.all.minus(counts.c).live_blocks().saturating_sub(REGISTRY.running_threads() as u64)
}

/// Sends all but the last reply of `Request::Freeze`, and returns that.
pub(super) fn freeze(guard: &RecursionGuard, stream: &Descriptor<UnixStream>, is_forced: bool) -> io::Result<Vec<u8>> {
    if let Some((room, needed)) = cgroup::room().zip(cgroup::used_by_process()).filter(|it| it.0 < it.1 && !is_forced) {
        return Err(Refusal::NoRoom(room, needed).into());
    }
    let send = |body: &[u8]| wire::send(stream.get()?, DONE, body);
    send(&snapshot_json(guard)?)?;
    send(Places::now(guard)?.to_lines().as_bytes())?;

    let blocks = capture::stats().blocks_in_use as usize;
    let limit = Duration::from_secs(120 + blocks as u64 / 100_000);
    let lister = allocator::global_tally(guard).and_then(|(setup, _)| (setup.block_lister)());
    let mut pauses = Duration::ZERO;
    for (tries, list) in (1..).zip(lister.into_iter().cycle().take(MAX_TRIES).map(Some).chain([None])) {
        let mut tracked: Vec<Run> = Vec::new();
        let is_unlisted = |entry: &Entry<LiveBlock>| list.is_none() || entry.value.stack.source() == Source::C;
        TABLE.for_each_live_where(is_unlisted, |entry| tracked.push([entry.address, entry.value.size, 1]));
        // C code may have blocks in the same allocator.
        let max_runs = blocks.saturating_mul(2).saturating_add(1 << 22);
        // The counters may include another allocator's blocks, so the last try is not held to them.
        let least_blocks = if tries < MAX_TRIES { counted_blocks } else { || 0 };
        let listing = Listing { given: &tracked, allocator: list.map(|list| Lister { list, max_runs, least_blocks }) };
        let (ending, pause) = match child::serve_frozen(stream.get()?, listing, limit) {
            Ok(result) => result,
            Err(error) => {
                io::Write::write_all(&mut stream.get()?, &wire::NO_CHILD.to_ne_bytes())?;
                return Err(Refusal::NoChild(error).into());
            }
        };
        pauses += pause;
        match ending {
            Ending::Released => return Ok((pauses.as_nanos() as u64).to_ne_bytes().to_vec()),
            Ending::ListingFailed => {}
            Ending::Broken => break,
        }
    }
    // The client may be waiting for raw bytes, and must not take a reply for them.
    stream.get()?.shutdown(Shutdown::Both)?;
    Err(Refusal::Broken.into())
}
