//! What both programs of the benchmark do: one batch of work for each line that they read.

use std::time::Instant;

use crate::Result;
use crate::embedder::{DEFAULT_MODEL, Embedder};
use crate::trainer::Trainer;

pub fn serve() -> Result<()> {
    let mut batch: Box<dyn FnMut() -> Result<()>> = if std::env::args().any(|arg| arg == "train") {
        let mut trainer = Trainer::new(true)?;
        Box::new(move || Ok((0..10).try_for_each(|_| trainer.train_step())?))
    } else {
        let embedder = Embedder::load(DEFAULT_MODEL)?;
        Box::new(move || {
            embedder
                .embed(&["A global allocator that counts every allocation, and names the line that leaks."; 4])
                .map(drop)
        })
    };
    for _ in std::io::stdin().lines() {
        let started = Instant::now();
        batch()?;
        println!("{} {}", started.elapsed().as_nanos(), heaptally::overhead().own_bytes);
    }
    Ok(())
}
