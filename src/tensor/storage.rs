//! Finds the heap block behind a tensor.

use std::any::type_name;
use std::collections::HashMap;
use std::sync::Arc;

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
