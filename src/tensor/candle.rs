//! Labels and values for candle's tensors.

use std::borrow::Cow;

use candle_core::quantized::{QMatMul, QTensor};
use candle_core::{CpuStorage, Device, DeviceLocation, Storage as Kind, Var};
use candle_nn::VarMap;

use super::monitor::{Element, Parameters, Values};
use super::{External, Label, Probe, Storage, Tensor, Timeline};
use crate::engine::guarded;

/// Applies `$numbers` to a storage's `Vec` of numbers, or `$packed` to its `Vec` of packed bytes.
macro_rules! with_vec {
    ($storage:expr, |$vec:ident| $numbers:expr, $packed:expr) => {
        match $storage {
            CpuStorage::U8($vec) => $numbers,
            CpuStorage::U32($vec) => $numbers,
            CpuStorage::I16($vec) => $numbers,
            CpuStorage::I32($vec) => $numbers,
            CpuStorage::I64($vec) => $numbers,
            CpuStorage::BF16($vec) => $numbers,
            CpuStorage::F16($vec) => $numbers,
            CpuStorage::F32($vec) => $numbers,
            CpuStorage::F64($vec) => $numbers,
            CpuStorage::F8E4M3($vec) => $numbers,
            CpuStorage::F6E2M3($vec) | CpuStorage::F6E3M2($vec) | CpuStorage::F4($vec) | CpuStorage::F8E8M0($vec) => {
                $packed
            }
        }
    };
}

/// Clones and views share a storage, which has one label: the last one given.
/// A tensor on a GPU has no storage on the heap: see [`External::of_candle`].
impl Tensor for candle_core::Tensor {
    fn storage(&self) -> Option<Storage> {
        let (storage, _) = self.storage_and_layout();
        let Kind::Cpu(storage) = &*storage else { return None };
        Some(with_vec!(storage, |vec| vec.storage(), vec.storage())?.shape(self.dims()).dtype(self.dtype().as_str()))
    }

    fn why_no_storage(&self) -> &'static str {
        ON_GPU
    }
}

const ON_GPU: &str =
    "candle does not tell when a GPU buffer is freed; keep an `External::of_candle` guard beside the tensor";

impl Tensor for QTensor {
    fn storage(&self) -> Option<Storage> {
        // On a GPU, `data` would copy the tensor.
        let Some(Ok(Cow::Borrowed(bytes))) = self.device().is_cpu().then(|| self.data()) else { return None };
        // The elements are packed into blocks, so their count says nothing about the bytes.
        let storage = Storage { len: 0, ..Storage::of_block(bytes) };
        Some(storage.shape(self.shape().dims()).dtype(&format!("{:?}", self.dtype()).to_lowercase()))
    }

    fn why_no_storage(&self) -> &'static str {
        "candle does not tell when a GPU buffer is freed; keep an `External` guard of `storage_size_in_bytes()` beside the tensor"
    }
}

impl Tensor for QMatMul {
    fn storage(&self) -> Option<Storage> {
        weights(self).storage()
    }

    fn why_no_storage(&self) -> &'static str {
        weights(self).why_no_storage()
    }
}

fn weights(layer: &QMatMul) -> &dyn Tensor {
    match layer {
        QMatMul::QTensor(weights) => weights,
        QMatMul::Tensor(weights) | QMatMul::TensorF16(weights) => weights,
    }
}

impl External {
    /// Registers a candle tensor that is on a GPU, with its device, bytes, shape and element type.
    #[inline]
    pub fn of_candle(tensor: &candle_core::Tensor, name: &str) -> Self {
        let device = guarded(|_| match tensor.device().location() {
            DeviceLocation::Cpu => "cpu".to_owned(),
            DeviceLocation::Cuda { gpu_id } => format!("cuda:{gpu_id}"),
            DeviceLocation::Metal { gpu_id } => format!("metal:{gpu_id}"),
        });
        let label = Label::new(name).shape(tensor.dims()).dtype(tensor.dtype().as_str());
        Self::new(&device, tensor.bytes() as usize, label)
    }
}

/// `Var::set` writes into the same storage, so the label outlives optimiser steps.
impl Tensor for Var {
    fn storage(&self) -> Option<Storage> {
        self.as_tensor().storage()
    }

