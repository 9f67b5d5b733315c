//! Programs that take turns at short batches of work, so that a noisy machine slows them alike.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

/// A program that runs one batch for each line that it reads, and answers with two numbers.
pub struct Running(Child);

impl Running {
    /// Starts it, and runs one batch to warm it up.
    pub fn start(command: &mut Command) -> Self {
        let mut running =
            Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("the program starts"));
        running.batch();
        running
    }

    /// Nanoseconds an operation, and the allocator's own bytes.
    pub fn batch(&mut self) -> (f64, f64) {
        let mut line = String::new();
        self.0.stdin.as_mut().expect("a pipe").write_all(b"\n").expect("the program runs");
        BufReader::new(self.0.stdout.as_mut().expect("a pipe")).read_line(&mut line).expect("the program answers");
        let (time, own_bytes) = line.trim().split_once(' ').expect("the program prints two numbers");
        (time.parse().expect("a time"), own_bytes.parse().expect("a size"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.0.wait();
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
