//! The constructor that runs when the program or library is loaded.
//!
//! It does what may take the loader's lock or start a thread, which the
//! allocator itself never does.

use crate::{check, engine, tally, watch};

// SAFETY: each of these sections is a list of pointers to C functions that the
// loader calls before `main`, and `start` needs nothing that `main` sets up.
#[cfg_attr(all(unix, not(target_vendor = "apple")), unsafe(link_section = ".init_array"))]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
#[used]
static START: extern "C" fn() = start;

extern "C" fn start() {
    tally::step_aside_if_bypassed();
    engine::prepare();
    watch::env::obey();
    check::prepare_child();
}
