//! A training loop with the classic leak: it keeps each step's loss, and with it that step's whole graph.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Linear, Optimizer, SGD, VarBuilder, VarMap};
use heaptally::tensor;

const BATCH: usize = 256;
const INPUTS: usize = 64;
const HIDDEN: usize = 256;

struct Network {
    first: Linear,
    second: Linear,
    head: Linear,
}

impl Module for Network {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let hidden = self.first.forward(input)?.relu()?;
        let hidden = self.second.forward(&hidden)?.relu()?;
        self.head.forward(&hidden)
    }
}

/// Learns the length of a vector.
pub struct Trainer {
    network: Network,
    optimiser: SGD,
    fixed: bool,
    losses: Vec<Tensor>,
    loss_sum: f32,
    steps: usize,
}

impl Trainer {
    pub fn new(fixed: bool) -> Result<Self> {
        let variables = VarMap::new();
        let builder = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
        let network = Network {
            first: candle_nn::linear(INPUTS, HIDDEN, builder.pp("first"))?,
            second: candle_nn::linear(HIDDEN, HIDDEN, builder.pp("second"))?,
            head: candle_nn::linear(HIDDEN, 1, builder.pp("head"))?,
        };
        tensor::label(&variables, "net");
        Ok(Self {
            network,
            optimiser: SGD::new(variables.all_vars(), 1e-3)?,
            fixed,
            losses: Vec::new(),
            loss_sum: 0.0,
            steps: 0,
        })
    }

    pub fn train_step(&mut self) -> Result<()> {
        let input = Tensor::rand(-1_f32, 1.0, (BATCH, INPUTS), &Device::Cpu)?;
        tensor::label(&input, "batch");
        let length = input.sqr()?.sum_keepdim(1)?.sqrt()?;
        let loss = candle_nn::loss::mse(&self.network.forward(&input)?, &length)?;
        self.optimiser.backward_step(&loss)?;
        self.steps += 1;
        if self.fixed {
            self.loss_sum += loss.to_scalar::<f32>()?;
        } else {
            self.losses.push(loss);
        }
        Ok(())
    }

    /// Drops the losses that were kept, and their graphs with them.
    pub fn forget_losses(&mut self) {
        self.losses = Vec::new();
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    pub fn mean_loss(&self) -> Result<f32> {
        let kept = self.losses.iter().map(Tensor::to_scalar::<f32>).sum::<Result<f32>>()?;
        Ok((self.loss_sum + kept) / self.steps as f32)
    }
}
