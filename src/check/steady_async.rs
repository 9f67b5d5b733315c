//! The leak check for an async step, on any runtime.
//!
//! The rounds block while they wait for other threads, which would stall a runtime that has one thread. So they run
//! on a thread of their own, and ask the caller's task for each step.

use std::sync::{Arc, Condvar, Mutex};
use std::task::{Poll, Waker};
use std::thread;

use super::leak::Leak;
use super::steady::Steady;
use crate::scope::assert_installed;
use crate::sys;

/// Repeats an async `step`, and panics if the memory of any thread keeps growing.
///
/// The runtime and the program's state stay alive between steps, so this finds what a test's end would clean up: tasks
/// that never finish, and caches with no limit. It follows the work onto the runtime's workers by tracking every
/// thread. Under `cargo test`, add `#[heaptally::test]`, which keeps other tests out of the process.
///
/// ```
/// heaptally::install!();
///
/// # #[tokio::main] async fn main() {
/// heaptally::assert_steady_async(async || tokio::spawn(async { vec![0_u8; 100] }).await).await;
/// # }
/// ```
///
/// # Panics
/// Also if heaptally is not the global allocator.
pub async fn assert_steady_async<T>(step: impl AsyncFnMut() -> T) {
    if let Err(leak) = Steady::new().check_async(step).await {
        panic!("{leak}");
    }
}

impl Steady {
    /// As [`check`](Self::check), for an async step. It always tracks the [whole process](Self::whole_process).
    ///
    /// # Errors
    /// If memory keeps growing.
    ///
    /// # Panics
    /// If heaptally is not the global allocator, or no thread can be started.
    pub async fn check_async<T>(self, mut step: impl AsyncFnMut() -> T) -> Result<(), Leak> {
        assert_installed();
        let task = TaskSide(Arc::default());
        let shared = task.0.clone();
        let rounds = thread::spawn(move || {
            let thread = ThreadSide(shared);
            self.whole_process().check(|| thread.ask_for_step())
        });
        while task.next_turn().await == Turn::Step {
            drop(std::hint::black_box(step().await));
            task.0.pass(Turn::Check);
        }
        rounds.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Turn {
    /// The thread reads the heap.
    #[default]
    Check,
    /// The task runs a step.
    Step,
    /// One of the two has ended.
    Over,
}

#[derive(Default)]
struct Shared {
    /// Whose turn it is, and how to wake the task.
    state: Mutex<(Turn, Option<Waker>)>,
    changed: Condvar,
}

impl Shared {
    fn pass(&self, turn: Turn) {
        let mut state = sys::lock(&self.state);
        if state.0 != Turn::Over {
            state.0 = turn;
        }
        let waker = state.1.take();
        drop(state);
        self.changed.notify_one();
        waker.into_iter().for_each(Waker::wake);
    }
}

/// Each side ends the other when it is dropped, as by a panic or a cancelled future.
struct TaskSide(Arc<Shared>);
struct ThreadSide(Arc<Shared>);

impl TaskSide {
    fn next_turn(&self) -> impl Future<Output = Turn> {
        std::future::poll_fn(|context| {
            let mut state = sys::lock(&self.0.state);
            if state.0 == Turn::Check {
                state.1 = Some(context.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(state.0)
        })
    }
}

impl ThreadSide {
    fn ask_for_step(&self) {
        self.0.pass(Turn::Step);
        drop(self.0.changed.wait_while(sys::lock(&self.0.state), |state| state.0 == Turn::Step));
    }
}

impl Drop for TaskSide {
    fn drop(&mut self) {
        self.0.pass(Turn::Over);
    }
}

impl Drop for ThreadSide {
    fn drop(&mut self) {
        self.0.pass(Turn::Over);
    }
}
