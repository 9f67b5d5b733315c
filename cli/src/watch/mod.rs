//! `heaptally watch`: follows a running program. It only reads the recording, and uses the control socket.

mod analysis;
mod app;
mod plain;
mod screen;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::Args;
use heaptally::control::{Caution, Process};
use heaptally::export::recording::Recording;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::input::Sources;
use crate::output::{self, note};
use crate::process::Target;
use crate::{progress, recording};

#[derive(Args)]
#[command(
    after_help = "A process that is not recording gets a recorder while it is watched. That recording stays in its /tmp."
)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    sources: Sources,
}

/// A recorder that was started for this command, and that is stopped when this is dropped.
struct Attached(Recording, Caution);

impl Drop for Attached {
    fn drop(&mut self) {
        let Self(recording, caution) = self;
        if Recording::open(&recording.path).ok().is_none_or(|now| recording::is_alive(&now))
            && let Err(error) = Process::by_recording(recording, *caution).and_then(Process::detach)
        {
            note(format_args!("cannot stop the recording, which `heaptally detach` does: {error}"));
        }
        note(format_args!("what was watched is recorded in {}", recording.path.display()));
    }
}

pub fn run(Arguments { target, sources }: &Arguments) -> Result<()> {
    let (symbols, mut _attached) = (&mut sources.symbols()?, None);
    let (recording, is_stopped) = match target.folder() {
        Some(folder) => (sources.choose(folder, symbols)?, stop_on_signals()?),
        None => {
            let (mut process, is_stopped) = (target.connect(sources, symbols)?, stop_on_signals()?);
            let is_ours = process.folder().is_none();
            let recording =
                Recording::open(process.record(None)?).inspect_err(|_| drop(is_ours.then(|| process.detach())))?;
            _attached = is_ours.then(|| Attached(recording.clone(), target.caution()));
            (recording, is_stopped)
        }
    };
    progress::finish();
    if io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb") {
        output::holding_notes(|| app::run(recording, sources, target.caution(), &is_stopped))
    } else {
        plain::run(recording, symbols, &is_stopped)
    }
}

/// Returns a flag that a signal sets, so that the command can clean up. A second Ctrl-C ends it at once.
fn stop_on_signals() -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        // `timeout` and a terminal that closes send theirs twice.
        if matches!(signal, SIGINT | SIGQUIT) {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag))?;
        }
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

/// Whether more is likely to be recorded. Without a lock to go by, the last point must be recent.
fn goes_on(recording: &Recording) -> bool {
    let last_point = Duration::from_millis(recording.header.started_unix_ms).saturating_add(recording.duration());
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    !recording.has_exited()
        && recording.is_running().unwrap_or(now.saturating_sub(last_point) < Duration::from_secs(10))
}

/// Such as `12s: 4.0 MiB live, 9.1 MiB resident, 300 allocations/s`.
fn totals(recording: &Recording) -> String {
    use heaptally::text::{Bytes, Elapsed};
    let Some(last) = recording.points.last() else { return "nothing is recorded yet".into() };
    let earlier =
        recording.points.iter().rfind(|it| it.ms.saturating_add(1000) <= last.ms).unwrap_or(&recording.points[0]);
    let rate =
        last.allocs.saturating_sub(earlier.allocs).saturating_mul(1000) / last.ms.saturating_sub(earlier.ms).max(1);
    let resident = last.resident.map(|bytes| format!(", {} resident", Bytes(bytes))).unwrap_or_default();
    format!("{}: {} live{resident}, {rate} allocations/s", Elapsed(recording.duration()), Bytes(last.live))
}
