//! The system allocator.

fn main() {
    peers::run(|| 0);
}
