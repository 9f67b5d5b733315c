//! The benchmark's work over heaptally, with labels and a logger that reports every second.

heaptally::install!();

fn main() -> heaptally_candle_examples::Result<()> {
    heaptally::Logger::every(std::time::Duration::from_secs(1))
        .start(|report| drop(std::hint::black_box(report.to_string())))?;
    heaptally_candle_examples::timing::serve()
}
