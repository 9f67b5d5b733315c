//! Guards for memory and handles that the allocator never sees.

use super::Label;
use crate::capture::{self, ExternalKind};
use crate::engine::{Boundary, guarded};
use crate::model::{Buffer, DeviceTotal, TensorData};
use crate::sys;

/// Registers a buffer outside the Rust heap, for as long as the guard lives:
/// one on a GPU, in libtorch, or in a mapped file. Keep it beside the buffer.
///
/// It gets a stack and an age as a tracked block does, and can be a suspect.
/// Its bytes are totalled by device, and are in no heap figure.
///
/// ```
/// use heaptally::tensor::{self, External, Label};
///
/// let guard = External::new("cuda:0", 4096, Label::new("kv").shape([2, 1024]).dtype("f16"));
/// assert_eq!((tensor::devices()[0].device.as_str(), tensor::devices()[0].bytes), ("cuda:0", 4096));
/// drop(guard);
/// assert_eq!((tensor::devices()[0].bytes, tensor::devices()[0].peak_bytes), (0, Some(4096)));
/// ```
#[derive(Debug)]
#[must_use = "the buffer is retired when the guard is dropped"]
pub struct External(usize);

impl External {
    /// Registers `bytes` on `device`.
    #[inline]
    pub fn new<'a>(device: &str, bytes: usize, label: impl Into<Label<'a>>) -> Self {
        Self(register(ExternalKind::Buffer, device, bytes, &label.into()))
    }
}

impl Drop for External {
    fn drop(&mut self) {
        capture::unregister(ExternalKind::Buffer, self.0);
    }
}

/// Registers an object that has no buffer, such as a stream, an event or a set
/// of tensor options, for as long as the guard lives.
///
/// ```
/// use heaptally::tensor::{self, Handle};
///
/// let guard = Handle::new("TensorOptions");
/// assert_eq!(tensor::handles()[0].tensor().unwrap().name(), "TensorOptions");
/// ```
#[derive(Debug)]
#[must_use = "the handle is retired when the guard is dropped"]
pub struct Handle(usize);

impl Handle {
    /// Registers one handle of this kind.
    #[inline]
    pub fn new(kind: &str) -> Self {
        Self(register(ExternalKind::Handle, "cpu", 0, &kind.into()))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        capture::unregister(ExternalKind::Handle, self.0);
    }
}

#[inline(never)]
fn register(kind: ExternalKind, device: &str, bytes: usize, label: &Label<'_>) -> usize {
    let marker = 0_u8;
    guarded(|guard| {
        let tensor = TensorData { device: device.to_owned(), ..label.describe(guard, "", None) };
        capture::register(guard, kind, bytes, tensor, Boundary::at(&marker))
    })
}

/// The live [`Handle`]s, oldest first. Each is a buffer of no bytes, with its kind for a name.
///
/// See [`Handle`] for an example.
pub fn handles() -> Vec<Buffer> {
    guarded(|guard| capture::external_buffers(guard, ExternalKind::Handle, sys::now()))
}

/// Labelled tensors on the heap by device, and then [`External`] buffers by device, with their peaks.
///
/// ```
/// let _cache = heaptally::tensor::External::new("cuda:0", 4096, "kv");
/// assert_eq!(heaptally::tensor::devices()[0].bytes, 4096);
/// ```
pub fn devices() -> Vec<DeviceTotal> {
    guarded(|guard| capture::device_totals(guard, &capture::labelled_buffers(guard, sys::now())))
}
