//! A document back to its snapshot. Nothing in the file is trusted.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use super::document::{self as doc, BufferDoc, ModuleDoc, SamplingDoc, SnapshotDoc, TensorDoc};
use crate::engine::{Label, own};
use crate::export::invalid;
use crate::snapshot::estimate::{Amount, Sum};
use crate::snapshot::{Buffer, Histogram, Program, Resolve, Sampling, Snapshot, TensorInfo};
use crate::sys::Module;

/// Above any real count of bytes or milliseconds, and low enough to subtract and to show as a date.
const MOST_BYTES: u64 = 1 << 60;
const LATEST_MS: u64 = 1 << 46;

/// [`Snapshot::from_json`], with a source for the symbols that the file lacks.
pub fn read_snapshot(bytes: &[u8], resolve: Resolve<'_>) -> io::Result<Snapshot> {
    own(|| snapshot(super::parse(bytes, doc::SNAPSHOT)?, resolve))
}

fn row<'a, T>(table: &'a [T], index: usize, what: &str) -> io::Result<&'a T> {
    table.get(index).ok_or_else(|| invalid(format_args!("there is no {what} number {index}")))
}

fn snapshot(doc: SnapshotDoc, resolve: Resolve<'_>) -> io::Result<Snapshot> {
    if doc.bytes_in_use > MOST_BYTES || doc.unix_ms > LATEST_MS {
        return Err(invalid("the snapshot's size or date is out of range"));
    }
    let module = |ModuleDoc { path, build_id, start, end, file_offset, bias }| {
        Arc::new(Module { path, build_id, code: start..end, file_offset, bias })
    };
    let modules: Vec<Arc<Module>> = doc.modules.into_iter().map(module).collect();
    let mut program = Program::new(doc.home.into(), doc.crates.into(), modules.clone());
    for (key, call) in (0..).zip(doc.calls) {
        let module = call.module.map(|index| row(&modules, index, "module")).transpose()?;
        program.add_call(key, call.address, module, call.frames.into_iter().map(Into::into).collect(), resolve);
    }

    let (program, mut frames) = (Arc::new(program), 0);
    let (mut stacks, mut allocated) = (Vec::new(), Vec::new());
    for stack in doc.stacks {
        let [bytes, blocks] = [0, 2].map(|at| Sum { value: stack.allocated[at], variance: stack.allocated[at + 1] });
        let stack = program.stack(stack.calls, &mut frames)?;
        allocated.extend((blocks.value > 0.0).then(|| (stack.clone(), Amount { bytes, blocks })));
        stacks.push(stack);
    }

    let tensor = |TensorDoc { name, shape, dtype, device, view }| {
        TensorInfo(Arc::new(Label { name, shape, dtype, device, view, ..Label::default() }))
    };
    let tensors: Vec<TensorInfo> = doc.tensors.into_iter().map(tensor).collect();
    let buffers = |buffers: Vec<BufferDoc>, external: bool| -> io::Result<Vec<Buffer>> {
        let buffer = |buffer: BufferDoc| {
            if !(1.0..=f32::MAX).contains(&buffer.weight) {
                return Err(invalid(format_args!("a buffer has the weight {}", buffer.weight)));
            }
            Ok(Buffer {
                address: buffer.address,
                size: buffer.size,
                born: buffer.born_ns,
                age: doc.clock_ns.saturating_sub(buffer.born_ns),
                weight: buffer.weight,
                thread: buffer.thread,
                stack: row(&stacks, buffer.stack, "stack")?.clone(),
                tensor: buffer.tensor.map(|index| row(&tensors, index, "tensor")).transpose()?.cloned(),
                seen_at_label: buffer.seen_at_label,
                external,
                tag: buffer.tag.map(|index| row(&doc.tags, index, "tag")).transpose()?.cloned(),
            })
        };
        buffers.into_iter().map(buffer).collect()
    };
    Ok(Snapshot {
        time: doc.clock_ns,
        date: UNIX_EPOCH + Duration::from_millis(doc.unix_ms),
        installed: doc.installed,
        at_peak: doc.at_peak,
        bytes_in_use: doc.bytes_in_use,
        stats: doc.stats.into(),
        sampling: match doc.sampling {
            SamplingDoc::Every(bytes) => Sampling::Every(bytes),
            SamplingDoc::All => Sampling::All,
            SamplingDoc::Off => Sampling::Off,
        },
        overhead: doc.overhead.into(),
        threads: doc::all_into(&doc.threads),
        devices: doc::all_into(&doc.devices),
        buffers: buffers(doc.buffers, false)?,
        external: buffers(doc.external, true)?,
        handles: buffers(doc.handles, true)?,
        allocated,
        sizes: Histogram::from_weights(doc.sizes.into_iter()),
        lifetimes: Histogram::from_weights(doc.lifetimes_ns.into_iter()),
        program: Some(program),
        sites: OnceLock::new(),
        all_sites: OnceLock::new(),
    })
}
