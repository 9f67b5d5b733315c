//! What a log holds. The names follow ND4J's schema.

use std::time::SystemTime;

use super::{Array, Numbers};

/// Defines one of the schema's enums. A value that it does not name is kept.
macro_rules! codes {
    ($($(#[$doc:meta])* $type:ident { $($name:ident = $code:literal),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $type(pub i8);

        #[allow(missing_docs, reason = "the schema's own names")]
        impl $type {
            $(pub const $name: Self = Self($code);)*

            /// The schema's name for it.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    )*};
}

codes! {
    /// What an event is about.
    Subtype {
        NONE = 0, EVALUATION = 1, LOSS = 2, LEARNING_RATE = 3, TUNING_METRIC = 4, PERFORMANCE = 5, PROFILING = 6,
        FEATURE_LABEL = 7, PREDICTION = 8, USER_CUSTOM = 9
    }
    /// A variable's part in the graph.
    VarType { VARIABLE = 0, CONSTANT = 1, ARRAY = 2, PLACEHOLDER = 3, SEQUENCE = 4 }
    /// An element type.
    DType {
        INHERIT = 0, BOOL = 1, FLOAT8 = 2, HALF = 3, HALF2 = 4, FLOAT = 5, DOUBLE = 6, INT8 = 7, INT16 = 8, INT32 = 9,
        INT64 = 10, UINT8 = 11, UINT16 = 12, UINT32 = 13, UINT64 = 14, QINT8 = 15, QINT16 = 16, BFLOAT16 = 17,
        UTF8 = 50, UTF16 = 51, UTF32 = 52
    }
}

/// The kinds of static frame.
pub(super) mod info {
    pub(in super::super) const GRAPH: i8 = 0;
    pub(in super::super) const SYSTEM: i8 = 1;
    pub(in super::super) const START_EVENTS: i8 = 2;
}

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

impl From<&crate::Histogram> for Histogram {
    /// With a custom bin for each bucket in use.
    fn from(histogram: &crate::Histogram) -> Self {
        let bin = |(range, count): (std::ops::RangeInclusive<u64>, f64)| {
            ((*range.start() as f64, *range.end() as f64 + 1.0), count)
        };
        let ((lower, upper), counts) = histogram.buckets().map(bin).unzip();
        Self { bins: Bins::Custom { lower, upper }, counts: Numbers::F64(counts) }
    }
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

impl From<&crate::Snapshot> for HardwareState {
    /// The heap's bytes in use, and the external buffers of each device but `cpu`, in order of name.
    fn from(snapshot: &crate::Snapshot) -> Self {
        let gpus = snapshot.devices().iter().filter(|total| total.external && total.device != "cpu");
        Self { gpu_memory: gpus.map(|total| total.bytes as i64).collect(), host_memory: snapshot.bytes_in_use() as i64 }
    }
}

#[cfg(feature = "timeline")]
impl From<&crate::tensor::Timeline> for Graph {
    /// Each node is an operation `NAME_INDEX` with one output, `NAME_INDEX:0`.
    /// A dependency that is not on the timeline is an input of the graph.
    fn from(timeline: &crate::tensor::Timeline) -> Self {
        use std::collections::BTreeMap;

        let summary = timeline.summary();
        let nodes: BTreeMap<usize, _> =
            summary.traces().iter().chain(summary.open()).map(|trace| (trace.index, trace)).collect();
        let op_name = |index: usize| nodes.get(&index).map(|trace| format!("{}_{index}", trace.operation));
        let variable = |index: usize| match op_name(index) {
            Some(op) => Variable {
                name: format!("{op}:0"),
                var_type: VarType::ARRAY,
                output_of_op: Some(op),
                ..Variable::default()
            },
            None => Variable { name: format!("input_{index}"), var_type: VarType::PLACEHOLDER, ..Variable::default() },
        };
        let mut variables: BTreeMap<usize, Variable> = nodes.keys().map(|&index| (index, variable(index))).collect();
        let mut ops = Vec::new();
        for (&index, trace) in &nodes {
            let (name, mut inputs) = (op_name(index).unwrap_or_default(), Vec::new());
            for &dependency in &trace.dependencies {
                let input = variables.entry(dependency).or_insert_with(|| variable(dependency));
                input.inputs_for_op.push(name.clone());
                inputs.push(input.name.clone());
            }
            let (op_name, outputs) = (trace.operation.clone(), vec![variables[&index].name.clone()]);
            let ui_label_extra = Some(format!("{:?}", trace.duration()));
            ops.push(Op { name, op_name, inputs, outputs, control_deps: Vec::new(), ui_label_extra });
        }
        let names = |wanted: fn(&Variable) -> bool| {
            variables.values().filter(|variable| wanted(variable)).map(|variable| variable.name.clone()).collect()
        };
        let (inputs, outputs) = (names(|it| it.output_of_op.is_none()), names(|it| it.inputs_for_op.is_empty()));
        Self { inputs, outputs, variables: variables.into_values().collect(), ops }
    }
}
