//! Walks the frozen copy of another process, and gives the answer.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::heap::Heap;
use super::labels::{Name, Role};
use super::retained;
use super::rows::Rows;
use super::run::{cache_bytes, shapes_of};
use super::samples::Samples;
use super::walk::Walk;
use crate::engine::{RecursionGuard, sampler};
use crate::model::{Buffer, Snapshot};
use crate::owners::answer::{Owners, Shortfall};
use crate::owners::blocks::Blocks;
use crate::owners::dwarf::index::{Index, Units, with_index};
use crate::owners::dwarf::types::UNKNOWN;
use crate::owners::graph::Node;
use crate::owners::memory::{Memory, Source};
use crate::owners::places::Places;
use crate::owners::variables::Variables;
use crate::symbols::UserCode;

/// A copy of a process, whose memory does not change.
pub(crate) trait Frozen {
    fn freeze(&mut self) -> io::Result<Moment>;
    fn read(&mut self, address: usize, bytes: &mut [u8]) -> io::Result<()>;
    /// Ends the copy, and returns for how long making it paused the process.
    fn release(&mut self) -> io::Result<Duration>;
}

pub(crate) struct Moment {
    /// From just before the copy was made.
    pub(crate) snapshot: Snapshot,
    pub(crate) places: Places,
    pub(crate) blocks: Blocks,
    /// Whether those are all the blocks, and not only the tracked ones.
    pub(crate) is_whole: bool,
}

/// `debug_file` is that of the module which contains heaptally.
pub(crate) fn owners_of(
    guard: &RecursionGuard,
    copy: &mut dyn Frozen,
    debug_file: &Path,
    user_code: &UserCode,
) -> io::Result<Owners> {
    let variables = Variables::read(debug_file);
    with_index(debug_file, user_code, Units::All, |index| walk(guard, copy, index, &variables, user_code))
}

fn walk<'a>(
    guard: &RecursionGuard,
    copy: &mut dyn Frozen,
    index: &'a Index<'a>,
    variables: &Variables,
    user_code: &UserCode,
) -> io::Result<Owners> {
    let Moment { ref snapshot, ref places, blocks, is_whole } = copy.freeze()?;
    let (shapes, samples) = (shapes_of(index, user_code), Samples::new(guard, snapshot));
    // A block may have been freed since the snapshot, and its place reused.
    let node_of =
        |it: &Buffer| blocks.find(it.address as usize).filter(|&node| blocks.sizes[node as usize] as u64 >= it.size);
    let sampled: Vec<(Node, &Buffer)> = snapshot.buffers.iter().filter_map(|it| Some((node_of(it)?, it))).collect();

    let source: Source<'_> = &mut |address, bytes| copy.read(address, bytes);
    let mut walk = Walk::new(&shapes, Memory::new(source, cache_bytes(&blocks)), Heap::new(&blocks, is_whole, places));
    for &(node, buffer) in sampled.iter().filter(|it| it.1.size >= sampler::LARGE as u64) {
        let name = Name::new(Role::Sampled, samples.site_of(buffer).title(), UNKNOWN);
        walk.sampled_names.insert(node, shapes.names.add(name));
    }
    walk.run(variables);
    walk.claim_the_rest();
    let (records, mut found, error) = walk.finish();
    let pause = error.map_or_else(|| copy.release(), Err)?;
    drop(blocks);

    let retained = retained::fold(&shapes, &records, &mut found);
    let mut by_group = vec![Vec::new(); retained.tree.groups.len()];
    sampled
        .into_iter()
        .for_each(|(node, buffer)| by_group[retained.tree.group_of[node as usize] as usize].push(buffer));
    let rows = Rows { shapes: &shapes, retained: &retained, samples: &samples, sampled: by_group, user_code };

    let found_bytes: u64 = records.iter().map(|record| record.size as u64).sum();
    let guessed_bytes: u64 = retained.facts.iter().map(|facts| facts.guessed).sum();
    let misfits = Vec::from_iter(shapes.misfits.borrow().iter().map(ToString::to_string));
    let limits = [
        (!index.has_types).then_some(if variables.statics.is_empty() {
            Shortfall::NoSymbols
        } else {
            Shortfall::NoTypes
        }),
        (!is_whole).then_some(Shortfall::NoBlockList),
        (!misfits.is_empty()).then_some(Shortfall::UnknownLayouts { types: misfits }),
    ];
    Ok(Owners {
        unix_ms: snapshot.date.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
        pause_seconds: pause.as_secs_f64(),
        bytes: if is_whole { found_bytes } else { found_bytes.max(snapshot.bytes_in_use) },
        blocks: if is_whole { records.len() as u64 } else { snapshot.stats.blocks_in_use },
        typed_bytes: found_bytes - guessed_bytes,
        guessed_bytes,
        owners: rows.owners(),
        types: rows.types(found.census.iter()),
        tasks: rows.tasks(),
        limits: limits.into_iter().flatten().collect(),
        ..Owners::default()
    })
}
