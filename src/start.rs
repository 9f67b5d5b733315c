//! The constructor that runs when the program or library is loaded.
//!
//! It does the set-up that may take the loader's lock or the standard library's, which the allocator itself must
//! never do.

use crate::{allocator, check, engine, watch};

// SAFETY: each of these sections is a list of pointers to C functions that the
// loader calls before `main`, and `start` needs nothing that `main` sets up.
#[cfg_attr(all(unix, not(target_vendor = "apple")), unsafe(link_section = ".init_array"))]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
#[used]
static START: extern "C" fn() = start;

extern "C" fn start() {
    let is_test_child = engine::guarded(|guard| {
        allocator::step_aside_if_bypassed(guard);
        engine::prepare();
        allocator::global_tally(guard).inspect(|(setup, _)| (setup.at_start)());
        watch::env::obey(guard);
        check::prepare_child(guard)
    });
    // A leak test's body runs on a thread of its own. The main thread belongs to the test harness.
    if is_test_child {
        engine::this_thread::stay_guarded();
    }
}
