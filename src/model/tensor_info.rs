//! A tensor's label.

use std::sync::Arc;

/// A tensor's label. It prints as `name f32[2, 3]`.
#[derive(Clone)]
pub struct TensorInfo(pub(crate) Arc<TensorData>);

#[derive(Clone, Debug, Default)]
pub(crate) struct TensorData {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) dtype: String,
    pub(crate) device: String,
    /// For a view of part of a block: the bytes of the view's elements, and the bytes of the whole block.
    pub(crate) view: Option<(u64, u64)>,
}

impl TensorInfo {
    /// A label of which only the name and the device are known.
    pub(crate) fn named(name: &str, device: &str) -> Self {
        Self(Arc::new(TensorData { name: name.to_owned(), device: device.to_owned(), ..TensorData::default() }))
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its shape when it was labelled.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// Its element type, such as `f32`.
    pub fn dtype(&self) -> &str {
        &self.0.dtype
    }

    /// If it was labelled as a view of part of its block, the bytes of its own elements.
    pub fn view_bytes(&self) -> Option<u64> {
        self.0.view.map(|(own, _)| own)
    }

    /// Its device, such as `cpu`.
    pub fn device(&self) -> &str {
        &self.0.device
    }

    pub(crate) fn key(&self) -> (&str, &[usize], &str, &str) {
        (self.name(), self.shape(), self.dtype(), self.device())
    }
}

impl PartialEq for TensorInfo {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for TensorInfo {}

impl std::hash::Hash for TensorInfo {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
