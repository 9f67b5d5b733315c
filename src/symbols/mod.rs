//! Turns return addresses into frames, and decides whose code each frame is.
//!
//! A [`Stack`] stays a list of addresses until its frames are first asked for. It is then resolved through a
//! [`SymbolStore`].

#![forbid(unsafe_code)]
#![cfg_attr(not(all(feature = "json", feature = "pprof")), allow(dead_code))]

mod binary;
mod calls;
mod debug_files;
mod exporter;
mod frame;
mod location;
mod modules;
mod names;
mod origin;
mod process;
mod stack;
mod store;
mod symbol;
#[cfg(all(target_os = "linux", not(miri)))]
mod user_code;

#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) use user_code::UserCode;
pub use {calls::Symbolizer, debug_files::DebugFiles, exporter::*, frame::*, location::*, store::*, symbol::*};
pub(crate) use {
    location::__heaptally_run_checked_code as run_checked_code, origin::*, process::CACHE_BYTES,
    process::release_debug_info, stack::*,
};
