//! Converts between a tensor's description and the opaque label that the engine stores.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::engine::{Label, RecursionGuard};
use crate::model::{TensorData, TensorInfo};

/// How many labels there was no room for.
pub(super) static DROPPED: AtomicU64 = AtomicU64::new(0);

/// `None`, which counts as a dropped label, if labels take too much memory already.
pub(crate) fn to_label(_: &RecursionGuard, tensor: TensorData) -> Option<Label> {
    let text = tensor.name.len() + tensor.dtype.len() + tensor.device.len();
    let bytes = size_of::<Label>() + size_of::<TensorData>() + size_of_val(&*tensor.shape) + text;
    let label = Label::new(Arc::new(tensor), bytes);
    DROPPED.fetch_add(label.is_none().into(), Ordering::Relaxed);
    label
}

pub(super) fn from_label(label: &Label) -> Option<TensorInfo> {
    label.content.clone().downcast().ok().map(TensorInfo)
}
