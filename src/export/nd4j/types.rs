//! What a log holds. The names follow ND4J's schema.

use std::time::SystemTime;

use super::{Array, DType, Numbers, Subtype, VarType};

/// A frame before the marker.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Info {
    /// The model's structure.
    Graph(Graph),
    /// The machine.
    System {
        /// How many cores it has.
        physical_cores: i32,
    },
    /// A kind that the schema does not define, and its content.
    Other(i8, Vec<u8>),
}

/// A model's operations and the variables between them. `Graph::from(&timeline)` makes one.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the schema's own names")]
pub struct Graph {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub variables: Vec<Variable>,
    pub ops: Vec<Op>,
}

/// A value in a [`Graph`].
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the schema's own names")]
pub struct Variable {
    pub id: Option<(i32, i32)>,
    pub name: String,
    pub var_type: VarType,
    pub datatype: DType,
    /// −1 is a size that is not fixed.
    pub shape: Option<Vec<i64>>,
    pub control_deps: Vec<String>,
    pub output_of_op: Option<String>,
    pub inputs_for_op: Vec<String>,
    pub control_deps_for_op: Vec<String>,
    pub control_deps_for_var: Vec<String>,
    pub gradient_variable: Option<String>,
    pub ui_label_extra: Option<String>,
    /// `None` too for one that does not hold numbers.
    pub constant_value: Option<Array>,
}

/// An operation in a [`Graph`].
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the schema's own names")]
pub struct Op {
    pub name: String,
    pub op_name: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub control_deps: Vec<String>,
    pub ui_label_extra: Option<String>,
}

/// When an event happened, and what it is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the schema's own names")]
pub struct Stamp {
    pub subtype: Subtype,
    /// In milliseconds since 1970.
    pub timestamp: i64,
    pub iteration: i32,
    pub epoch: i32,
    /// −1 for none.
    pub variable_id: i16,
    /// A loop's frame, and its iteration.
    pub frame: Option<(String, u16)>,
    pub plugin: u16,
}

impl Stamp {
    /// This moment, with no subtype.
    pub fn now(iteration: i32, epoch: i32) -> Self {
        let timestamp = crate::export::since_epoch(SystemTime::now()).as_millis() as i64;
        Self { subtype: Subtype::NONE, timestamp, iteration, epoch, variable_id: -1, frame: None, plugin: 0 }
    }

    /// Sets the subtype.
    #[must_use]
    pub fn about(self, subtype: Subtype) -> Self {
        Self { subtype, ..self }
    }
}

/// A frame after the marker.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// Where it starts in the file.
    pub offset: u64,
    /// The index of its name, from an earlier [`Content::Name`]. That event itself has −1.
    pub name_index: i32,
    /// When it happened.
    pub stamp: Stamp,
    /// What it says.
    pub content: Content,
}

/// What an event says.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the schema's own names")]
pub enum Content {
    /// Gives a name its index. [`LogWriter::register_name`](super::LogWriter::register_name) writes it.
    Name {
        index: i32,
        name: String,
    },
    /// An array of one element.
    Scalar(Array),
    Array(Array),
    ArrayList(Vec<Array>),
    Histogram(Histogram),
    /// Pixels. The schema has no table for this or for timings, so both are arrays.
    Image(Array),
    SummaryStatistics(SummaryStatistics),
    OpTiming(Array),
    HardwareState(HardwareState),
    /// An event type and its content: of a type that the schema does not define, or with arrays that are not numbers.
    Other(i8, Vec<u8>),
}

impl Content {
    pub(super) fn event_type(&self) -> i8 {
        match self {
            Self::Name { .. } => 0,
            Self::Scalar(_) => 1,
            Self::Array(_) => 2,
            Self::ArrayList(_) => 3,
            Self::Histogram(_) => 4,
            Self::Image(_) => 5,
            Self::SummaryStatistics(_) => 6,
            Self::OpTiming(_) => 7,
            Self::HardwareState(_) => 8,
            Self::Other(event_type, _) => *event_type,
        }
    }
}

/// Counts in bins.
#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    /// What the bins are.
    pub bins: Bins,
    /// One for each bin.
    pub counts: Numbers,
}

/// The three kinds of histogram.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields' names say all")]
pub enum Bins {
    /// Classes, with a label each or none at all.
    Discrete { labels: Vec<String> },
    /// Bins of one width. `max` is above `min`.
    EqualSpacing { min: f64, max: f64 },
    /// The two edges of each bin.
    Custom { lower: Vec<f64>, upper: Vec<f64> },
}

/// Statistics of a tensor.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the schema's own names")]
pub struct SummaryStatistics {
    /// Which fields are meant. ND4J assigns no bits, so this is passed on as it is.
    pub bitmask: u32,
    pub min: Option<Array>,
    pub max: Option<Array>,
    pub mean: f64,
    pub stdev: f64,
    pub count_zero: i64,
    pub count_positive: i64,
    pub count_negative: i64,
    pub count_nan: i64,
    pub count_inf: i64,
}

/// Memory in use, in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HardwareState {
    /// On each GPU.
    pub gpu_memory: Vec<i64>,
    /// On the host.
    pub host_memory: i64,
}
