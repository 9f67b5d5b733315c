//! Prints the `dhat` crate's totals for the fixed work.

#[global_allocator]
static ALLOCATOR: dhat::Alloc = dhat::Alloc;

fn main() {
    let _profiler = dhat::Profiler::builder().testing().build();
    peers::fixed_work();
    let stats = dhat::HeapStats::get();
    println!(
        "{} {} {} {} {}",
        stats.total_blocks, stats.total_bytes, stats.curr_blocks, stats.curr_bytes, stats.max_bytes
    );
}
