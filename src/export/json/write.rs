//! Writes `Stats` and snapshots as JSON.

use std::io::{self, Write};
use std::sync::Arc;

use foldhash::fast::FixedState;
use indexmap::{IndexMap, IndexSet};

use super::document::{
    self as doc, BufferDoc, CallDoc, ModuleDoc, ResidentDoc, SamplingDoc, SnapshotDoc, StackDoc, StatsDoc, SymbolDoc,
};
use super::versioned::{SNAPSHOT, Versioned};
use crate::engine::{RecursionGuard, Source};
use crate::export::{emit, since_epoch};
use crate::model::{Buffer, Histogram, Sampling, Snapshot, Stats, TensorInfo, number};
use crate::symbols::{Frame, Resolve, Stack, StackExporter, Symbol, Symbols};
use crate::sys::Module;

/// The document's tables, which are filled as buffers refer to them.
struct Tables<'a> {
    exporter: StackExporter<'a>,
    modules: IndexSet<Arc<Module>, FixedState>,
    /// A stack is keyed by the address of its `Arc`, and a call by that of its innermost frame.
    calls: IndexMap<usize, CallDoc, FixedState>,
    stacks: IndexMap<usize, StackDoc, FixedState>,
    tags: IndexSet<Arc<str>, FixedState>,
    /// Labels that differ only in their view are equal, so the view is part of the key.
    tensors: IndexSet<(TensorInfo, Option<(u64, u64)>), FixedState>,
}

pub(super) fn document(guard: &RecursionGuard, snapshot: &Snapshot, resolve: Resolve) -> SnapshotDoc {
    let exporter = StackExporter::new(guard, snapshot.program.clone(), resolve);
    let (program, (calls, stacks, tags, tensors)) = (exporter.program.clone(), Default::default());
    // The executable comes first, even if no stack is in it.
    let modules = program.modules.iter().take(1).cloned().collect();
    let mut tables = Tables { exporter, modules, calls, stacks, tags, tensors };
    let [buffers, external, handles] = [&snapshot.buffers, &snapshot.external, &snapshot.handles]
        .map(|buffers| buffers.iter().map(|buffer| tables.buffer(buffer)).collect());
    for (stack, amount) in &snapshot.allocated {
        let index = tables.stack(stack);
        tables.stacks[index].allocated = amount.to_array();
    }
    for (stack, nanos) in &snapshot.longest_lives {
        let index = tables.stack(stack);
        tables.stacks[index].longest_life_ns = *nanos;
    }
    for (stack, churn) in snapshot.churn.iter().flatten() {
        let index = tables.stack(stack);
        tables.stacks[index].churn = Some(Box::new((*churn).into()));
    }
    let buckets = |histogram: &Histogram| histogram.buckets().map(|(range, blocks)| (*range.start(), blocks)).collect();
    SnapshotDoc {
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
        home: program.paths.clone().into(),
        crates: program.crates.clone().into(),
        modules: tables.modules.iter().map(|it| module(it)).collect(),
        calls: tables.calls.into_values().collect(),
        stacks: tables.stacks.into_values().collect(),
        tags: tables.tags.into_iter().collect(),
        tensors: tables.tensors.iter().map(|(tensor, _)| (*tensor.0).clone().into()).collect(),
        buffers,
        external,
        handles,
        has_churn: snapshot.has_churn(),
        resident: snapshot.resident.as_ref().map(|it| ResidentDoc {
            parts: it.sizes,
            members: it.members.iter().map(|(part, member)| (*part as usize, member.clone().into())).collect(),
            counts_c: it.counts_c,
            split_guessed: it.is_split_guessed,
            huge_pages: it.has_huge_pages,
        }),
    }
}

fn module(module: &Module) -> ModuleDoc {
    let Module { path, build_id, code, file_offset, bias } = module.clone();
    ModuleDoc { path, build_id, start: code.start, end: code.end, file_offset, bias }
}

impl Tables<'_> {
    fn buffer(&mut self, buffer: &Buffer) -> BufferDoc {
        BufferDoc {
            address: buffer.address,
            size: buffer.size,
            born_ns: buffer.born,
            weight: buffer.weight,
            thread: buffer.thread,
            stack: self.stack(&buffer.stack),
            tag: buffer.tag.as_ref().map(|tag| self.tags.insert_full(tag.clone()).0),
            tensor: buffer.tensor.as_ref().map(|tensor| self.tensors.insert_full((tensor.clone(), tensor.0.view)).0),
            seen_at_label: buffer.seen_at_label,
            sum: buffer.summed.as_ref().map(|sum| Box::new((sum.count, sum.amount.to_array()))),
        }
    }

    fn stack(&mut self, stack: &Arc<Stack>) -> usize {
        let Self { exporter, modules, calls, stacks, .. } = self;
        let mut call_doc = |call: &[Frame]| {
            let symbols = call.iter().map(|frame| frame.0.symbol.clone()).filter(|symbol| !symbol.is_empty());
            let frames =
                symbols.map(|Symbol { function, file, line, .. }| SymbolDoc { function, file, line }).collect();
            let module = call[0].0.module.clone().map(|module| modules.insert_full(module).0);
            CallDoc { address: call[0].0.address, module, frames }
        };
        let call = |call: &[Frame]| number(calls, Arc::as_ptr(&call[0].0).addr(), |_| call_doc(call)) as u64;
        number(stacks, Arc::as_ptr(stack).addr(), |_| {
            let exported = exporter.export(stack);
            let frames = exported.stored.as_ref().map_or(&[][..], |(_, frames)| frames);
            StackDoc {
                calls: frames.split_inclusive(|frame| !frame.is_inlined()).map(call).collect(),
                c: stack.source == Source::C,
                ..StackDoc::default()
            }
        })
    }
}

impl Stats {
    /// Writes the counters as one line of JSON.
    ///
    /// ```
    /// let mut json = Vec::new();
    /// heaptally::stats().write_json(&mut json)?;
    /// assert!(json.starts_with(br#"{"format":"heaptally-stats","version":1,"num_allocs":"#));
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_json(&self, writer: impl Write) -> io::Result<()> {
        emit(writer, |out, _| Versioned::new("heaptally-stats", StatsDoc::from(*self)).write(out))
    }
}

impl Snapshot {
    /// Writes all of the snapshot as one line of JSON, which the `heaptally` command opens.
    ///
    /// ```
    /// use heaptally::Snapshot;
    /// use heaptally::export::Symbols;
    ///
    /// heaptally::install!();
    ///
    /// # fn main() -> std::io::Result<()> {
    /// let data = std::hint::black_box(vec![0_u8; 1 << 20]);
    /// let mut json = Vec::new();
    /// heaptally::snapshot().write_json(&mut json, Symbols::Resolve)?;
    /// assert_eq!(Snapshot::from_json(&json)?.sites()[0].live_bytes().value, 1048576.0);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_json(&self, writer: impl Write, symbols: Symbols) -> io::Result<()> {
        emit(writer, |out, guard| Versioned::new(SNAPSHOT, document(guard, self, symbols.resolver())).write(out))
    }
}
