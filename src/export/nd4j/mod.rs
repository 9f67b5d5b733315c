//! ND4J's UI log, as its `LogFileWriter` writes it.
//!
//! A log is static frames (the graph, the system), then a marker, then events.
//!
//! ```
//! use std::fs::File;
//!
//! use heaptally::export::nd4j::{self, Content, LogWriter, Stamp};
//!
//! # fn main() -> std::io::Result<()> {
//! # let path = std::env::temp_dir().join(format!("heaptally-doc-{}.bin", std::process::id()));
//! let mut log = LogWriter::create(&path)?;
//! log.write_system_info(8)?;
//! log.start_events()?;
//! log.register_name("live bytes")?;
//! log.write_scalar("live bytes", &Stamp::now(0, 0), 4096.0)?;
//!
//! let read = nd4j::read_events(File::open(&path)?, 0)?;
//! assert_eq!(read.events.len(), 2);
//!
//! // To follow a live file, go on from where the last call ended.
//! log.write_scalar("live bytes", &Stamp::now(1, 0), 8192.0)?;
//! let more = nd4j::read_events(File::open(&path)?, read.end.offset)?;
//! assert_eq!(more.events[0].content, Content::Scalar(8192.0.into()));
//! # std::fs::remove_file(path)
//! # }
//! ```

mod array;
mod codes;
mod convert;
mod decode;
mod encode;
mod error;
mod frames;
mod table;
mod types;
mod writer;

pub use array::{Array, Numbers};
pub use codes::{DType, Subtype, VarType};
pub use frames::{End, Events, StaticBlock, read_events, read_static};
pub use types::{Bins, Content, Event, Graph, HardwareState, Histogram, Info, Op, Stamp, SummaryStatistics, Variable};
pub use writer::LogWriter;
