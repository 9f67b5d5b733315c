//! Scopes that mark the blocks allocated in them.

use std::pin::Pin;
use std::task::Poll;

use super::common::in_place;
use crate::capture::tag_number;
use crate::engine::{Context, guarded, this_thread};

fn with_context<T>(change: impl FnOnce(&mut Context), work: impl FnOnce() -> T) -> T {
    struct Restore(Context);
    impl Drop for Restore {
        fn drop(&mut self) {
            this_thread::change_context(|context| *context = self.0);
        }
    }
    let _restore = Restore(this_thread::change_context(change));
    in_place(work)
}

/// Attributes what `work` allocates on this thread to `name`. Snapshots and the
/// logger group by tag, and a block keeps its tag wherever it goes.
///
/// The innermost tag wins. There is room for 1,024 names, and further ones become `(other)`.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let cache = heaptally::tag("cache", || vec![0_u8; 1 << 20]);
/// let tags = heaptally::snapshot().tags();
/// assert_eq!((&*tags[0].name, tags[0].live_bytes.value), ("cache", 1048576.0));
/// # }
/// ```
pub fn tag<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let tag = guarded(|guard| tag_number(guard, name));
    with_context(|context| context.tag = tag, work)
}

/// As [`tag`], for each poll of a future.
///
/// ```
/// heaptally::install!();
///
/// # #[tokio::main] async fn main() {
/// let body = heaptally::tag_future("upload", async { vec![0_u8; 1 << 20] }).await;
/// assert_eq!(heaptally::snapshot().buffers()[0].tag(), Some("upload"));
/// # }
/// ```
pub fn tag_future<F: IntoFuture>(name: &str, future: F) -> impl Future<Output = F::Output> + use<F> {
    Tagged { future: future.into_future(), tag: guarded(|guard| tag_number(guard, name)) }
}

pin_project_lite::pin_project! {
    struct Tagged<F> {
        #[pin]
        future: F,
        tag: u16,
    }
}

impl<F: Future> Future for Tagged<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, task: &mut std::task::Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        with_context(|context| context.tag = *this.tag, || this.future.poll(task))
    }
}

/// Exempts what `work` allocates on this thread from leak checks. It still
/// counts toward budgets, and shows in snapshots.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// heaptally::assert_steady(|| {
///     let name: &'static str = heaptally::allow_leaks(|| String::from("for good").leak());
/// });
/// # }
/// ```
pub fn allow_leaks<T>(work: impl FnOnce() -> T) -> T {
    with_context(|context| context.may_leak = true, work)
}
