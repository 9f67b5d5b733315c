//! jemalloc. `_RJEM_MALLOC_CONF=prof:true` turns its profiler on, at one sample in 512 KiB.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() {
    peers::run(|| 0);
}
