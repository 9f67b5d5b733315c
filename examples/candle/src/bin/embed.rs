//! Embeds the lines of a text file, and shows where the memory goes.
//!
//! `embed FILE [MODEL]`, where the model is a folder or a name on the Hugging Face Hub.

use std::process::ExitCode;

use heaptally_candle_examples::Result;
use heaptally_candle_examples::embedder::{DEFAULT_MODEL, Embedder};

heaptally::install!();

const BATCH: usize = 32;

fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

fn embed() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let file = args.next().ok_or("usage: embed FILE [MODEL]")?;
    let text = std::fs::read_to_string(&file).map_err(|error| format!("cannot read {file}: {error}"))?;
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    if lines.is_empty() {
        return Err(format!("{file} has no text").into());
    }
    let embedder = Embedder::load(args.next().as_deref().unwrap_or(DEFAULT_MODEL))?;

    let (weights, loaded) = (heaptally::tensor::live(), heaptally::snapshot());
    // The model is defined in that crate, so its lines are the ones to show.
    heaptally::set_user_crates(["candle-transformers"]);
    heaptally::reset_peak();
    let embeddings = lines.chunks(BATCH).map(|batch| embedder.embed(batch)).collect::<Result<Vec<_>>>()?;
    let at_peak = heaptally::peak_snapshot().ok_or("nothing was allocated")?;

    let weight_bytes: u64 = weights.iter().map(heaptally::Buffer::size).sum();
    println!("embedded {} lines in {} dimensions", lines.len(), embeddings[0].dim(1)?);
    println!("weights:     {} in {} tensors", mib(weight_bytes), weights.len());
    println!("the rest:    {} (tokenizer and text)", mib(loaded.bytes_in_use() - weight_bytes));
    println!(
        "activations: {} at the peak of {}",
        mib(at_peak.bytes_in_use() - loaded.bytes_in_use()),
        mib(at_peak.stats().peak_bytes_in_use)
    );
    println!("\nwhat sets the peak:");
    at_peak.diff(&loaded).operations().iter().take(2).for_each(|site| println!("{site}"));
    Ok(())
}

fn main() -> ExitCode {
    embed().inspect_err(|error| eprintln!("embed: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
