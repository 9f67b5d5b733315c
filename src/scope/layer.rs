//! Makes `tracing` spans tags.

use std::cell::RefCell;

use tracing::Subscriber;
use tracing::span::Id;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::capture::tag_number;
use crate::engine::{guarded, this_thread};

thread_local! {
    /// The spans that this thread is in, each with the tag from before it.
    static ENTERED: RefCell<Vec<(Id, u16)>> = const { RefCell::new(Vec::new()) };
}

/// A `tracing` layer that [tags](crate::tag) blocks with the name of the innermost entered span.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// heaptally::install!();
///
/// # fn main() {
/// tracing_subscriber::registry().with(heaptally::TagLayer::new()).init();
/// let rows = tracing::info_span!("query").in_scope(|| std::hint::black_box(vec![0_u8; 1 << 20]));
/// assert_eq!(heaptally::snapshot().buffers()[0].tag(), Some("query"));
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TagLayer;

impl TagLayer {
    /// The layer. Give it a filter to keep some spans from being tags.
    pub fn new() -> Self {
        Self
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TagLayer {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.metadata(id) else { return };
        let _ = ENTERED.try_with(|entered| {
            guarded(|guard| {
                let tag = tag_number(guard, span.name());
                entered.borrow_mut().push((id.clone(), this_thread::change_context(|context| context.tag = tag).tag));
            });
        });
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        let _ = ENTERED.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            let Some(index) = entered.iter().rposition(|(other, _)| other == id) else { return };
            let (_, before) = entered.remove(index);
            match entered.get_mut(index) {
                // Spans can be exited out of order. The span that was entered after this one will restore the
                // tag from before both.
                Some(next) => next.1 = before,
                None => _ = this_thread::change_context(|context| context.tag = before),
            }
        });
    }
}
