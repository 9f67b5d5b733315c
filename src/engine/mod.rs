//! The engine: the state and the logic behind the allocator in `allocator::tally`.
//!
//! Every allocation is *counted* on its thread's [`slot`]. That takes a few inlined instructions, and is the *hot
//! path*. Now and then a call takes the *cold path*, which starts in [`hooks`]. There the thread adds its counts
//! to the process's [`totals`], and the [`sampler`] may pick the block to be *tracked*: stored in the [`table`]
//! with the time and the id of its stack, which is stored in [`stacks`].

mod amount;
mod arena;
mod blocks;
pub(crate) mod buckets;
mod churn;
mod counts;
pub(crate) mod early;
mod epitaph;
mod filter;
mod fork;
mod fused;
mod guard;
pub(crate) mod hooks;
mod inspect;
mod internal;
#[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
pub(crate) mod internal_c;
mod label;
mod live_block;
mod lock;
#[cfg_attr(not(all(target_os = "linux", feature = "control")), allow(dead_code))]
pub(crate) mod mailbox;
mod new_block;
mod pending;
pub(crate) mod quarantine;
mod registry;
pub(crate) mod sampler;
mod scramble;
mod slot;
mod stack_id;
mod stacks;
mod sync;
mod table;
pub(crate) mod this_thread;
mod thread_state;
mod totals;
mod track;
mod trail;
mod unwind;
mod words;

pub(crate) use amount::{Amount, Sum};
pub(crate) use arena::is_internal;
pub(crate) use blocks::Entry;
pub(crate) use churn::Churn;
#[cfg(feature = "json")]
pub(crate) use churn::Lives;
pub(crate) use counts::Counts;
pub use counts::{Counters, Source};
pub(crate) use epitaph::Epitaph;
pub(crate) use filter::FILTER;
#[allow(unused_imports, reason = "only the `malloc` family needs it")]
pub(crate) use fork::STREAM_LOCK;
pub(crate) use fork::{between_forks, fork_depth, register_fork_handlers, without_fork, without_fork_briefly};
pub(crate) use guard::{GuardedMutex, Lazy, RecursionGuard, guarded};
pub(crate) use inspect::*;
pub(crate) use internal::{Internal, is_guarded};
pub(crate) use label::Label;
pub(crate) use live_block::{Context, LiveBlock, TABLE};
pub(crate) use registry::REGISTRY;
pub(crate) use scramble::scramble;
pub(crate) use slot::{Ahead, MAX_SMALL, ThreadAddresses};
pub(crate) use stack_id::{MAX_FRAMES, StackId};
pub(crate) use stacks::{StacksReader, Totals, importance};
pub(crate) use table::Peak;
pub(crate) use thread_state::hot_slot;
pub(crate) use totals::Reading;
pub(crate) use track::{DROPPED_BLOCKS, DROPPED_STACKS, attach_label};
pub(crate) use unwind::Boundary;
pub(crate) use words::for_each_word;

/// Does the set-up that may take the loader's lock, at load time. Counting works before it too.
pub(crate) fn prepare() {
    crate::sys::pin_this_library();
    crate::sys::keep_sparse(&FILTER);
    unwind::prepare();
    register_fork_handlers();
}
