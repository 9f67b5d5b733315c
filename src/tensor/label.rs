//! Attaches labels and lists them.

use std::borrow::Cow;

use super::Tensor;
use crate::engine::cold::Boundary;
use crate::engine::{self, own};
use crate::snapshot::{self, Buffer};

/// A name, and what the tensor's type does not tell. A string converts to one.
#[derive(Clone, Debug)]
pub struct Label<'a> {
    name: Cow<'a, str>,
    shape: Option<Vec<usize>>,
    device: Option<&'a str>,
}

impl<'a> Label<'a> {
    /// A label with this name.
    pub fn new(name: impl Into<Cow<'a, str>>) -> Self {
        Self { name: name.into(), shape: None, device: None }
    }

    /// Gives a flat buffer its shape.
    #[must_use]
    pub fn shape(self, shape: impl AsRef<[usize]>) -> Self {
        let shape = shape.as_ref();
        Self { shape: Some(own(|| shape.to_vec())), ..self }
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

/// What came of a call to [`label`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The block has the label, in place of any that it had.
    Labelled,
    /// The tensor is empty, and has no block.
    Empty,
    /// The tensor's type cannot tell where its block is.
    NoStorage,
    /// heaptally is not the global allocator, so the label could never end.
    NotInstalled,
    /// heaptally had no memory to track the block.
    Dropped,
}

/// Labels the block that holds a tensor's elements. See the [module](super) for an example.
#[inline]
pub fn label<'a>(tensor: &(impl Tensor + ?Sized), label: impl Into<Label<'a>>) -> Outcome {
    attach(&|| tensor.storage(), &label.into())
}

#[inline(never)]
fn attach(storage: &dyn Fn() -> Option<super::Storage>, label: &Label<'_>) -> Outcome {
    if !crate::tally::is_installed() {
        return Outcome::NotInstalled;
    }
    let marker = 0_u8;
    own(|| {
        let Some(storage) = storage() else { return Outcome::NoStorage };
        if storage.bytes == 0 {
            return Outcome::Empty;
        }
        // A block that `storage` itself allocated is ours, and its free would end no label.
        if engine::is_own_block(storage.address) {
            return Outcome::NoStorage;
        }
        // Copied here, so that the label holds none of the program's memory.
        let label = engine::Label {
            name: label.name.as_ref().to_owned(),
            shape: label.shape.as_ref().unwrap_or(&storage.shape).clone(),
            dtype: storage.dtype.clone(),
            device: label.device.unwrap_or(&storage.device).to_owned(),
            era: 0,
        };
        if engine::attach_label(storage.address, storage.bytes, label, Boundary::at(&marker)) {
            Outcome::Labelled
        } else {
            Outcome::Dropped
        }
    })
}

/// The labelled buffers that are live now, largest first.
pub fn live() -> Vec<Buffer> {
    snapshot::labelled_buffers()
}
