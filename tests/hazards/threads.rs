use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use heaptally::Sampling;

use crate::common::Case;
use crate::{block, cases, churn, show_heap, threads, under_load};

pub const CASES: &[Case] = cases![
    threads::everything_races_and_the_counters_come_back,
    threads::other_locks_and_ours_never_wait_on_each_other,
    threads::allocations_in_thread_local_destructors_are_counted,
    #[cfg(unix)]
    threads::allocations_in_pthread_key_destructors_are_counted,
    threads::own_memory_is_flat_over_100_000_short_threads => long() => not_in(crate::RETAINERS),
    threads::two_thousand_live_threads_count_exactly,
    threads::a_new_mode_holds_on_a_running_worker_at_once,
    threads::a_panic_hook_may_allocate_and_look,
];

/// It resolves no symbols, so that it is quick under a sanitizer.
fn everything_races_and_the_counters_come_back() {
    let passed = std::sync::Mutex::new(Vec::new());
    let pass_on = || drop(std::mem::replace(&mut *passed.lock().unwrap(), heaptally::tag("passed", || block!(70_000))));
    let short_thread =
        || thread::spawn(move || (churn(), heaptally::tensor::External::new("gpu", 1, "x"))).join().map(drop).unwrap();
    let look = || {
        let (mode, snapshot) = (heaptally::sampling(), heaptally::snapshot());
        assert!(snapshot.buffers().iter().all(|buffer| buffer.weight() >= 1.0) && heaptally::peak_snapshot().is_some());
        heaptally::set_sampling(Sampling::Every(4096));
        heaptally::reset_peak();
        heaptally::set_sampling(mode);
    };
    let race = |rounds: usize| {
        // Unlike a scope's own end, `join` waits until a thread has freed all that it had.
        thread::scope(|scope| {
            let loads: [&(dyn Fn() + Sync); 5] = [&churn, &pass_on, &pass_on, &short_thread, &look];
            loads.map(|load| scope.spawn(move || (0..rounds).for_each(|_| load()))).map(|it| it.join().unwrap())
        });
        crate::rust().net_bytes
    };
    assert_eq!(race(1), race(100));
}

fn other_locks_and_ours_never_wait_on_each_other() {
    let backtraces = || {
        black_box(std::backtrace::Backtrace::force_capture().to_string());
        black_box(backtrace::Backtrace::new());
        backtrace::trace(|_| block!(100_000).is_empty());
    };
    let holds_stderr = || {
        let _held = std::io::stderr().lock();
        churn();
    };
    let settings = || {
        heaptally::reset_peak();
        heaptally::set_sampling(heaptally::sampling());
        thread::spawn(churn).join().unwrap();
    };
    under_load(&[&churn, &backtraces, &holds_stderr, &settings], || (0..5).for_each(|_| show_heap()));
}

/// Runs `body` on a thread, and returns the bytes allocated and left until it had ended.
fn counted_on_a_thread(body: fn()) -> (u64, i64) {
    thread::spawn(|| {}).join().unwrap();
    let before = crate::rust();
    thread::spawn(body).join().unwrap();
    let after = crate::rust();
    (after.bytes_allocated - before.bytes_allocated, after.net_bytes - before.net_bytes)
}

fn allocations_in_thread_local_destructors_are_counted() {
    struct Noisy;
    impl Drop for Noisy {
        fn drop(&mut self) {
            drop(block!(1_000_000));
            block!(123).leak();
        }
    }
    thread_local!(static NOISY: Noisy = const { Noisy });
    let (allocated, left) = counted_on_a_thread(|| NOISY.with(|_| {}));
    assert!(allocated >= 1_000_123);
    assert_eq!(left, 123);
}

/// The destructor sets its key again, so it runs in every round, after ours too.
#[cfg(unix)]
fn allocations_in_pthread_key_destructors_are_counted() {
    static KEY: std::sync::OnceLock<libc::pthread_key_t> = std::sync::OnceLock::new();
    fn set(rounds: usize) {
        // SAFETY: the key exists, and its value is only ever a number.
        unsafe { libc::pthread_setspecific(*KEY.get().unwrap(), rounds as *const _) };
    }
    extern "C" fn destructor(rounds: *mut libc::c_void) {
        block!(100_000).leak();
        block!(11).leak();
        set(rounds.addr() - 1);
    }
    let mut key = 0;
    // SAFETY: `key` is a local.
    unsafe { libc::pthread_key_create(&mut key, Some(destructor)) };
    KEY.set(key).unwrap();
    assert_eq!(counted_on_a_thread(|| set(4)).1, 4 * 100_011);
    assert_eq!(heaptally::snapshot().buffers().iter().filter(|buffer| buffer.size() == 100_000).count(), 4);
    assert_eq!(heaptally::threads().iter().filter(|row| row.id.is_some()).count(), 1);
}

fn own_memory_is_flat_over_100_000_short_threads() {
    let run = |threads: usize| {
        for _ in 0..threads / 4 {
            [(); 4].map(|()| thread::spawn(|| drop(block!(100)))).into_iter().for_each(|thread| thread.join().unwrap());
        }
        (heaptally::overhead().own_bytes, crate::rust().net_bytes)
    };
    let (early, late) = (run(2000), run(if heaptally::sampling() == Sampling::All { 10_000 } else { 100_000 }));
    assert!(late.0 <= early.0 + (256 << 10) && late.0 < 2 << 20, "{early:?} then {late:?}");
    assert_eq!(early.1, late.1);
    assert!(heaptally::threads().len() <= 4);
}

fn two_thousand_live_threads_count_exactly() {
    static MEETING: Barrier = Barrier::new(2001);
    let body = || {
        MEETING.wait();
        MEETING.wait();
        let _kept = block!(1000);
        MEETING.wait();
        MEETING.wait();
    };
    let threads: Vec<_> =
        (0..2000).map(|_| thread::Builder::new().stack_size(128 << 10).spawn(body).unwrap()).collect();
    MEETING.wait();
    let before = crate::rust();
    MEETING.wait();
    MEETING.wait();
    assert_eq!(crate::rust().net_bytes - before.net_bytes, 2_000_000);
    assert_eq!(heaptally::threads().iter().filter(|row| row.id.is_some()).count(), 2001);
    MEETING.wait();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn a_new_mode_holds_on_a_running_worker_at_once() {
    for _ in 0..200 {
        heaptally::set_sampling(Sampling::default());
        let (warm, changed) = (AtomicBool::new(false), AtomicBool::new(false));
        let next = thread::scope(|scope| {
            let worker = scope.spawn(|| {
                while !changed.load(Ordering::Acquire) {
                    drop(block!(64));
                    warm.store(true, Ordering::Release);
                }
                black_box(Box::new(1_u8))
            });
            while !warm.load(Ordering::Acquire) {
                thread::yield_now();
            }
            heaptally::set_sampling(Sampling::All);
            changed.store(true, Ordering::Release);
            worker.join().unwrap()
        });
        let address = &raw const *next as u64;
        assert!(
            heaptally::snapshot().buffers().iter().any(|buffer| buffer.address() == address && buffer.weight() == 1.0)
        );
    }
}

fn a_panic_hook_may_allocate_and_look() {
    static LOOKED: AtomicBool = AtomicBool::new(false);
    std::panic::set_hook(Box::new(|_| {
        churn();
        show_heap();
        LOOKED.store(std::backtrace::Backtrace::force_capture().to_string().contains("panic"), Ordering::Relaxed);
    }));
    assert!(thread::spawn(|| panic!("on purpose")).join().is_err());
    drop(std::panic::take_hook());
    assert!(LOOKED.load(Ordering::Relaxed));
}
