//! Trains for three seconds under the logger. `--fixed` keeps a running number in place of the losses.

use std::time::{Duration, Instant};

use heaptally::Logger;
use heaptally_candle_examples::Result;
use heaptally_candle_examples::trainer::Trainer;

heaptally::install!();

fn main() -> Result<()> {
    let fixed = match std::env::args().nth(1).as_deref() {
        None => false,
        Some("--fixed") => true,
        Some(_) => return Err("usage: train [--fixed]".into()),
    };
    let mut trainer = Trainer::new(fixed)?;
    let logger = Logger::every(Duration::from_millis(400))
        .detail(Duration::ZERO..Duration::MAX, 0)
        .start(heaptally::sink::stderr)?;
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(3) {
        trainer.train_step()?;
    }
    logger.cancel();
    println!("{} steps, mean loss {:.3}", trainer.steps(), trainer.mean_loss()?);
    Ok(())
}
