//! Encodes a frame's header and content. A table's fields are listed in the order of ND4J's schema.

use flatbuffers::{FlatBufferBuilder, Push, UnionWIPOffset, WIPOffset, field_index_to_field_offset};

use super::error::{Built, WriteError};
use super::frames::MAX_CONTENT;
use super::{Array, Bins, Content, Graph, Histogram, Numbers, Op, Stamp, Variable};

type Offset = WIPOffset<UnionWIPOffset>;

/// One slot of a table.
#[derive(Clone, Copy)]
enum Field {
    Absent,
    To(Offset),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
}

use Field::{Absent, I8, I16, I32, I64, To};

struct Builder(FlatBufferBuilder<'static>);

fn buffer(root: impl FnOnce(&mut Builder) -> Built<Offset>) -> Built<Vec<u8>> {
    let mut builder = Builder(FlatBufferBuilder::new());
    let root = root(&mut builder)?;
    builder.0.finish_minimal(root);
    Ok(builder.0.finished_data().to_vec())
}

pub(super) fn info_header(kind: i8) -> Built<Vec<u8>> {
    buffer(|out| Ok(out.table(&[I8(kind)])))
}

pub(super) fn system_info(physical_cores: i32) -> Built<Vec<u8>> {
    buffer(|out| Ok(out.table(&[I32(physical_cores)])))
}

pub(super) fn graph(graph: &Graph) -> Built<Vec<u8>> {
    buffer(|out| {
        let (variables, ops) = (out.list(&graph.variables, Builder::variable)?, out.list(&graph.ops, Builder::op)?);
        let fields = [out.strings(&graph.inputs)?, Absent, out.strings(&graph.outputs)?, variables, ops];
        Ok(out.table(&fields))
    })
}

pub(super) fn event_header(event_type: i8, name_index: i32, stamp: &Stamp) -> Built<Vec<u8>> {
    buffer(|out| {
        let frame = out.optional(stamp.frame.as_ref(), |out, (name, iteration)| {
            let fields = [To(out.string(name)?), I16(*iteration as i16)];
            Ok(out.table(&fields))
        })?;
        Ok(out.table(&[
            I8(event_type),
            I8(stamp.subtype.0),
            I32(name_index),
            I64(stamp.timestamp),
            I32(stamp.iteration),
            I32(stamp.epoch),
            I16(stamp.variable_id),
            frame,
            I16(stamp.plugin as i16),
        ]))
    })
}

pub(super) fn content(content: &Content) -> Built<Vec<u8>> {
    if let Content::Other(event_type, bytes) = content {
        // Decode the frame once, so that nothing that our reader would refuse gets into the file.
        super::decode::event(0, &event_header(*event_type, 0, &Stamp::now(0, 0))?, bytes)
            .map_err(WriteError::Unreadable)?;
        return Ok(bytes.clone());
    }
    buffer(|out| {
        let fields = match content {
            Content::Name { index, name } => vec![I32(*index), To(out.string(name)?)],
            Content::Scalar(array) if array.values.len() != 1 => return Err(WriteError::NotScalar(array.values.len())),
            Content::Scalar(array) | Content::Array(array) | Content::Image(array) | Content::OpTiming(array) => {
                return out.array(array);
            }
            Content::ArrayList(arrays) => vec![out.list(arrays, Builder::array)?],
            Content::Histogram(histogram) => out.histogram(histogram)?,
            Content::SummaryStatistics(it) => {
                let (min, max) =
                    (out.optional(it.min.as_ref(), Builder::array)?, out.optional(it.max.as_ref(), Builder::array)?);
                let [mean, stdev] = [it.mean, it.stdev].map(|number| I64(number.to_bits() as i64));
                let counts = [it.count_zero, it.count_positive, it.count_negative, it.count_nan, it.count_inf];
                [[I32(it.bitmask as i32), min, max, mean, stdev], counts.map(I64)].concat()
            }
            Content::HardwareState(state) => vec![To(out.numbers(&state.gpu_memory)?), I64(state.host_memory)],
            Content::Other(..) => Vec::new(),
        };
        Ok(out.table(&fields))
    })
}

impl Builder {
    fn table(&mut self, fields: &[Field]) -> Offset {
        let start = self.0.start_table();
        for (slot, field) in (0..).map(field_index_to_field_offset).zip(fields) {
            match *field {
                Absent => {}
                To(offset) => self.0.push_slot_always(slot, offset),
                I8(value) => self.0.push_slot(slot, value, 0),
                I16(value) => self.0.push_slot(slot, value, 0),
                I32(value) => self.0.push_slot(slot, value, 0),
                I64(value) => self.0.push_slot(slot, value, 0),
            }
        }
        self.0.end_table(start).as_union_value()
    }

    /// Fails if `bytes` more would make the frame too large. The builder itself would panic at 2 GiB.
    fn reserve(&self, bytes: usize) -> Built<()> {
        if self.0.unfinished_data().len().saturating_add(bytes) > MAX_CONTENT {
            return Err(WriteError::TooLarge);
        }
        Ok(())
    }

    fn string(&mut self, text: impl AsRef<str>) -> Built<Offset> {
        self.reserve(text.as_ref().len())?;
        Ok(self.0.create_string(text.as_ref()).as_union_value())
    }

    fn numbers<T: Push + 'static>(&mut self, numbers: &[T]) -> Built<Offset> {
        self.reserve(size_of_val(numbers))?;
        Ok(self.0.create_vector(numbers).as_union_value())
    }

    fn optional<T>(&mut self, value: Option<T>, build: impl FnOnce(&mut Self, T) -> Built<Offset>) -> Built<Field> {
        value.map_or(Ok(Absent), |value| build(self, value).map(To))
    }

    fn list<T>(&mut self, items: &[T], build: impl Fn(&mut Self, &T) -> Built<Offset>) -> Built<Field> {
        let offsets = items.iter().map(|item| build(self, item)).collect::<Built<Vec<Offset>>>()?;
        self.numbers(&offsets).map(To)
    }

    fn strings(&mut self, texts: &[String]) -> Built<Field> {
        if texts.is_empty() { Ok(Absent) } else { self.list(texts, |out, text| out.string(text)) }
    }

    fn array(&mut self, array: &Array) -> Built<Offset> {
        const BIG_ENDIAN: i8 = 1;
        let (info, bytes) = array.flatten()?;
        let fields = [To(self.numbers(&info)?), To(self.numbers(&bytes)?), I8(array.values.dtype().0), I8(BIG_ENDIAN)];
        Ok(self.table(&fields))
    }

    fn histogram(&mut self, Histogram { bins, counts }: &Histogram) -> Built<Vec<Field>> {
        let count = counts.len();
        let (kind, edges, labels): (i8, Option<Array>, &[String]) = match bins {
            Bins::Discrete { labels } if labels.is_empty() || labels.len() == count => (0, None, labels),
            Bins::Discrete { labels } => return Err(WriteError::BadLabels(count, labels.len())),
            &Bins::EqualSpacing { min, max } if max > min => (1, Some(Numbers::F64(vec![min, max]).into()), &[]),
            &Bins::EqualSpacing { min, max } => return Err(WriteError::BadRange(min, max)),
            Bins::Custom { lower, upper } if lower.len() == count && upper.len() == count => {
                (2, Some(Array { shape: vec![2, count], values: Numbers::F64([&lower[..], upper].concat()) }), &[])
            }
            Bins::Custom { lower, upper } => return Err(WriteError::BadEdges(count, lower.len(), upper.len())),
        };
        let (edges, counts) = (self.optional(edges.as_ref(), Self::array)?, self.array(&counts.clone().into())?);
        Ok(vec![I8(kind), I32(count as i32), edges, To(counts), self.strings(labels)?])
    }

    fn variable(&mut self, variable: &Variable) -> Built<Offset> {
        let fields = [
            self.optional(variable.id, |out, (first, second)| Ok(out.table(&[I32(first), I32(second)])))?,
            To(self.string(&variable.name)?),
            I8(variable.var_type.0),
            I8(variable.datatype.0),
            self.optional(variable.shape.as_deref(), Self::numbers)?,
            self.strings(&variable.control_deps)?,
            self.optional(variable.output_of_op.as_ref(), Self::string)?,
            self.strings(&variable.inputs_for_op)?,
            self.strings(&variable.control_deps_for_op)?,
            self.strings(&variable.control_deps_for_var)?,
            self.optional(variable.gradient_variable.as_ref(), Self::string)?,
            self.optional(variable.ui_label_extra.as_ref(), Self::string)?,
            self.optional(variable.constant_value.as_ref(), Self::array)?,
        ];
        Ok(self.table(&fields))
    }

    fn op(&mut self, op: &Op) -> Built<Offset> {
        let fields = [
            To(self.string(&op.name)?),
            To(self.string(&op.op_name)?),
            self.strings(&op.inputs)?,
            self.strings(&op.outputs)?,
            self.strings(&op.control_deps)?,
            self.optional(op.ui_label_extra.as_ref(), Self::string)?,
        ];
        Ok(self.table(&fields))
    }
}
