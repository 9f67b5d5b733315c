//! Bare mimalloc: what every ratio is taken to.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    peers::run(|| 0);
}
