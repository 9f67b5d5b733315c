//! Sentence embeddings from a BERT model.

use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

use crate::Result;

pub const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const MOST_TOKENS: usize = 128;

/// One of a model's files. `model` is a folder, or else a name on the Hugging Face Hub.
pub fn model_file(model: &str, file: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        let path = Path::new(model).join(file);
        return if path.is_file() { Ok(path) } else { Err(format!("the folder {model} has no {file}").into()) };
    }
    let hub = hf_hub::api::sync::ApiBuilder::from_env().with_progress(false).with_retries(3).build()?;
    Ok(hub
        .model(model.to_owned())
        .get(file)
        .map_err(|error| format!("{model} is no folder, and its {file} cannot be fetched: {error}"))?)
}

pub struct Embedder {
    model: BertModel,
    tokenizer: Tokenizer,
}

impl Embedder {
    pub fn load(model: &str) -> Result<Self> {
        let config: Config = serde_json::from_slice(&std::fs::read(model_file(model, "config.json")?)?)?;
        let mut tokenizer = Tokenizer::from_file(model_file(model, "tokenizer.json")?)?;
        tokenizer
            .with_padding(Some(PaddingParams::default()))
            .with_truncation(Some(TruncationParams { max_length: MOST_TOKENS, ..Default::default() }))?;

        // The model shares these storages. The labels of those that it does not use end here.
        let weights = candle_core::safetensors::load(model_file(model, "model.safetensors")?, &Device::Cpu)?;
        heaptally::tensor::label(&weights, "");
        let model = BertModel::load(VarBuilder::from_tensors(weights, DType::F32, &Device::Cpu), &config)?;
        Ok(Self { model, tokenizer })
    }

    /// One row of length 1 for each sentence.
    pub fn embed(&self, sentences: &[&str]) -> Result<Tensor> {
        let encoded = self.tokenizer.encode_batch(sentences.to_vec(), true)?;
        let stack = |part: fn(&tokenizers::Encoding) -> &[u32]| {
            Tensor::new(encoded.iter().map(part).collect::<Vec<&[u32]>>(), &Device::Cpu)
        };
        let (tokens, mask) = (stack(tokenizers::Encoding::get_ids)?, stack(tokenizers::Encoding::get_attention_mask)?);
        let states = self.model.forward(&tokens, &tokens.zeros_like()?, Some(&mask))?;
        let sums = states.broadcast_mul(&mask.to_dtype(DType::F32)?.unsqueeze(2)?)?.sum(1)?;
        Ok(sums.broadcast_div(&sums.sqr()?.sum_keepdim(1)?.sqrt()?)?)
    }
}
