//! Exact counts for one thread or one task.
//!
//! A scope is the difference between two readings of the thread's counters.
//! For its peak, each reading takes the thread's high-water mark and passes it
//! to every scope that is open, so scopes may end in any order.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::common::{assert_installed, in_place};
use crate::capture;
use crate::engine::{Counters, Counts, guarded, this_thread};

/// What a piece of code allocated. All of it is exact, in every sampling mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Allocations, each `realloc` included.
    pub num_allocs: u64,
    /// Frees, each `realloc` included, whoever allocated the block.
    pub num_frees: u64,
    /// The bytes of those allocations.
    pub bytes_allocated: u64,
    /// The most that `net_bytes` was at any moment.
    pub peak_bytes: u64,
    /// Bytes allocated less bytes freed.
    pub net_bytes: i64,
    /// C's share of these figures, if C's allocations are counted.
    pub c: Option<Counters>,
}

impl Usage {
    /// The usage of this piece of code and then `next`.
    fn then(self, next: Self) -> Self {
        Self {
            num_allocs: self.num_allocs + next.num_allocs,
            num_frees: self.num_frees + next.num_frees,
            bytes_allocated: self.bytes_allocated + next.bytes_allocated,
            peak_bytes: self.peak_bytes.max(next.peak_bytes.saturating_add_signed(self.net_bytes)),
            net_bytes: self.net_bytes + next.net_bytes,
            c: next.c.map(|c| c.plus(self.c.unwrap_or_default())),
        }
    }
}

thread_local! {
    /// The highest net bytes that each open scope has seen. A scope that has ended leaves `None` until all later
    /// ones end.
    static HIGHS: RefCell<Vec<Option<i64>>> = const { RefCell::new(Vec::new()) };
}

/// Reads the counters, updates the open scopes' high-water marks, and passes both to `access`.
fn read<R>(access: impl Fn(&mut Vec<Option<i64>>, Counts) -> R) -> R {
    let (counts, high) = this_thread::take_counts();
    let apply = |highs: &mut Vec<Option<i64>>| {
        highs.iter_mut().flatten().for_each(|scope| *scope = high.max(*scope));
        access(highs, counts)
    };
    // In a thread's last destructors the list is gone, and only the latest mark is known.
    guarded(|_| HIGHS.try_with(|highs| apply(&mut highs.borrow_mut())).unwrap_or_else(|_| apply(&mut vec![Some(high)])))
}

/// Measures this thread from [`start`](Self::start) on: [`measure`] for code
/// that does not fit in a closure.
///
/// It cannot be sent, so it cannot be held across an `.await` in a task that
/// may move. Use [`measure_future`] there.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let scope = heaptally::Scope::start();
/// let name = std::hint::black_box(String::from("tally"));
/// assert_eq!(scope.finish().net_bytes, 5);
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a scope measures until it is finished or dropped"]
pub struct Scope {
    start: Counts,
    index: usize,
    on_this_thread: PhantomData<*const ()>,
}

impl Scope {
    /// Starts measuring.
    ///
    /// # Panics
    /// If heaptally is not the global allocator.
    #[track_caller]
    pub fn start() -> Self {
        assert_installed();
        read(|highs, start| {
            highs.push(Some(start.all.net_bytes));
            Self { start, index: highs.len() - 1, on_this_thread: PhantomData }
        })
    }

    /// The usage so far.
    pub fn usage(&self) -> Usage {
        read(|highs, now| {
            let counts = now.since(self.start);
            let high = highs.get(self.index).or(highs.last()).copied().flatten().unwrap_or(now.all.net_bytes);
            Usage {
                num_allocs: counts.all.num_allocs,
                num_frees: counts.all.num_frees,
                bytes_allocated: counts.all.bytes_allocated,
                peak_bytes: high.wrapping_sub(self.start.all.net_bytes).max(0) as u64,
                net_bytes: counts.all.net_bytes,
                c: capture::c_share(counts),
            }
        })
    }

    /// Ends the scope, and gives its usage.
    pub fn finish(self) -> Usage {
        self.usage()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let _ = HIGHS.try_with(|highs| {
            let mut highs = highs.borrow_mut();
            highs.get_mut(self.index).map(Option::take);
            while highs.pop_if(|high| high.is_none()).is_some() {}
        });
    }
}

/// Runs `work`, and counts what it allocates on this thread, whatever other
/// threads do. Calls nest, and leave the process's peak alone.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let (numbers, usage) = heaptally::measure(|| vec![0_u32; 10]);
/// assert_eq!((usage.num_allocs, usage.peak_bytes), (1, 40));
/// # }
/// ```
///
/// # Panics
/// If heaptally is not the global allocator.
#[track_caller]
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    let scope = Scope::start();
    (in_place(work), scope.finish())
}

/// Counts what a future allocates while it is polled, on whichever threads.
/// Other tasks that run between its polls, and tasks that it spawns, are left out.
///
/// ```
/// heaptally::install!();
///
/// # #[tokio::main] async fn main() {
/// let (numbers, usage) = heaptally::measure_future(async { vec![0_u32; 10] }).await;
/// assert_eq!(usage.net_bytes, 40);
/// # }
/// ```
///
/// # Panics
/// If heaptally is not the global allocator.
#[track_caller]
pub fn measure_future<F: IntoFuture>(future: F) -> impl Future<Output = (F::Output, Usage)> {
    assert_installed();
    Measured { future: Some(future.into_future()), usage: Usage::default() }
}

pin_project_lite::pin_project! {
    struct Measured<F> {
        #[pin]
        future: Option<F>,
        usage: Usage,
    }
}

impl<F: Future> Future for Measured<F> {
    type Output = (F::Output, Usage);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (poll, usage) = measure(|| {
            let output = ready!(this.future.as_mut().as_pin_mut().expect("polled after it finished").poll(context));
            // What the finished future still holds is freed inside the scope.
            this.future.set(None);
            Poll::Ready(output)
        });
        *this.usage = this.usage.then(usage);
        poll.map(|output| (output, *this.usage))
    }
}
