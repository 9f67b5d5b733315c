//! The candle example, which keeps each step's loss.

#[allow(dead_code)]
#[path = "../../../examples/candle/src/trainer.rs"]
mod trainer;

pub const CASES: &[(&str, fn())] = &[("candle", train)];

fn train() {
    let mut trainer = trainer::Trainer::new(false).expect("a network");
    (0..crate::count()).for_each(|_| trainer.train_step().expect("a step"));
    crate::wait_and(|| trainer.forget_losses());
}
