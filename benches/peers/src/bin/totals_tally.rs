//! Prints heaptally's totals for the fixed work, in the order of `totals_dhat`.

heaptally::install!();

fn main() {
    heaptally::reset_peak();
    let before = heaptally::stats();
    peers::fixed_work();
    let after = heaptally::stats();
    println!(
        "{} {} {} {} {}",
        after.num_allocs - before.num_allocs,
        after.bytes_allocated - before.bytes_allocated,
        after.blocks_in_use - before.blocks_in_use,
        after.bytes_in_use - before.bytes_in_use,
        after.peak_bytes_in_use - before.bytes_in_use,
    );
}
