//! heaptally, with C's allocations counted. `HEAPTALLY_SAMPLE` picks the mode.

heaptally::install!(malloc);

fn main() {
    peers::run(|| heaptally::overhead().own_bytes);
}
