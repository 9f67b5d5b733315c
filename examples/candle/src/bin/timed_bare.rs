//! The benchmark's work over bare mimalloc.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> heaptally_candle_examples::Result<()> {
    heaptally_candle_examples::timing::serve()
}
