//! A snapshot to its document.

use std::sync::Arc;

use super::Versioned;
use super::document::{self as doc, BufferDoc, CallDoc, ModuleDoc, SamplingDoc, SnapshotDoc, StackDoc, TensorDoc};
use crate::engine::Label;
use crate::export::numbering::Numbering;
use crate::export::since_epoch;
use crate::snapshot::{Buffer, Histogram, Program, Sampling, Snapshot, Stack, Symbol, Symbols, TensorInfo};
use crate::sys::Module;

struct Tables<'a> {
    program: &'a Program,
    modules: Numbering<&'a Module, ModuleDoc>,
    calls: Numbering<u64, CallDoc>,
    stacks: Numbering<*const Stack, StackDoc>,
    tags: Numbering<Arc<str>, Arc<str>>,
    tensors: Numbering<(TensorInfo, Option<(u64, u64)>), TensorDoc>,
}

/// Use it inside `own`.
pub(crate) fn document(snapshot: &Snapshot, symbols: Symbols) -> Versioned<SnapshotDoc> {
    let program = snapshot.program(symbols);
    let (modules, calls, stacks, tags, tensors) = Default::default();
    let mut tables = Tables { program: &program, modules, calls, stacks, tags, tensors };
    if let Some(first) = program.modules.first() {
        tables.modules.number(first, |_| module(first));
    }
    let [buffers, external, handles] = [&snapshot.buffers, &snapshot.external, &snapshot.handles]
        .map(|buffers| buffers.iter().map(|buffer| tables.buffer(buffer)).collect());
    for (stack, amount) in &snapshot.allocated {
        let index = tables.stack(stack);
        let (bytes, blocks) = (amount.bytes, amount.blocks);
        tables.stacks.rows[index].allocated = [bytes.value, bytes.variance, blocks.value, blocks.variance];
    }
    let buckets = |histogram: &Histogram| histogram.buckets().map(|(range, blocks)| (*range.start(), blocks)).collect();
    let body = SnapshotDoc {
        unix_ms: since_epoch(snapshot.date).as_millis() as u64,
        clock_ns: snapshot.time,
        installed: snapshot.installed,
        at_peak: snapshot.at_peak,
        bytes_in_use: snapshot.bytes_in_use,
        stats: snapshot.stats.into(),
        sampling: match snapshot.sampling {
            Sampling::Every(bytes) => SamplingDoc::Every(bytes),
            Sampling::All => SamplingDoc::All,
            Sampling::Off => SamplingDoc::Off,
        },
        overhead: snapshot.overhead.into(),
        threads: doc::all_into(&snapshot.threads),
        devices: doc::all_into(&snapshot.devices),
        sizes: buckets(&snapshot.sizes),
        lifetimes_ns: buckets(&snapshot.lifetimes),
        home: program.home().clone().into(),
        crates: program.crates.clone().into(),
        modules: tables.modules.rows,
        calls: tables.calls.rows,
        stacks: tables.stacks.rows,
        tags: tables.tags.rows,
        tensors: tables.tensors.rows,
        buffers,
        external,
        handles,
    };
    Versioned::new(doc::SNAPSHOT, body)
}

fn module(module: &Module) -> ModuleDoc {
    let Module { path, build_id, code, file_offset, bias } = module.clone();
    ModuleDoc { path, build_id, start: code.start, end: code.end, file_offset, bias }
}

impl Tables<'_> {
    fn buffer(&mut self, buffer: &Buffer) -> BufferDoc {
        let tensor = buffer.tensor.as_ref().map(|tensor| {
            self.tensors.number((tensor.clone(), tensor.0.view), |_| {
                let Label { name, shape, dtype, device, view, .. } = &*tensor.0;
                TensorDoc {
                    name: name.clone(),
                    shape: shape.clone(),
                    dtype: dtype.clone(),
                    device: device.clone(),
                    view: *view,
                }
            })
        });
        BufferDoc {
            address: buffer.address,
            size: buffer.size,
            born_ns: buffer.born,
            weight: buffer.weight,
            thread: buffer.thread,
            stack: self.stack(&buffer.stack),
            tag: buffer.tag.as_ref().map(|tag| self.tags.number(tag.clone(), |_| tag.clone())),
            tensor,
            seen_at_label: buffer.seen_at_label,
        }
    }

    fn stack(&mut self, stack: &Arc<Stack>) -> usize {
        let Self { program, modules, calls, stacks, .. } = self;
        let call = |&key: &u64| {
            calls.number(key, |_| {
                let frames = program.call(key);
                let symbols = frames.iter().map(|frame| frame.0.symbol.clone());
                let place = frames.first().map(|frame| &*frame.0);
                CallDoc {
                    address: place.map_or(0, |frame| frame.address),
                    module: place
                        .and_then(|frame| frame.module.as_deref())
                        .map(|it| modules.number(it, |_| module(it))),
                    frames: symbols.filter(|symbol| *symbol != Symbol::default()).map(Into::into).collect(),
                }
            }) as u64
        };
        stacks.number(Arc::as_ptr(stack), |_| StackDoc {
            calls: stack.addresses().iter().map(call).collect(),
            allocated: [0.0; 4],
        })
    }
}
