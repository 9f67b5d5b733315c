//! Reads a snapshot from JSON. Nothing in the file is trusted.

use std::io;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::document::{self as doc, BufferDoc, MemberDoc, ModuleDoc, ResidentDoc, SamplingDoc, SnapshotDoc, SymbolDoc};
use super::versioned::{SNAPSHOT, parse};
use crate::engine::{Amount, Lazy, RecursionGuard, Source, guarded};
use crate::error::error_type;
use crate::export::stacks::StackReader;
use crate::model::{Buffer, Histogram, Part, Resident, Sampling, Snapshot, Summed, TensorInfo};
use crate::symbols::{Program, Symbol, SymbolStore};
use crate::sys::Module;

error_type! {
    SnapshotError {
        NoSuchRow(table: &'static str, index: usize) => InvalidData, "there is no {table} number {index}";
        OutOfRange => InvalidData, "the snapshot's size or date is out of range";
        BadWeight(weight: f32) => InvalidData, "a buffer has the weight {weight}";
        BadSum => InvalidData, "a buffer has a sum that is empty or out of range";
    }
}

/// Limits that are above any real size or date, and low enough that subtracting sizes and printing dates cannot
/// overflow.
const MAX_BYTES: u64 = 1 << 60;
const LATEST_MS: u64 = 1 << 46;

impl Snapshot {
    /// Reads what [`write_json`](Self::write_json) or a [`Recorder`](crate::Recorder) wrote.
    /// Frames that were written without symbols have a module and an offset.
    ///
    /// # Errors
    /// If it is not a whole snapshot, or is of a later version.
    #[inline]
    pub fn from_json(bytes: &[u8]) -> io::Result<Self> {
        Self::from_json_with(bytes, &mut SymbolStore::new(()))
    }

    /// As [`from_json`](Self::from_json), and takes the symbols that the file lacks from `symbols`.
    // Inline, so that the parser is compiled only where it is called. lld keeps the exception tables of code that it drops.
    #[inline]
    pub fn from_json_with(bytes: &[u8], symbols: &mut SymbolStore) -> io::Result<Self> {
        guarded(|guard| snapshot(guard, parse(bytes, SNAPSHOT)?, symbols))
    }
}

/// A snapshot's file after the part of the reading that needs no symbols.
#[cfg(feature = "record")]
pub(crate) struct Parsed(SnapshotDoc);

#[cfg(feature = "record")]
impl Parsed {
    #[inline]
    pub(crate) fn from_json(bytes: &[u8]) -> io::Result<Self> {
        Ok(Self(parse(bytes, SNAPSHOT)?))
    }

    #[inline]
    pub(crate) fn into_snapshot(self, guard: &RecursionGuard, symbols: &mut SymbolStore) -> io::Result<Snapshot> {
        snapshot(guard, self.0, symbols)
    }
}

/// The first fields of a snapshot's file, which can be read without the rest.
#[cfg(feature = "record")]
#[derive(serde::Deserialize)]
pub(crate) struct Head {
    pub(crate) unix_ms: u64,
    pub(crate) clock_ns: u64,
    pub(crate) stats: doc::StatsDoc,
}

#[cfg(feature = "record")]
impl Head {
    pub(crate) fn read(path: &std::path::Path) -> Option<Self> {
        let mut start = Vec::new();
        io::copy(&mut io::Read::take(std::fs::File::open(path).ok()?, 1000), &mut start).ok()?;
        parse(format!("{}}}", String::from_utf8_lossy(&start).split_once(r#","sampling":"#)?.0).as_bytes(), SNAPSHOT)
            .ok()
    }
}

fn row<'a, T>(table: &'a [T], index: usize, name: &'static str) -> Result<&'a T, SnapshotError> {
    table.get(index).ok_or(SnapshotError::NoSuchRow(name, index))
}

fn resident(doc: ResidentDoc) -> Result<Resident, SnapshotError> {
    let member = |(part, member): (usize, MemberDoc)| Ok((*row(Part::ALL, part, "part")?, member.into()));
    Ok(Resident {
        sizes: doc.parts,
        members: doc.members.into_iter().map(member).collect::<Result<_, SnapshotError>>()?,
        counts_c: doc.counts_c,
        is_split_guessed: doc.split_guessed,
        has_huge_pages: doc.huge_pages,
    })
}

fn snapshot(guard: &RecursionGuard, doc: SnapshotDoc, symbols: &mut SymbolStore) -> io::Result<Snapshot> {
    if doc.bytes_in_use > MAX_BYTES || doc.unix_ms > LATEST_MS {
        return Err(SnapshotError::OutOfRange.into());
    }
    let module = |ModuleDoc { path, build_id, start, end, file_offset, bias }| {
        Arc::new(Module { path, build_id, code: start..end, file_offset, bias })
    };
    let modules = doc.modules.into_iter().map(module).collect();
    let program = Program { paths: doc.home.into(), crates: doc.crates.into(), modules };
    symbols.set_paths(&program.paths);
    let mut calls = Vec::new();
    for call in doc.calls {
        let module = call.module.map(|index| row(&program.modules, index, "module")).transpose()?;
        let symbol = |SymbolDoc { function, file, line }| Symbol { function, file, line, missing: None };
        calls.push(symbols.call(call.address, module, call.frames.into_iter().map(symbol).collect()));
    }
    let (mut reader, mut stacks, mut allocated) = (StackReader::new(guard, program, symbols), Vec::new(), Vec::new());
    let (mut longest_lives, mut churn) = (Vec::new(), Vec::new());
    for stack in doc.stacks {
        let (amount, life, own_churn) = (Amount::from_array(stack.allocated), stack.longest_life_ns, stack.churn);
        let stack = reader.stack(if stack.c { Source::C } else { Source::Rust }, &stack.calls, stack.shared, |id| {
            calls.get(usize::try_from(id).ok()?)
        })?;
        allocated.extend((amount.blocks.value > 0.0).then(|| (stack.clone(), amount)));
        longest_lives.extend((life > 0).then(|| (stack.clone(), life)));
        churn.extend(own_churn.map(|it| (stack.clone(), (*it).into())));
        stacks.push(stack);
    }
    let tensors: Vec<TensorInfo> = doc.tensors.into_iter().map(|tensor| TensorInfo(Arc::new(tensor.into()))).collect();
    let buffers = |buffers: Vec<BufferDoc>, external: bool| -> Result<Vec<Buffer>, SnapshotError> {
        let buffer = |buffer: BufferDoc| {
            if !(1.0..=f32::MAX).contains(&buffer.weight) {
                return Err(SnapshotError::BadWeight(buffer.weight));
            }
            let is_valid = |part: &f64| (0.0..1e60).contains(part);
            if buffer.sum.as_deref().is_some_and(|(count, parts)| *count == 0 || !parts.iter().all(is_valid)) {
                return Err(SnapshotError::BadSum);
            }
            Ok(Buffer {
                summed: buffer.sum.map(|sum| Arc::new(Summed { count: sum.0, amount: Amount::from_array(sum.1) })),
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
        longest_lives,
        churn: doc.has_churn.then_some(churn),
        resident: doc.resident.map(resident).transpose()?,
        sizes: Histogram::from_weights(guard, doc.sizes.into_iter()),
        lifetimes: Histogram::from_weights(guard, doc.lifetimes_ns.into_iter()),
        program: Some(reader.program),
        sites: Lazy::default(),
        all_sites: Lazy::default(),
    })
}
