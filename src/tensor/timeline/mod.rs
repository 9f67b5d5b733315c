//! When each operation ran, what it waited for, and what it allocated.

mod path;
mod recording;
mod summary;
mod trace;

pub use path::CriticalPath;
pub use recording::{Node, Timeline};
pub use summary::Summary;
pub use trace::{TimelineError, Trace};
