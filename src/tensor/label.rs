//! Attaches labels and lists them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Mutex;

use super::{Storage, Tensor};
use crate::capture::{self, ExternalKind};
use crate::engine::{self, Boundary, RecursionGuard, guarded};
use crate::model::{Buffer, TensorData, largest_first};
use crate::sys;

/// A name, and what the tensor's type does not tell. A string converts to one.
#[derive(Clone, Debug)]
pub struct Label<'a> {
    name: Cow<'a, str>,
    shape: Option<Vec<usize>>,
    dtype: Option<&'a str>,
    device: Option<&'a str>,
}

impl<'a> Label<'a> {
    /// A label with this name.
    pub fn new(name: impl Into<Cow<'a, str>>) -> Self {
        Self { name: name.into(), shape: None, dtype: None, device: None }
    }

    /// Gives a flat buffer its shape.
    #[must_use]
    pub fn shape(self, shape: impl AsRef<[usize]>) -> Self {
        let shape = shape.as_ref();
        Self { shape: Some(guarded(|_| shape.to_vec())), ..self }
    }

    /// Names the element type, for a buffer of raw bytes.
    #[must_use]
    pub fn dtype(self, dtype: &'a str) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Combines this label with what the tensor tells about one of its parts.
    pub(super) fn describe(&self, _: &RecursionGuard, part: &str, storage: Option<&Storage>) -> TensorData {
        let shape = self.shape.as_ref().or(storage.map(|storage| &storage.shape)).cloned().unwrap_or_default();
        let elements = shape.iter().fold(1_usize, |product, &len| product.saturating_mul(len));
        // If the label gives another element type, its shape says nothing about the bytes, so a view cannot be
        // detected.
        let whole = storage.filter(|storage| elements < storage.len && self.dtype.is_none());
        TensorData {
            name: [&*self.name, part].join(if self.name.is_empty() || part.is_empty() { "" } else { "." }),
            dtype: self.dtype.or(storage.map(|storage| &*storage.dtype)).unwrap_or_default().to_owned(),
            device: self.device.or(storage.map(|storage| &*storage.device)).unwrap_or_default().to_owned(),
            view: whole.map(|whole| ((elements * whole.element_size) as u64, whole.bytes as u64)),
            shape,
        }
    }

    /// Counts the buffer under another device than `cpu`.
    #[must_use]
    pub fn device(self, device: &'a str) -> Self {
        Self { device: Some(device), ..self }
    }
}

impl<'a> From<&'a str> for Label<'a> {
    fn from(name: &'a str) -> Self {
        Self::new(name)
    }
}

impl<'a> From<&'a String> for Label<'a> {
    fn from(name: &'a String) -> Self {
        Self::new(name)
    }
}

impl From<String> for Label<'_> {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

/// The result of [`label`]. The variants are ordered from best to worst, and a collection gives the worst result
/// of its tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Outcome {
    /// The tensor is empty, and has no block.
    Empty,
    /// The block has the label, in place of any that it had.
    Labelled,
    /// The tensor's type cannot tell where its block is. The first time, the reason goes to standard error.
    NoStorage,
    /// heaptally is not the global allocator, so the label could never end.
    NotInstalled,
    /// heaptally had no room for the label, or no memory to track the block.
    Dropped,
}

/// Labels the block that holds a tensor's elements. See the [module](super) for an example.
#[inline]
pub fn label<'a>(tensor: &(impl Tensor + ?Sized), label: impl Into<Label<'a>>) -> Outcome {
    attach(&tensor, &label.into())
}

#[inline(never)]
fn attach(tensor: &dyn Tensor, label: &Label<'_>) -> Outcome {
    if !crate::allocator::is_installed() {
        return Outcome::NotInstalled;
    }
    let mut outcome = Outcome::Empty;
    let boundary = Boundary::at(&outcome);
    let attach_part = |guard: &RecursionGuard, part: &str, storage: Option<Storage>| {
        if storage.as_ref().is_some_and(|storage| storage.bytes == 0) {
            return Outcome::Empty;
        }
        // A block that the `Tensor` impl has just allocated is in the arena. Its free would not end a label.
        let storage = storage.and_then(|it| it.in_whole_block(guard)).filter(|it| !engine::is_internal(it.address));
        let Some(storage @ Storage { source, address, bytes, .. }) = &storage else { return Outcome::NoStorage };
        let label = capture::to_label(guard, label.describe(guard, part, Some(storage)));
        let attach = |label| engine::attach_label(guard, *source, *address, *bytes, label, boundary);
        if label.is_some_and(attach) { Outcome::Labelled } else { Outcome::Dropped }
    };
    guarded(|guard| tensor.parts(&mut |part, storage| outcome = outcome.max(attach_part(guard, part, storage))));
    if outcome == Outcome::NoStorage {
        guarded(|_| warn_once(&label.name, tensor.why_no_storage()));
    }
    outcome
}

/// Most callers ignore the outcome, so each reason is also told once on standard error.
fn warn_once(name: &str, reason: &'static str) {
    static TOLD: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if engine::without_fork_briefly(|| sys::lock(&TOLD).insert(reason)) {
        sys::write_stderr(&format!("heaptally: cannot label {name:?}, or others like it: {reason}\n"));
    }
}

/// The labelled buffers that are live now, [`External`](super::External) ones included, largest first.
///
/// See the [module](super) for an example.
pub fn live() -> Vec<Buffer> {
    guarded(|guard| {
        let mut buffers = capture::labelled_buffers(guard, sys::now());
        buffers.extend(capture::external_buffers(guard, ExternalKind::Buffer, sys::now()));
        largest_first(&mut buffers, |buffer| buffer.size() as f64);
        buffers
    })
}
