//! A network with one hidden layer that guesses the next character from the last few.

use heaptally::tensor;
use ndarray::Array2;

use crate::corpus::SYMBOLS;

pub const HIDDEN: usize = 128;
const CONTEXT: usize = 4;
const BATCH: usize = 128;
const LEARNING_RATE: f32 = 0.5;

pub struct Model {
    input: Array2<f32>,
    output: Array2<f32>,
    random: fastrand::Rng,
}

pub struct Step {
    pub loss: f32,
    pub hidden: Array2<f32>,
}

impl Model {
    pub fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut weights = |name: &str, shape: (usize, usize)| {
            let weights = Array2::from_shape_simple_fn(shape, || 0.3 * (random.f32() - 0.5));
            tensor::label(&weights, name);
            weights
        };
        Self {
            input: weights("input.weight", (CONTEXT * SYMBOLS, HIDDEN)),
            output: weights("output.weight", (HIDDEN, SYMBOLS)),
            random,
        }
    }

    fn forward(&self, contexts: &Array2<f32>) -> (Array2<f32>, Array2<f32>) {
        let hidden = contexts.dot(&self.input).mapv_into(|x| x.max(0.0));
        tensor::label(&hidden, "hidden");
        let mut odds = hidden.dot(&self.output).mapv_into(f32::exp);
        odds.rows_mut().into_iter().for_each(|mut row| row /= row.sum());
        (hidden, odds)
    }

    /// One step of gradient descent, on pieces of `text` picked at random.
    pub fn step(&mut self, text: &[u8]) -> Step {
        let starts: [usize; BATCH] = std::array::from_fn(|_| self.random.usize(..text.len() - CONTEXT));
        let mut contexts = Array2::zeros((BATCH, CONTEXT * SYMBOLS));
        for (row, start) in starts.into_iter().enumerate() {
            (0..CONTEXT).for_each(|place| contexts[[row, place * SYMBOLS + usize::from(text[start + place])]] = 1.0);
        }

        let (hidden, mut error) = self.forward(&contexts);
        let mut loss = 0.0;
        for (row, start) in starts.into_iter().enumerate() {
            let right = &mut error[[row, usize::from(text[start + CONTEXT])]];
            loss -= right.ln() / BATCH as f32;
            *right -= 1.0;
        }

        let hidden_error = error.dot(&self.output.t()) * hidden.mapv(|x| f32::from(x > 0.0));
        self.output.scaled_add(-LEARNING_RATE / BATCH as f32, &hidden.t().dot(&error));
        self.input.scaled_add(-LEARNING_RATE / BATCH as f32, &contexts.t().dot(&hidden_error));
        Step { loss, hidden }
    }
}
