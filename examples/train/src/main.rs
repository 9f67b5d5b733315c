//! Trains a small language model on the text files of a folder, and leaks.
//!
//! ```text
//! cargo run --release -p train -- [--fixed] [--seconds N] [FOLDER]
//! ```
//!
//! The loop keeps recent activations, to report how many hidden units are
//! dead, and forgets to drop the old ones. `--fixed` drops them.

mod corpus;
mod model;

use std::collections::VecDeque;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use heaptally::Logger;
use ndarray::Array2;

use model::Model;

heaptally::install!();

/// How many steps the count of dead units looks back.
const WINDOW: usize = 8;

const USAGE: &str = "usage: train [--fixed] [--seconds N] [FOLDER]";

struct Options {
    folder: PathBuf,
    fixed: bool,
    duration: Duration,
}

fn options() -> Result<Options, Box<dyn Error>> {
    let mut options = Options {
        folder: concat!(env!("CARGO_MANIFEST_DIR"), "/../..").into(),
        fixed: false,
        duration: Duration::from_secs(5),
    };
    let mut args = std::env::args_os().skip(1);
    while let Some(arg) = args.next() {
        match arg.to_str() {
            Some("--fixed") => options.fixed = true,
            Some("--seconds") => {
                let seconds = args.next().and_then(|text| text.to_str()?.parse().ok());
                options.duration = seconds
                    .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
                    .ok_or("--seconds needs a number")?;
            }
            Some(flag) if flag.starts_with('-') => return Err(USAGE.into()),
            _ => options.folder = arg.into(),
        }
    }
    Ok(options)
}

fn dead_units(recent: &VecDeque<Array2<f32>>) -> usize {
    let is_dead = |unit: &usize| recent.iter().rev().take(WINDOW).all(|hidden| hidden.column(*unit).sum() == 0.0);
    (0..model::HIDDEN).filter(is_dead).count()
}

fn train() -> Result<(), Box<dyn Error>> {
    let options = options()?;
    let text = corpus::read(&options.folder)?;
    println!("training on {} characters from {}", text.len(), options.folder.display());

    let mut model = Model::new();
    let logger = Logger::every(Duration::from_millis(500))
        .detail(Duration::ZERO..Duration::MAX, 1)
        .start(heaptally::sink::stderr)?;

    let (started, mut recent, mut steps, mut loss) = (Instant::now(), VecDeque::new(), 0, 0.0);
    while started.elapsed() < options.duration {
        let step = model.step(&text);
        recent.push_back(step.hidden);
        if options.fixed && recent.len() > WINDOW {
            recent.pop_front();
        }
        steps += 1;
        loss += (step.loss - loss) / (steps as f32).min(20.0);
    }

    logger.cancel();
    println!("{steps} steps, loss {loss:.2}, {} of {} hidden units dead", dead_units(&recent), model::HIDDEN);
    Ok(())
}

fn main() -> ExitCode {
    train().map_or_else(
        |error| {
            eprintln!("train: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
