//! Names for tensor buffers, memory outside the heap, and ways to watch a model.
//!
//! A label makes its block tracked, whatever its size, and shows its name,
//! shape, element type and device in snapshots and logs. Labelling copies
//! nothing and keeps nothing alive. The label ends when the block is freed, on
//! any thread, and follows it through a `realloc`.
//!
//! ```
//! use heaptally::tensor::{self, Label};
//!
//! heaptally::install!();
//!
//! # fn main() {
//! let weights = vec![0.0_f32; 6];
//! tensor::label(&weights, Label::new("encoder.weight").shape([2, 3]));
//! assert_eq!(tensor::live()[0].tensor().unwrap().to_string(), "encoder.weight f32[2, 3]");
//!
//! drop(weights);
//! assert!(tensor::live().is_empty());
//! # }
//! ```

#![deny(unsafe_code)]

#[cfg(feature = "candle")]
mod candle;
mod external;
mod label;
#[cfg(feature = "monitor")]
mod monitor;
#[cfg(feature = "ndarray")]
mod ndarray;
mod storage;
#[cfg(feature = "timeline")]
mod timeline;

#[cfg(feature = "candle")]
pub use candle::{Timed, Watched};
pub use external::{External, Handle, devices, handles};
pub use label::{Label, Outcome, label, live};
#[cfg(feature = "monitor")]
pub use monitor::{Element, Monitor, Parameters, Probe, Reading, Statistic, Value, Values, Watch};
pub use storage::{Storage, Tensor};
#[cfg(feature = "timeline")]
pub use timeline::{CriticalPath, Node, Summary, Timeline, TimelineError, Trace};
