use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};
use std::thread;

use heaptally::{Sampling, Scope, Steady, measure, measure_future, tag, tag_future};
use tracing_subscriber::prelude::*;

use crate::common::{Case, at_line};
use crate::{block, cases, scopes};

pub const CASES: &[Case] = cases![
    scopes::random_scopes_are_exact_whatever_other_threads_do,
    scopes::a_scope_leaves_the_global_peak_alone,
    scopes::a_panic_restores_the_outer_scope_and_tag => also_in(crate::TRACKING_ALL),
    scopes::interleaved_futures_that_change_threads_keep_their_own => also_in(crate::TRACKING_ALL),
    scopes::tags_group_blocks_and_are_capped,
    scopes::spans_are_tags,
    scopes::forbid_allocs_names_the_first_allocation,
    scopes::assert_steady_finds_a_leak_on_this_thread,
    scopes::steady_sees_workers_only_when_asked,
    scopes::steady_passes_batches_and_fails_what_leaks_among_them,
    scopes::an_async_step_is_followed_onto_any_runtime,
    scopes::an_async_check_ends_with_its_future,
];

/// Scopes open and close in any order, against a plain model of the running sum.
fn random_scopes_are_exact_whatever_other_threads_do() {
    let stop = AtomicBool::new(false);
    thread::scope(|threads| {
        threads.spawn(|| {
            for mode in [Sampling::All, Sampling::Off, Sampling::Every(999)]
                .into_iter()
                .cycle()
                .take_while(|_| !stop.load(Ordering::Relaxed))
            {
                heaptally::set_sampling(mode);
                drop(block!(100_000));
                heaptally::reset_peak();
                thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        let outcome = catch_unwind(|| {
            let mut random = fastrand::Rng::with_seed(1);
            let (mut blocks, mut open) =
                (Vec::<Vec<u8>>::with_capacity(100), Vec::<(Scope, [i64; 4])>::with_capacity(10));
            for _ in 0..100_000 {
                let change = match random.u8(..40) {
                    0 if open.len() < 10 => (open.push((Scope::start(), [0; 4])), 0).1,
                    1 if !open.is_empty() => {
                        let (scope, expected) = open.remove(random.usize(..open.len()));
                        let usage = scope.finish();
                        assert_eq!(
                            [
                                usage.net_bytes,
                                usage.peak_bytes as i64,
                                usage.num_allocs as i64,
                                usage.bytes_allocated as i64
                            ],
                            expected
                        );
                        0
                    }
                    2..21 if blocks.len() < 100 => {
                        let size = 1 + (random.usize(..100_000) >> random.u32(..12));
                        blocks.push(block!(size));
                        size as i64
                    }
                    _ => blocks.pop().map_or(0, |block| -(block.capacity() as i64)),
                };
                for (_, [net, peak, allocs, bytes]) in &mut open {
                    *net += change;
                    (*peak, *allocs, *bytes) =
                        (*net.max(peak), *allocs + i64::from(change > 0), *bytes + change.max(0));
                }
            }
        });
        stop.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

fn a_scope_leaves_the_global_peak_alone() {
    drop(block!(20_000));
    heaptally::reset_peak();
    let base = heaptally::stats().bytes_in_use;
    drop(block!(9000));
    let ((_, inner), outer) = measure(|| (drop(block!(500)), measure(|| drop(block!(30))).1));
    assert_eq!((inner.peak_bytes, outer.peak_bytes, outer.num_allocs, outer.num_frees), (30, 500, 2, 2));
    assert_eq!(heaptally::stats().peak_bytes_in_use, base + 9000);
}

fn tag_of(block: &[u8]) -> Option<String> {
    let snapshot = heaptally::snapshot();
    snapshot.buffers().iter().find(|buffer| buffer.address() == block.as_ptr() as u64).unwrap().tag().map(str::to_owned)
}

fn a_panic_restores_the_outer_scope_and_tag() {
    let (after, usage) = measure(|| {
        tag("outer", || {
            let inner = || {
                tag("inner", || {
                    let len = block!(900_000).len();
                    std::panic::resume_unwind(Box::new(len))
                })
            };
            assert!(catch_unwind(|| measure(inner)).is_err());
            block!(100_000)
        })
    });
    assert_eq!((usage.peak_bytes, usage.net_bytes), (900_000, 100_000));
    assert_eq!((tag_of(&after).as_deref(), tag_of(&block!(100_000))), (Some("outer"), None));
}

fn interleaved_futures_that_change_threads_keep_their_own() {
    async fn task(size: usize) -> Vec<u8> {
        let mut paused = false;
        let first = block!(size);
        std::future::poll_fn(|_| if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending })
            .await;
        let second = block!(2 * size);
        drop(first);
        second
    }
    let wrapped = |name: &str, size: usize| measure_future(tag_future(name, task(size)));
    let (mut small, mut large) = (pin!(wrapped("small", 70_000)), pin!(wrapped("large", 500_000)));
    let mut poll_both = || {
        let context = &mut Context::from_waker(Waker::noop());
        let first = small.as_mut().poll(context);
        let between = block!(100_000);
        assert_eq!(tag_of(&between), None);
        [first, large.as_mut().poll(context)]
    };
    assert!(poll_both().iter().all(Poll::is_pending));
    let done = thread::scope(|threads| threads.spawn(poll_both).join().unwrap());
    for (poll, (name, size)) in done.into_iter().zip([("small", 70_000), ("large", 500_000)]) {
        let Poll::Ready((kept, usage)) = poll else { panic!() };
        assert_eq!(
            (usage.num_allocs, usage.num_frees, usage.peak_bytes, usage.net_bytes),
            (2, 1, 3 * size, 2 * size as i64)
        );
        assert_eq!(tag_of(&kept).as_deref(), Some(name));
    }

    let mut cancelled = Box::pin(wrapped("cancelled", 10));
    assert!(cancelled.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    drop(cancelled);
    assert_eq!(tag_of(&block!(100_000)), None);
}

fn tags_group_blocks_and_are_capped() {
    heaptally::set_sampling(Sampling::All);
    let (kept, moved) = tag("cache", || ([block!(100), tag("index", || block!(7))], block!(1000)));
    let totals = || {
        heaptally::snapshot()
            .tags()
            .iter()
            .map(|tag| format!("{} {}", tag.name, tag.live_bytes.value))
            .collect::<Vec<_>>()
    };
    assert_eq!(totals(), ["cache 1100", "index 7"]);
    thread::spawn(move || tag("elsewhere", || drop(moved))).join().unwrap();
    assert_eq!(totals(), ["cache 100", "index 7"]);
    let report = heaptally::Logger::every(std::time::Duration::MAX).report();
    assert!(report.to_string().contains("by tag: cache: 100 B, index: 7 B"), "{report}");
    drop(kept);

    (0..1030).for_each(|number| tag(&number.to_string(), || ()));
    assert_eq!(tag_of(&tag("one more", || block!(1))).as_deref(), Some("(other)"));
    assert_eq!(
        (tag_of(&tag("cache", || block!(1))).as_deref(), heaptally::overhead().dropped_tags),
        (Some("cache"), 10)
    );
}

fn spans_are_tags() {
    tracing_subscriber::registry().with(heaptally::TagLayer::new()).init();
    let now = || tag_of(&block!(100_000));
    let (outer, inner) = (tracing::info_span!("outer").entered(), tracing::info_span!("inner").entered());
    assert_eq!(now().as_deref(), Some("inner"));
    assert_eq!(tracing::info_span!("brief").in_scope(now).as_deref(), Some("brief"));
    drop(outer);
    assert_eq!(now().as_deref(), Some("inner"));
    drop(inner);
    assert_eq!(now(), None);
}

fn panic_message(work: impl FnOnce()) -> String {
    *catch_unwind(AssertUnwindSafe(work)).unwrap_err().downcast::<String>().unwrap()
}

fn forbid_allocs_names_the_first_allocation() {
    heaptally::set_sampling(Sampling::Off);
    let early = block!(10);
    assert_eq!(heaptally::forbid_allocs(|| (drop(early), 7).1), 7);

    let mut finished = false;
    let line = line!() + 3;
    let message = panic_message(|| {
        heaptally::forbid_allocs(|| {
            drop(block!(3));
            heaptally::forbid_allocs(|| ());
            drop(block!(5));
            finished = true;
        });
    });
    assert!(finished && message.starts_with("2 allocations of 8 B in all"), "{message}");
    assert!(
        message.contains("the first, of 3 B") && message.contains(&format!("{line} | drop(block!(3));")),
        "{message}"
    );
    let untracked = block!(3);
    assert!(heaptally::snapshot().buffers().iter().all(|buffer| buffer.address() != untracked.as_ptr() as u64));
}

fn assert_steady_finds_a_leak_on_this_thread() {
    let (leak, line) = (Steady::new().check(|| block!(3).leak()).unwrap_err(), line!());
    assert_eq!(
        (leak.bytes_per_run(), leak.blocks_per_run(), leak.runs(), at_line(leak.sites(), line).len()),
        (3.0, 1.0, 432, 1)
    );
    assert!(panic_message(|| heaptally::assert_steady(|| block!(3).leak())).contains("Only this thread was tracked"));
    Steady::new().max_leak(3).assert(|| block!(3).leak());

    // Its old entries were never tracked, and their replacements are.
    let mut full_cache: VecDeque<_> = (0..5000).map(|_| block!(10)).collect();
    heaptally::assert_steady(|| (full_cache.pop_front(), full_cache.push_back(block!(10))));

    let mut large_cache = VecDeque::new();
    let mut fill = || (large_cache.push_front(block!(10)), large_cache.truncate(1000));
    assert!(Steady::new().check(&mut fill).is_err());
    Steady::new().runs(1000).assert(fill);
}

fn steady_sees_workers_only_when_asked() {
    let step = || thread::spawn(|| _ = block!(10).leak()).join();
    heaptally::assert_steady(step);
    assert_eq!(Steady::new().whole_process().check(step).unwrap_err().bytes_per_run(), 10.0);
    assert_eq!(heaptally::sampling(), Sampling::default());
}

fn steady_passes_batches_and_fails_what_leaks_among_them() {
    let check = |period: u64, leaks_every: u64| {
        let (mut batch, mut run) = (Vec::with_capacity(1000), 0);
        Steady::new().check(|| {
            run += 1;
            let block = block!(100);
            if run % leaks_every == 0 {
                std::mem::forget(block)
            } else {
                batch.push(block)
            }
            batch.truncate(if run % period == 0 { 0 } else { usize::MAX });
        })
    };
    for period in [50, 64, 130, 217, 250] {
        check(period, u64::MAX).unwrap();
    }
    check(250, 100).unwrap_err();
    // No block of a queue that backs up survives for long, and it is a leak all the same.
    let (mut queue, mut set_up) = (VecDeque::with_capacity(10_000), None);
    let backs_up = Steady::new().check(|| {
        set_up.get_or_insert_with(|| block!(1 << 20));
        queue.extend((0..5).map(|_| block!(100)));
        queue.drain(..4);
    });
    assert_eq!(backs_up.unwrap_err().blocks_per_run(), 1.0);
}

fn an_async_step_is_followed_onto_any_runtime() {
    async fn handle(parks: bool) {
        tokio::spawn(async move {
            let _buffer = block!(10_000);
            if parks {
                std::future::pending::<()>().await;
            }
        });
    }
    for mut builder in [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()] {
        builder.worker_threads(2).build().unwrap().block_on(async {
            heaptally::assert_steady_async(async || tokio::spawn(handle(false)).await).await;
            let leak = Steady::new().check_async(async || tokio::spawn(handle(true)).await).await.unwrap_err();
            assert!((10_000.0..11_000.0).contains(&leak.bytes_per_run()), "{leak}");
        });
    }
}

fn an_async_check_ends_with_its_future() {
    let is_tracking_all = || {
        let block = block!(10);
        heaptally::snapshot().buffers().iter().any(|buffer| buffer.address() == block.as_ptr() as u64)
    };
    let mut check = Box::pin(heaptally::assert_steady_async(async || std::future::pending::<()>().await));
    assert!(check.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    crate::common::eventually("the check to start", is_tracking_all);
    drop(check);
    crate::common::eventually("the check to end", || !is_tracking_all());
}
