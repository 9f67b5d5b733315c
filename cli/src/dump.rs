//! `heaptally dump`. Field names are those of ND4J's and TensorFlow's schemas.

use std::collections::HashMap;
use std::io::{self, Cursor};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use heaptally::export::nd4j::{self, Array, Bins, Content, Event, Graph, Histogram, Info, Numbers, Op, Variable};
use heaptally::export::tensorflow::MemAllocatorStats;
use serde_json::{Value, json};

use crate::output;

#[derive(Args)]
pub struct Arguments {
    /// The file to print
    file: PathBuf,
    /// What it is. None of these has a signature [default: the first that it reads as]
    #[arg(short, long, value_enum)]
    format: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// An ND4J UI log
    Nd4j,
    /// One bare MemAllocatorStats
    Tensorflow,
    /// Any number of those, each after its length
    TensorflowDelimited,
}

pub fn run(Arguments { file, format }: &Arguments) -> Result<()> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    if bytes.is_empty() && format.is_none() {
        bail!("{} is empty", file.display());
    }
    let Some(format) = format.or_else(|| guess(&bytes)) else {
        bail!("{} is neither an ND4J log nor MemAllocatorStats; with --format, the error says why", file.display());
    };
    let dump = match format {
        Format::Nd4j => log(&bytes),
        Format::Tensorflow => MemAllocatorStats::parse(&bytes).map(|message| json!({ "messages": [stats(&message)] })),
        Format::TensorflowDelimited => delimited(&bytes).map(|all| json!({ "messages": list(&all, stats) })),
    };
    output::print_json("heaptally-dump", dump.with_context(|| format!("cannot read {}", file.display()))?)
}

fn guess(bytes: &[u8]) -> Option<Format> {
    // A log starts with a small length in four bytes, and no protobuf field starts with a zero.
    if bytes.starts_with(&[0, 0]) {
        return Some(Format::Nd4j);
    }
    // Almost any bytes parse as unknown fields, so the reading with the fewest wins.
    let unknown = |messages: &[MemAllocatorStats]| {
        let bytes_unknown: usize = messages.iter().map(|message| message.unknown_fields().len()).sum();
        let has_figure = messages.iter().any(|it| [it.num_allocs, it.bytes_in_use, it.peak_bytes_in_use] != [0; 3]);
        (has_figure || bytes_unknown == 0).then_some(bytes_unknown)
    };
    let bare = MemAllocatorStats::parse(bytes).ok().and_then(|it| Some((unknown(&[it])?, Format::Tensorflow)));
    let many = delimited(bytes).ok().and_then(|all| Some((unknown(&all)?, Format::TensorflowDelimited)));
    bare.into_iter().chain(many).min_by_key(|(unknown, _)| *unknown).map(|(_, format)| format)
}

fn delimited(mut bytes: &[u8]) -> io::Result<Vec<MemAllocatorStats>> {
    std::iter::from_fn(|| MemAllocatorStats::read_delimited(&mut bytes).transpose()).collect()
}

fn list<T>(items: &[T], each: impl Fn(&T) -> Value) -> Value {
    items.iter().map(each).collect()
}

/// JSON has no NaN or infinity, so those are strings.
fn float(number: f64) -> Value {
    if number.is_finite() { number.into() } else { number.to_string().into() }
}

/// An enum's value by its name, or by its number if it has none.
fn code(name: Option<&str>, number: i8) -> Value {
    name.map_or(number.into(), Into::into)
}

fn stats(message: &MemAllocatorStats) -> Value {
    json!({
        "num_allocs": message.num_allocs,
        "bytes_in_use": message.bytes_in_use,
        "peak_bytes_in_use": message.peak_bytes_in_use,
        "largest_alloc_size": message.largest_alloc_size,
        "fragmentation_metric": float(message.fragmentation_metric.into()),
        "unknown_fields": hex::encode(message.unknown_fields()),
    })
}

fn log(bytes: &[u8]) -> io::Result<Value> {
    let (block, read) = (nd4j::read_static(Cursor::new(bytes))?, nd4j::read_events(Cursor::new(bytes), 0)?);
    let end = if block.has_marker { read.end } else { block.end };
    if end.torn_bytes > 0 {
        if end.offset == 0 {
            return Err(io::Error::other(format!("the log's first frame is longer than its {} bytes", end.torn_bytes)));
        }
        output::note(format_args!(
            "the log ends at offset {}, before {} bytes of a torn frame",
            end.offset, end.torn_bytes
        ));
    }
    let mut names = HashMap::new();
    let named = |it: &Event| {
        if let Content::Name { index, name } = &it.content {
            names.insert(*index, name.clone());
        }
        event(it, names.get(&it.name_index))
    };
    Ok(json!({
        "static": list(&block.infos, info),
        "events_offset": block.has_marker.then_some(block.end.offset),
        "events": read.events.iter().map(named).collect::<Value>(),
        "end_offset": end.offset,
        "torn_bytes": end.torn_bytes,
    }))
}

