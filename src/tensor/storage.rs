//! Finds the heap block behind a tensor.

use std::any::type_name;
use std::collections::HashMap;
use std::sync::Arc;

use crate::allocator::malloc;
use crate::capture;
use crate::engine::{RecursionGuard, Source};

/// A type that owns a heap block, and so can be [labelled](super::label).
///
/// ```
/// use heaptally::tensor::{Storage, Tensor};
///
/// struct Image {
///     pixels: Vec<u8>,
///     width: usize,
/// }
///
/// impl Tensor for Image {
///     fn storage(&self) -> Option<Storage> {
///         let shape = [self.pixels.len() / self.width, self.width];
///         Some(self.pixels.storage()?.shape(shape))
///     }
/// }
/// ```
pub trait Tensor {
    /// The block that holds the elements, or `None` if it cannot be found.
    /// It must be one that `self` owns already: a label on any other might never end.
    fn storage(&self) -> Option<Storage>;

    /// Shows `visit` each block, with what to add to the label's name. A
    /// collection of tensors overrides this; a single tensor has one part, with no name.
    fn parts(&self, visit: &mut dyn FnMut(&str, Option<Storage>)) {
        visit("", self.storage());
    }

    /// What to tell the user when a part has no storage: why not, and what to do instead.
    fn why_no_storage(&self) -> &'static str {
        "its type cannot tell where its block is"
    }
}

/// A tensor's heap block, with its shape, element type and device. To get one, call [`Tensor::storage`] on the
/// `Vec` or boxed slice that owns the block, or [`of_block`](Self::of_block) if you have only a slice. Then set
/// the rest with the methods below.
#[derive(Clone, Debug)]
pub struct Storage {
    pub(super) address: usize,
    pub(super) bytes: usize,
    pub(super) source: Source,
    /// How many elements the block holds, and the size of each.
    pub(super) len: usize,
    pub(super) element_size: usize,
    pub(super) shape: Vec<usize>,
    pub(super) dtype: String,
    pub(super) device: String,
}

impl Storage {
    pub(super) fn of<T>(start: *const T, capacity: usize, len: usize) -> Self {
        let name = type_name::<T>();
        let path_len = name.split('<').next().and_then(|path| path.rfind("::")).map_or(0, |at| at + 2);
        let is_path = name.starts_with(char::is_alphabetic);
        Self {
            address: start.addr(),
            bytes: capacity.saturating_mul(size_of::<T>()),
            source: Source::Rust,
            len,
            element_size: size_of::<T>(),
            shape: vec![len],
            dtype: name[if is_path { path_len } else { 0 }..].to_owned(),
            device: "cpu".to_owned(),
        }
    }

    /// For a type that shows its block only as a slice. The slice must start
    /// where a live block of the global allocator does, and should span it: a
    /// label on anything else never ends.
    pub fn of_block<T>(block: &[T]) -> Self {
        Self::of(block.as_ptr(), block.len(), block.len())
    }

    /// For a tensor of `len` elements that C or C++ code has allocated, such as one of `tch` or `ort`. It needs
    /// [`install!(malloc)`](crate::install). The label ends when C frees the block.
    ///
    /// heaptally finds the block that `data` points into, and reads none of the elements. If the tensor is a view, or
    /// comes from a library's own pool, the label goes on the whole block.
    ///
    /// ```
    /// use heaptally::tensor::{self, Storage};
    ///
    /// heaptally::install!(malloc);
    ///
    /// # fn main() {
    /// // SAFETY: `calloc` has no conditions.
    /// let data = unsafe { libc::calloc(6, 4) }.cast::<f32>();
    /// tensor::label(&Storage::of_c_data(data, 6).shape([2, 3]), "logits");
    /// # }
    /// ```
    pub fn of_c_data<T>(data: *const T, len: usize) -> Self {
        Self { source: Source::C, ..Self::of(data, len, len) }
    }

    /// Widens a storage of C's to its whole block. `None` if it is in no counted block.
    pub(super) fn in_whole_block(self, guard: &RecursionGuard) -> Option<Self> {
        if self.source == Source::Rust {
            return Some(self);
        }
        let untracked = || Some(self.address..self.address + malloc::block_size_at(self.address, self.bytes)?);
        let block = capture::tracked_block_at(guard, self.address, &untracked).filter(|_| malloc::is_counted())?;
        // The few bytes that an allocator adds make no view.
        let len = if block.len() / 2 > self.bytes + 256 { block.len() / self.element_size } else { self.len };
        Some(Self { address: block.start, bytes: block.len(), len, ..self })
    }

    /// Sets the shape.
    #[must_use]
    pub fn shape(self, shape: impl AsRef<[usize]>) -> Self {
        Self { shape: shape.as_ref().to_vec(), ..self }
    }

    /// Sets the name of the element type.
    #[must_use]
    pub fn dtype(self, dtype: &str) -> Self {
        Self { dtype: dtype.to_owned(), ..self }
    }

    /// Sets the size of one element, for a block of raw bytes, so that a view of part of it is told from the whole.
    #[must_use]
    pub fn element_size(self, bytes: usize) -> Self {
        Self { len: self.len * self.element_size / bytes.max(1), element_size: bytes, ..self }
    }

    /// Sets the name of the device.
    #[must_use]
    pub fn device(self, device: &str) -> Self {
        Self { device: device.to_owned(), ..self }
    }
}

impl Tensor for Storage {
    fn storage(&self) -> Option<Storage> {
        Some(self.clone())
    }

    fn why_no_storage(&self) -> &'static str {
        match malloc::is_counted() {
            true => {
                "its data is in no block of `malloc`, or is a view of a small one. For a GPU's memory, use `External`"
            }
            false => "C's allocations are not counted. Write `heaptally::install!(malloc);`",
        }
    }
}

impl<T> Tensor for Vec<T> {
    fn storage(&self) -> Option<Storage> {
        Some(Storage::of(self.as_ptr(), self.capacity(), self.len()))
    }
}

impl<T> Tensor for Box<[T]> {
    fn storage(&self) -> Option<Storage> {
        Some(Storage::of(self.as_ptr(), self.len(), self.len()))
    }
}

macro_rules! forward {
    ($($pointer:ty),*) => {$(
        impl<T: Tensor + ?Sized> Tensor for $pointer {
            fn storage(&self) -> Option<Storage> {
                T::storage(self)
            }

            fn parts(&self, visit: &mut dyn FnMut(&str, Option<Storage>)) {
                T::parts(self, visit);
            }

            fn why_no_storage(&self) -> &'static str {
                T::why_no_storage(self)
            }
        }
    )*};
}

forward!(&T, &mut T, Arc<T>);

/// Labels each tensor with its key, after the name given and a dot.
impl<T: Tensor, S> Tensor for HashMap<String, T, S> {
    fn storage(&self) -> Option<Storage> {
        None
    }

    fn parts(&self, visit: &mut dyn FnMut(&str, Option<Storage>)) {
        self.iter().for_each(|(name, tensor)| visit(name, tensor.storage()));
    }

    fn why_no_storage(&self) -> &'static str {
        self.values().find(|tensor| tensor.storage().is_none()).map_or("a part has no block", Tensor::why_no_storage)
    }
}
