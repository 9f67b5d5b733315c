//! Turns heaptally's own values into a log's contents.

use super::{Bins, HardwareState, Histogram, Numbers};

impl From<&crate::model::Histogram> for Histogram {
    /// Converts a histogram, with one custom bin for each bucket in use.
    fn from(histogram: &crate::model::Histogram) -> Self {
        let bin = |(range, count): (std::ops::RangeInclusive<u64>, f64)| {
            ((*range.start() as f64, *range.end() as f64 + 1.0), count)
        };
        let ((lower, upper), counts) = histogram.buckets().map(bin).unzip();
        Self { bins: Bins::Custom { lower, upper }, counts: Numbers::F64(counts) }
    }
}

impl From<&crate::model::Snapshot> for HardwareState {
    /// The heap's bytes in use, and the external buffers of each device but `cpu`, in order of name.
    fn from(snapshot: &crate::model::Snapshot) -> Self {
        let gpus = snapshot.devices().iter().filter(|total| total.external && total.device != "cpu");
        Self { gpu_memory: gpus.map(|total| total.bytes as i64).collect(), host_memory: snapshot.bytes_in_use() as i64 }
    }
}

#[cfg(feature = "timeline")]
impl From<&crate::tensor::Timeline> for super::Graph {
    /// Each node is an operation `NAME_INDEX` with one output, `NAME_INDEX:0`.
    /// A dependency that is not on the timeline is an input of the graph.
    fn from(timeline: &crate::tensor::Timeline) -> Self {
        use std::collections::BTreeMap;

        use super::{Op, VarType, Variable};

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
