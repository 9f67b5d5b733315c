//! Gates the memory of heaptally's own snapshot and diff code.
//!
//! ```text
//! cargo bench --manifest-path benches/gate/Cargo.toml --profile dev --bench memory
//! ```
//!
//! That code allocates from a private arena, which no figure includes. So the
//! code under test is a second, independent copy of the crate: to the real one,
//! which is the global allocator, that is an ordinary library.

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::ExitCode;

use heaptally::Bench;
use heaptally::bench::{Case, Tolerance};
use under_test::{Sampling, Snapshot, Tally};

#[global_allocator]
static GATE: heaptally::Tally<System> = heaptally::Tally::system();

/// Not the global allocator, so it holds only the blocks of a [`Heap`].
static UNDER_TEST: Tally<System> = Tally::system();

const BLOCK: Layout = Layout::new::<[u64; 8]>();

struct Heap(Vec<*mut u8>);

impl Heap {
    fn of(blocks: usize) -> Self {
        // SAFETY: the size is not zero.
        Self((0..blocks).map(|_| unsafe { UNDER_TEST.alloc(BLOCK) }).collect())
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: each block was allocated above with this layout.
        self.0.iter().for_each(|&block| unsafe { UNDER_TEST.dealloc(block, BLOCK) });
    }
}

fn two_snapshots(blocks: usize) -> [Snapshot; 2] {
    let (_kept, freed) = (Heap::of(blocks), Heap::of(blocks / 2));
    let earlier = under_test::snapshot();
    drop(freed);
    let _new = Heap::of(blocks / 2);
    [earlier, under_test::snapshot()]
}

fn main() -> ExitCode {
    const SIZES: [usize; 3] = [500, 5000, 50_000];
    under_test::set_sampling(Sampling::All);
    heaptally::set_user_crates(["under_test"]);
    // The histograms' sizes follow how long blocks lived, and stacks differ with the compiler.
    Bench::new()
        .tolerance(Tolerance::percent(2.0).bytes(48 << 10).allocs(40))
        .runs(2)
        .with(Case::with_sizes("snapshot", SIZES, Heap::of, |_heap| under_test::snapshot()))
        .with(Case::with_sizes("diff", SIZES, two_snapshots, |[earlier, later]| later.diff(&earlier)))
        .run()
}
