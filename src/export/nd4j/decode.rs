//! Decodes a frame's header and content. Fields are read by their slot numbers in ND4J's schema.

use super::codes::info;
use super::error::{Decoded, FrameError};
use super::table::{Buffer, Table};
use super::{
    Array, Bins, Content, DType, Event, Graph, HardwareState, Histogram, Info, Numbers, Op, Stamp, Subtype,
    SummaryStatistics, VarType, Variable,
};

/// Decodes a static frame. Returns `None` for the marker that ends the static block.
pub(super) fn info(header: &[u8], content: &[u8]) -> Decoded<Option<Info>> {
    let buffer = Buffer::new(content);
    Ok(Some(match Buffer::new(header).root()?.number(0)? {
        info::GRAPH => Info::Graph(graph(buffer.root()?)?),
        info::SYSTEM => Info::System { physical_cores: buffer.root()?.number(0)? },
        info::START_EVENTS => return Ok(None),
        other => Info::Other(other, content.to_vec()),
    }))
}

fn graph(table: Table<'_>) -> Decoded<Graph> {
    Ok(Graph {
        inputs: table.strings(0)?,
        outputs: table.strings(2)?,
        variables: table.tables(3, variable)?,
        ops: table.tables(4, op)?,
    })
}

fn variable(table: Table<'_>) -> Decoded<Variable> {
    Ok(Variable {
        id: table.table(0, |pair| Ok((pair.number(0)?, pair.number(1)?)))?,
        name: table.string(1)?.unwrap_or_default(),
        var_type: VarType(table.number(2)?),
        datatype: DType(table.number(3)?),
        shape: table.numbers(4)?,
        control_deps: table.strings(5)?,
        output_of_op: table.string(6)?,
        inputs_for_op: table.strings(7)?,
        control_deps_for_op: table.strings(8)?,
        control_deps_for_var: table.strings(9)?,
        gradient_variable: table.string(10)?,
        ui_label_extra: table.string(11)?,
        constant_value: match table.table(12, array) {
            Err(FrameError::Unsupported) => None,
            other => other?,
        },
    })
}

fn op(table: Table<'_>) -> Decoded<Op> {
    Ok(Op {
        name: table.string(0)?.unwrap_or_default(),
        op_name: table.string(1)?.unwrap_or_default(),
        inputs: table.strings(2)?,
        outputs: table.strings(3)?,
        control_deps: table.strings(4)?,
        ui_label_extra: table.string(5)?,
    })
}

pub(super) fn event(offset: u64, header: &[u8], content: &[u8]) -> Decoded<Event> {
    let header = Buffer::new(header);
    let header = header.root()?;
    let stamp = Stamp {
        subtype: Subtype(header.number(1)?),
        timestamp: header.number(3)?,
        iteration: header.number(4)?,
        epoch: header.number(5)?,
        variable_id: header.number(6)?,
        frame: header.table(7, |frame| Ok((frame.string(0)?.unwrap_or_default(), frame.number(1)?)))?,
        plugin: header.number(8)?,
    };
    let event_type = header.number(0)?;
    let content = match known_content(event_type, &Buffer::new(content)) {
        // Another writer may have a table of its own for an image or a timing.
        Err(error) if matches!(error, FrameError::Unsupported) || matches!(event_type, 5 | 7) => {
            Content::Other(event_type, content.to_vec())
        }
        other => other?,
    };
    Ok(Event { offset, name_index: header.number(2)?, stamp, content })
}

fn known_content(event_type: i8, buffer: &Buffer<'_>) -> Decoded<Content> {
    if !(0..=8).contains(&event_type) {
        return Err(FrameError::Unsupported);
    }
    let table = buffer.root()?;
    Ok(match event_type {
        0 => Content::Name { index: table.number(0)?, name: table.string(1)?.unwrap_or_default() },
        1 => Content::Scalar(array(table)?),
        2 => Content::Array(array(table)?),
        3 => Content::ArrayList(table.tables(0, array)?),
        4 => Content::Histogram(histogram(table)?),
        5 => Content::Image(array(table)?),
        6 => Content::SummaryStatistics(SummaryStatistics {
            bitmask: table.number(0)?,
            min: table.table(1, array)?,
            max: table.table(2, array)?,
            mean: table.number(3)?,
            stdev: table.number(4)?,
            count_zero: table.number(5)?,
            count_positive: table.number(6)?,
            count_negative: table.number(7)?,
            count_nan: table.number(8)?,
            count_inf: table.number(9)?,
        }),
        7 => Content::OpTiming(array(table)?),
        _ => Content::HardwareState(HardwareState {
            gpu_memory: table.numbers(0)?.unwrap_or_default(),
            host_memory: table.number(1)?,
        }),
    })
}

fn array(table: Table<'_>) -> Decoded<Array> {
    let (info, bytes) = (table.numbers(0)?.unwrap_or_default(), table.numbers(1)?.unwrap_or_default());
    Array::unflatten(&info, &bytes, DType(table.number(2)?), table.number::<i8>(3)? == 1)
}

fn histogram(table: Table<'_>) -> Decoded<Histogram> {
    let counts = table.table(3, array)?.map_or(Numbers::F64(Vec::new()), |counts| counts.values);
    let edges = table.table(2, array)?.map(|edges| edges.values.to_f64()).unwrap_or_default();
    let bins = match (table.number::<i8>(0)?, edges.as_slice()) {
        (0, _) => Bins::Discrete { labels: table.strings(4)? },
        (1, &[min, max]) => Bins::EqualSpacing { min, max },
        (2, _) if edges.len() == 2 * counts.len() => {
            let (lower, upper) = edges.split_at(counts.len());
            Bins::Custom { lower: lower.to_vec(), upper: upper.to_vec() }
        }
        (1 | 2, _) => return Err(FrameError::BadEdges(counts.len(), edges.len())),
        _ => return Err(FrameError::Unsupported),
    };
    Ok(Histogram { bins, counts })
}