fn info(info: &Info) -> Value {
    let (kind, content): (Value, Value) = match info {
        Info::Graph(Graph { inputs, outputs, variables, ops }) => (
            "GRAPH_STRUCTURE".into(),
            json!({ "inputs": inputs, "outputs": outputs, "variables": list(variables, variable), "ops": list(ops, op) }),
        ),
        Info::System { physical_cores } => ("SYTEM_INFO".into(), json!({ "physicalCores": physical_cores })),
        Info::Other(kind, bytes) => ((*kind).into(), hex::encode(bytes).into()),
        _ => (Value::Null, Value::Null),
    };
    json!({ "header": { "infoType": kind }, "content": content })
}

fn variable(it: &Variable) -> Value {
    json!({
        "id": it.id, "name": it.name, "type": code(it.var_type.name(), it.var_type.0),
        "datatype": code(it.datatype.name(), it.datatype.0), "shape": it.shape, "controlDeps": it.control_deps,
        "outputOfOp": it.output_of_op, "inputsForOp": it.inputs_for_op, "controlDepsForOp": it.control_deps_for_op,
        "controlDepsForVar": it.control_deps_for_var, "gradientVariable": it.gradient_variable,
        "uiLabelExtra": it.ui_label_extra, "constantValue": it.constant_value.as_ref().map(array),
    })
}

fn op(it: &Op) -> Value {
    json!({
        "name": it.name, "opName": it.op_name, "inputs": it.inputs, "outputs": it.outputs,
        "controlDeps": it.control_deps, "uiLabelExtra": it.ui_label_extra,
    })
}

fn array(Array { shape, values }: &Array) -> Value {
    let numbers = match values {
        Numbers::I32(values) => json!(values),
        Numbers::I64(values) => json!(values),
        floats => floats.to_f64().into_iter().map(float).collect(),
    };
    json!({ "dtype": values.dtype().name(), "shape": shape, "values": numbers })
}

fn histogram(Histogram { bins, counts }: &Histogram) -> Value {
    let edges = |shape: Vec<usize>, edges: Vec<f64>| Some(array(&Array { shape, values: Numbers::F64(edges) }));
    let (kind, ranges, labels) = match bins {
        Bins::Discrete { labels } => ("DISCRETE", None, Some(labels)),
        Bins::EqualSpacing { min, max } => ("EQUAL_SPACING", edges(vec![2], vec![*min, *max]), None),
        Bins::Custom { lower, upper } => ("CUSTOM", edges(vec![2, lower.len()], [&lower[..], upper].concat()), None),
    };
    let y = array(&counts.clone().into());
    json!({ "type": kind, "numbins": counts.len(), "binranges": ranges, "y": y, "binlabels": labels })
}

fn event(event: &Event, name: Option<&String>) -> Value {
    let (kind, content): (Value, Value) = match &event.content {
        Content::Name { index, name } => ("ADD_NAME".into(), json!({ "nameIdx": index, "name": name })),
        Content::Scalar(it) => ("SCALAR".into(), array(it)),
        Content::Array(it) => ("ARRAY".into(), array(it)),
        Content::ArrayList(all) => ("ARRAY_LIST".into(), json!({ "list": list(all, array) })),
        Content::Histogram(it) => ("HISTOGRAM".into(), histogram(it)),
        Content::Image(it) => ("IMAGE".into(), array(it)),
        Content::SummaryStatistics(it) => (
            "SUMMARY_STATISTICS".into(),
            json!({
                "bitmask": it.bitmask, "min": it.min.as_ref().map(array), "max": it.max.as_ref().map(array),
                "mean": float(it.mean), "stdev": float(it.stdev), "countzero": it.count_zero,
                "countpositive": it.count_positive, "countnegative": it.count_negative,
                "countnan": it.count_nan, "countinf": it.count_inf,
            }),
        ),
        Content::OpTiming(it) => ("OP_TIMING".into(), array(it)),
        Content::HardwareState(it) => {
            ("HARDWARE_STATE".into(), json!({ "gpuMemory": it.gpu_memory, "hostMemory": it.host_memory }))
        }
        Content::Other(kind, bytes) => ((*kind).into(), hex::encode(bytes).into()),
        _ => (Value::Null, Value::Null),
    };
    let stamp = &event.stamp;
    let header = json!({
        "eventType": kind, "eventSubType": code(stamp.subtype.name(), stamp.subtype.0), "nameIdx": event.name_index,
        "timestamp": stamp.timestamp, "iteration": stamp.iteration, "epoch": stamp.epoch, "variableId": stamp.variable_id,
        "frameIter": stamp.frame.as_ref().map(|(frame, iteration)| json!({ "frame": frame, "iteration": iteration })),
        "plugin": stamp.plugin,
    });
    json!({ "offset": event.offset, "name": name, "header": header, "content": content })
}