    fn why_no_storage(&self) -> &'static str {
        ON_GPU
    }
}

/// Labels each variable with its own name, after the name given and a dot.
impl Tensor for VarMap {
    fn storage(&self) -> Option<Storage> {
        None
    }

    fn parts(&self, visit: &mut dyn FnMut(&str, Option<Storage>)) {
        crate::sys::lock(self.data()).parts(visit);
    }

    fn why_no_storage(&self) -> &'static str {
        ON_GPU
    }
}

impl Values for candle_core::Tensor {
    fn read(&self, visit: &mut dyn FnMut(f64)) -> bool {
        if !self.device().is_cpu() {
            return self.detach().to_device(&Device::Cpu).is_ok_and(|copy| copy.read(visit));
        }
        let (storage, layout) = self.storage_and_layout();
        let Kind::Cpu(storage) = &*storage else { return false };
        with_vec!(
            storage,
            |vec| match layout.contiguous_offsets() {
                _ if self.elem_count() == 0 => {}
                Some((start, end)) => vec[start..end].iter().for_each(|value| visit(value.to_f64())),
                None => self.strided_index().for_each(|index| visit(vec[index].to_f64())),
            },
            return vec.is_empty()
        );
        true
    }

    fn bytes(&self) -> u64 {
        // Packed types have no whole number of bytes to an element.
        match self.dtype().size_in_bytes() {
            0 => self.storage().map_or(0, |storage| storage.bytes as u64),
            size => (size * self.elem_count()) as u64,
        }
    }
}

impl Values for Var {
    fn read(&self, visit: &mut dyn FnMut(f64)) -> bool {
        self.as_tensor().read(visit)
    }

    fn bytes(&self) -> u64 {
        self.as_tensor().bytes()
    }
}

impl Parameters for VarMap {
    fn each(&self, visit: &mut dyn FnMut(&str, &dyn Values)) {
        crate::sys::lock(self.data()).iter().for_each(|(name, var)| visit(name, var));
    }
}

/// A candle module that shows its input and output to a [`Monitor`](super::Monitor). See [`Probe::wrap`].
#[derive(Clone, Debug)]
pub struct Watched<M> {
    module: M,
    name: String,
    probe: Probe,
}

impl Probe {
    /// Wraps a module, so that each call gives `name.output`, and `name.input` if inputs are watched.
    pub fn wrap<M: candle_core::Module>(&self, name: &str, module: M) -> Watched<M> {
        Watched { module, name: name.to_owned(), probe: self.clone() }
    }
}

impl<M> Watched<M> {
    /// The module inside.
    pub fn inner(&self) -> &M {
        &self.module
    }
}

impl<M: candle_core::Module> candle_core::Module for Watched<M> {
    fn forward(&self, input: &candle_core::Tensor) -> candle_core::Result<candle_core::Tensor> {
        if !self.probe.is_active() {
            return self.module.forward(input);
        }
        self.probe.input(&self.name, input);
        self.module.forward(input).inspect(|output| self.probe.output(&self.name, output))
    }
}

/// A candle module that records each call on a [`Timeline`]. See [`Timeline::wrap`].
#[derive(Clone, Debug)]
pub struct Timed<M> {
    module: M,
    name: String,
    timeline: Timeline,
}

impl Timeline {
    /// Wraps a module, so that each call is a node. It depends on the wrapped
    /// module that made its input, or failing that on its thread's last node.
    pub fn wrap<M: candle_core::Module>(&self, name: &str, module: M) -> Timed<M> {
        Timed { module, name: name.to_owned(), timeline: self.clone() }
    }
}

impl<M> Timed<M> {
    /// The module inside.
    pub fn inner(&self) -> &M {
        &self.module
    }
}

impl<M: candle_core::Module> candle_core::Module for Timed<M> {
    fn forward(&self, input: &candle_core::Tensor) -> candle_core::Result<candle_core::Tensor> {
        let key = |tensor: &candle_core::Tensor| {
            use std::hash::BuildHasher;
            std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(tensor.id())
        };
        let node = self.timeline.node(&self.name, self.timeline.source_of(key(input)).as_slice());
        self.module.forward(input).inspect(|output| self.timeline.set_source(key(output), &node))
    }
}
