use crate::common::Case;
use crate::{block, cases, fragmentation};

pub const CASES: &[Case] = cases![
    fragmentation::freeing_fifteen_blocks_in_sixteen_leaves_most_memory_unused,
    #[cfg(all(target_os = "linux", feature = "mimalloc"))]
    fragmentation::a_block_that_was_never_written_is_held_and_not_resident,
    #[cfg(all(target_os = "linux", feature = "mimalloc"))]
    fragmentation::an_idle_program_that_is_watched_gives_a_freed_burst_back,
];

fn freeing_fifteen_blocks_in_sixteen_leaves_most_memory_unused() {
    if !cfg!(any(feature = "mimalloc", all(target_os = "linux", target_env = "gnu"))) {
        return assert_eq!(heaptally::fragmentation(), None);
    }
    const BLOCKS: usize = 1 << 17;
    heaptally::set_sampling(heaptally::Sampling::All);
    let mut blocks: Vec<Vec<u8>> = Vec::with_capacity(BLOCKS);
    let empty = heaptally::fragmentation().unwrap();
    blocks.extend((0..BLOCKS).map(|_| block!(1000)));
    blocks.iter_mut().for_each(|block| block.resize(1000, 1));
    let full = heaptally::fragmentation().unwrap();
    assert!(full.ratio() < 0.15 && full.used_bytes >= 1000 * BLOCKS as u64, "{full:?}");
    if cfg!(feature = "mimalloc") {
        // mimalloc gives 1,024 bytes for each 1,000.
        let [before, after] = [empty, full].map(|heap| heap.rounding_bytes.unwrap());
        assert_eq!((after.value - before.value, after.std_error), (24.0 * BLOCKS as f64, 0.0));
    }

    blocks.chunks_mut(16).for_each(|sixteen| sixteen[1..].fill_with(Vec::new));
    let sparse = heaptally::fragmentation().unwrap();
    assert!((0.88..0.96).contains(&sparse.ratio()), "{sparse:?}");
    // Every page keeps a live block, so all that was freed is now unused. glibc counts 1,008 bytes a block.
    let (freed, newly_unused) = (15_000 * BLOCKS as u64 / 16, sparse.unused_bytes() - full.unused_bytes());
    assert!((freed..freed + freed / 100).contains(&newly_unused), "{full:?} {sparse:?}");
    assert_eq!(sparse.resident_bytes.is_some_and(|bytes| bytes > 1000 * BLOCKS as u64), cfg!(target_os = "linux"));
    drop(blocks);
}

#[cfg(all(target_os = "linux", feature = "mimalloc"))]
fn a_block_that_was_never_written_is_held_and_not_resident() {
    let _kept = (block!(200 << 20), std::hint::black_box(vec![1_u8; 50 << 20]));
    let heap = heaptally::fragmentation().unwrap();
    assert!(
        heap.held_bytes >= 250 << 20 && (50 << 20..70 << 20).contains(&heap.held_resident_bytes.unwrap()),
        "{heap:?}"
    );
}

#[cfg(all(target_os = "linux", feature = "mimalloc"))]
fn an_idle_program_that_is_watched_gives_a_freed_burst_back() {
    let burst = || drop(std::hint::black_box(vec![vec![1_u8; 1000]; 50_000]));
    let _logger = heaptally::Logger::every(std::time::Duration::from_millis(100)).start(|_| ()).unwrap();
    [(); 4].map(|()| std::thread::spawn(burst)).into_iter().for_each(|thread| thread.join().unwrap());
    let resident = || heaptally::fragmentation().unwrap().held_resident_bytes.unwrap();
    crate::common::eventually("the purge", || resident() < 20 << 20);
}
