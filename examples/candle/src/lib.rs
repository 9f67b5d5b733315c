//! The models behind the candle examples, their tests and their benchmark.

pub mod embedder;
pub mod timing;
pub mod trainer;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
