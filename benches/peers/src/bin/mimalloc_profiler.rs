//! mimalloc with its own profiler, at one sample in 512 KiB.

use mimalloc::sys::profile;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // SAFETY: the name is a static C string, and the profiler is never deleted.
    let started = unsafe {
        let profiler = profile::mi_pprof_profiler_new(512 << 10, c"mimalloc-profile".as_ptr(), 0, 0, 0);
        !profiler.is_null() && profile::mi_profile(profiler) && {
            profile::mi_profiler_start(profiler);
            true
        }
    };
    assert!(started, "mimalloc's profiler did not start");
    peers::run(|| 0);
}
