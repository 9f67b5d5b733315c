//! heaptally. `HEAPTALLY_SAMPLE` picks the mode.

heaptally::install!();

fn main() {
    peers::run(|| heaptally::overhead().own_bytes);
}
