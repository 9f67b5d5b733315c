//! The `heapscope` crate, which records every block and walks frame pointers.

#[global_allocator]
static ALLOCATOR: heapscope::Alloc<mimalloc::MiMalloc> = heapscope::Alloc::new(mimalloc::MiMalloc);

fn main() {
    let profiler = heapscope::Profiler::builder().no_output().build().expect("a build with frame pointers");
    peers::run(|| 0);
    drop(profiler);
}
