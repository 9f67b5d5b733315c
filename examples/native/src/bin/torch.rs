//! Trains a small network with `tch`, and keeps each step's hidden layer.

use heaptally::tensor::{self, Storage};
use heaptally_native_examples::{is_fixed, watch};
use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, Reduction, Tensor};

heaptally::install!(malloc);

fn label(values: &Tensor, name: &str) {
    let shape = Vec::from_iter(values.size().into_iter().map(|len| len as usize));
    tensor::label(&Storage::of_c_data(values.data_ptr().cast::<f32>(), values.numel()).shape(shape), name);
}

fn main() {
    let weights = nn::VarStore::new(Device::Cpu);
    let [first, second] =
        [(64, 256), (256, 1)].map(|(from, to)| nn::linear(weights.root(), from, to, Default::default()));
    let mut optimiser = nn::Sgd::default().build(&weights, 0.01).expect("an optimiser");
    let [inputs, targets] = [64, 1].map(|width| Tensor::randn([128, width], (Kind::Float, Device::Cpu)));
    let mut history: Vec<Tensor> = Vec::new();
    label(&second.ws, "second.weight");
    watch(|| {
        let linear = first.forward(&inputs);
        let hidden = linear.relu(); // LEAK
        label(&hidden, "hidden");
        optimiser.backward_step(&second.forward(&hidden).mse_loss(&targets, Reduction::Mean));
        if !is_fixed() {
            history.push(hidden);
        }
    });
}
