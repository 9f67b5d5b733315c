//! The `dhat` crate, with its default settings.

#[global_allocator]
static ALLOCATOR: dhat::Alloc = dhat::Alloc;

fn main() {
    // Never dropped: writing the profile is no part of the comparison.
    std::mem::forget(dhat::Profiler::new_heap());
    peers::run(|| 0);
}
