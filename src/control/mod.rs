//! Asks another running process about its heap, on Linux. The `heaptally` command is built on this module.
//!
//! The process needs only the line `heaptally::install!();`. If it is recording, it is asked through its control
//! socket. If not, attaching to it takes the rights of a debugger. docs/owners.md has the details.
//!
//! ```no_run
//! use heaptally::control::{Caution, Process};
//! use heaptally::export::{DebugFiles, SymbolStore};
//!
//! let mut process = Process::by_pid(41230, Caution::Refuse)?;
//! println!("{}", process.owners(&mut SymbolStore::new(DebugFiles::default()))?);
//! # std::io::Result::Ok(())
//! ```

#![forbid(unsafe_code)]

mod attach;
mod connect;
mod error;
mod frozen;
mod proc_files;
mod process;

pub use connect::Caution;
pub use process::Process;
