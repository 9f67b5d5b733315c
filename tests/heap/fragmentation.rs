use crate::common::Case;
use crate::{block, cases, fragmentation};

pub const CASES: &[Case] = cases![fragmentation::freeing_fifteen_blocks_in_sixteen_leaves_most_memory_unused];

fn freeing_fifteen_blocks_in_sixteen_leaves_most_memory_unused() {
    if !cfg!(any(feature = "mimalloc", all(target_os = "linux", target_env = "gnu"))) {
        return assert_eq!(heaptally::fragmentation(), None);
    }
    const BLOCKS: usize = 1 << 17;
    let mut blocks: Vec<Vec<u8>> = (0..BLOCKS).map(|_| block!(1000)).collect();
    blocks.iter_mut().for_each(|block| block.resize(1000, 1));
    let full = heaptally::fragmentation().unwrap();
    assert!(full.ratio() < 0.15 && full.used_bytes >= 1000 * BLOCKS as u64, "{full:?}");
    if cfg!(feature = "mimalloc") {
        let rounding = full.rounding_bytes.unwrap();
        assert!((rounding.value - 24.0 * BLOCKS as f64).abs() < 5.0 * rounding.std_error + 1e6, "{full:?}");
    }

    let blocks: Vec<Vec<u8>> = blocks.into_iter().step_by(16).collect();
    let sparse = heaptally::fragmentation().unwrap();
    assert!((0.88..0.96).contains(&sparse.ratio()), "{sparse:?}");
    assert_eq!(sparse.unused_bytes(), sparse.held_bytes - sparse.used_bytes);
    assert_eq!(sparse.resident_bytes.is_some_and(|bytes| bytes > 1000 * BLOCKS as u64), cfg!(target_os = "linux"));
    drop(blocks);
}
