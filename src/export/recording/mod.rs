//! Reads what a [`Recorder`](crate::Recorder) or `HEAPTALLY_OUT` wrote. The `heaptally` command is built on this
//! module.
//!
//! By default a recording has addresses and no symbols. Record with `HEAPTALLY_SYMBOLS=resolve`, as below, or
//! give the [`SymbolStore`](super::SymbolStore) a [`Symbolizer`](super::Symbolizer) that reads the binary. A
//! method that reads a file fails with an error that names the file, if it is unreadable or damaged.
//! [`Recording::open`] and [`Recording::trend`] read many things, so they skip what is damaged, and list it.
//!
//! ```
//! use heaptally::export::recording::Recording;
//! use heaptally::export::{SymbolStore, Symbols};
//! use heaptally::{Recorder, Site};
//!
//! heaptally::install!();
//!
//! # fn main() -> std::io::Result<()> {
//! # let folder = std::env::temp_dir().join(format!("heaptally-doc-{}", std::process::id()));
//! let recorder = Recorder::new(&folder).symbols(Symbols::Resolve).start()?;
//! let path = recorder.path().to_owned();
//! drop(std::hint::black_box(vec![0_u8; 8 << 20]));
//! recorder.finish();
//!
//! let (recording, symbols) = (Recording::open(path)?, &mut SymbolStore::new(()));
//! let peak = recording.peak(symbols)?.expect("a peak");
//! assert_eq!(Site::by_line(peak.sites())[0].live_bytes().value, 8388608.0);
//! for suspect in recording.trend(symbols).verdict.suspects {
//!     println!("{suspect}");
//! }
//! # std::fs::remove_dir_all(folder)
//! # }
//! ```

// A lean build only writes recordings.
#[cfg(feature = "record")]
mod answers;
pub(crate) mod files;
#[cfg(feature = "record")]
mod load;
#[cfg(feature = "record")]
mod read;
#[cfg(feature = "record")]
mod series;
#[cfg(feature = "record")]
mod shutdown;
#[cfg(feature = "record")]
mod trend;

pub use files::{Header, Point, Reason, SERIES, Scan};
#[cfg(feature = "record")]
pub use {
    crate::owners::{answer::Owners, compare::OwnersDiff},
    read::{Recording, SnapshotFile},
    trend::Trend,
};
