//! Statistics of a model's tensors, every so many steps.

mod probes;
mod statistic;
mod values;

pub use probes::{Monitor, Probe, Reading, Watch};
pub use statistic::{Statistic, Value};
pub use values::{Element, Parameters, Values};
