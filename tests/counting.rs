//! The counters and the peak, against a plain allocator that counts under a lock.
//!
//! `Tally` is not the global allocator here, so it sees only the calls under test.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread;

use heaptally::{Sampling, Stats, Tally};

fn main() -> ExitCode {
    let cases: &[common::Case] = cases![
        one_thread_is_exact_in_every_mode,
        threads_taking_turns_are_exact_when_all_is_tracked,
        racing_threads_count_exactly_and_bound_the_peak,
        a_thread_that_only_frees_keeps_the_peak_in_bounds,
        a_short_spike_on_a_worker_sets_the_peak_exactly,
        an_allocator_that_calls_back_or_fails_meanwhile_is_counted_exactly,
        nothing_claims_to_be_installed,
    ];
    common::main(&[cases], &[common::Setting::PLAIN])
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Alloc(Layout),
    Zeroed(Layout),
    Realloc(Layout, usize),
    Free(Layout),
}

struct Reference {
    stats: Mutex<(Stats, Option<Call>)>,
    fail_next: AtomicBool,
}

impl Reference {
    fn count(&self, call: Call, act: impl FnOnce() -> *mut u8) -> *mut u8 {
        let (stats, last) = &mut *self.stats.lock().unwrap();
        *last = Some(call);
        let (freed, allocated) = match call {
            Call::Alloc(layout) | Call::Zeroed(layout) => (None, Some(layout.size())),
            Call::Realloc(layout, size) => (Some(layout.size()), Some(size)),
            Call::Free(layout) => (Some(layout.size()), None),
        };
        if allocated.is_some() && self.fail_next.swap(false, Ordering::Relaxed) {
            return std::ptr::null_mut();
        }
        stats.num_reallocs += u64::from(freed.is_some() && allocated.is_some());
        if let Some(size) = freed {
            stats.num_frees += 1;
            stats.blocks_in_use -= 1;
            stats.bytes_in_use -= size as u64;
        }
        if let Some(size) = allocated {
            stats.num_allocs += 1;
            stats.blocks_in_use += 1;
            stats.bytes_in_use += size as u64;
            stats.bytes_allocated += size as u64;
            stats.largest_alloc_size = stats.largest_alloc_size.max(size as u64);
        }
        stats.peak_bytes_in_use = stats.peak_bytes_in_use.max(stats.bytes_in_use);
        act()
    }
}

// SAFETY: each call reaches `System` unchanged, or fails without touching it.
unsafe impl GlobalAlloc for Reference {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.count(Call::Alloc(layout), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.count(Call::Zeroed(layout), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.count(Call::Realloc(layout, size), || unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.count(Call::Free(layout), || {
            // SAFETY: the caller's promise.
            unsafe { System.dealloc(block, layout) };
            block
        });
    }
}

static TALLY: std::sync::LazyLock<Tally<Reference>> =
    std::sync::LazyLock::new(|| Tally::new(Reference { stats: Mutex::default(), fail_next: AtomicBool::new(false) }));

fn expected() -> Stats {
    TALLY.inner().stats.lock().unwrap().0
}

fn reset_peaks() {
    heaptally::reset_peak();
    let (stats, _) = &mut *TALLY.inner().stats.lock().unwrap();
    stats.peak_bytes_in_use = stats.bytes_in_use;
}

struct Block(usize, Layout);

impl Block {
    fn new(layout: Layout, zeroed: bool) -> Option<Self> {
        // SAFETY: no test asks for zero bytes.
        let block = unsafe { if zeroed { TALLY.alloc_zeroed(layout) } else { TALLY.alloc(layout) } };
        assert_eq!(block.addr() % layout.align(), 0);
        (!block.is_null()).then(|| Self(block.expose_provenance(), layout))
    }

    fn of(size: usize) -> Self {
        Self::new(Layout::from_size_align(size, 1).unwrap(), false).unwrap()
    }

    fn resize(&mut self, size: usize) {
        // SAFETY: the block is live, with this layout.
        let block = unsafe { TALLY.realloc(self.0 as *mut u8, self.1, size) };
        if !block.is_null() {
            assert_eq!(block.addr() % self.1.align(), 0);
            (self.0, self.1) = (block.expose_provenance(), Layout::from_size_align(size, self.1.align()).unwrap());
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block is live, with this layout.
        unsafe { TALLY.dealloc(self.0 as *mut u8, self.1) }
    }
}

/// Makes one random call, and returns it.
fn step(random: &mut fastrand::Rng, blocks: &Mutex<Vec<Block>>) -> Call {
    let largest = if random.u8(..16) == 0 { 19 } else { 13 };
    let bits = random.u32(..=largest);
    let size = random.usize(1..=1 << bits);
    TALLY.inner().fail_next.store(random.u8(..20) == 0, Ordering::Relaxed);
    let kind = random.u8(..10);
    let taken = {
        let mut blocks = blocks.lock().unwrap();
        let len = blocks.len();
        (len > 0 && (kind < 6 || len > 200)).then(|| blocks.swap_remove(random.usize(..len)))
    };
    let (call, kept) = match taken {
        Some(mut block) if kind < 2 => {
            let call = Call::Realloc(block.1, size);
            block.resize(size);
            (call, Some(block))
        }
        Some(block) => (Call::Free(block.1), None),
        None => {
            let most = if random.u8(..50) == 0 { 22 } else { 6 };
            let layout = Layout::from_size_align(size, 1 << random.u32(..=most)).unwrap();
            let zeroed = random.bool();
            (if zeroed { Call::Zeroed(layout) } else { Call::Alloc(layout) }, Block::new(layout, zeroed))
        }
    };
    blocks.lock().unwrap().extend(kept);
    call
}

fn tracked_blocks_are(blocks: &[Block]) {
    let mut tracked: Vec<_> =
        heaptally::snapshot().buffers().iter().map(|buffer| (buffer.address(), buffer.size())).collect();
    let mut live: Vec<_> = blocks.iter().map(|block| (block.0 as u64, block.1.size() as u64)).collect();
    tracked.sort_unstable();
    live.sort_unstable();
    assert_eq!(tracked, live);
}

fn one_thread_is_exact_in_every_mode() {
    let blocks = Mutex::default();
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..2000 {
            match random.u16(..200) {
                0 => heaptally::set_sampling(
                    random.choice([Sampling::All, Sampling::Off, Sampling::Every(4096), Sampling::default()]).unwrap(),
                ),
                1..4 => reset_peaks(),
                _ => {
                    let call = step(&mut random, &blocks);
                    assert_eq!(
                        TALLY.inner().stats.lock().unwrap().1,
                        Some(call),
                        "the call reaches the allocator unchanged"
                    );
                }
            }
            // Reading raises the peak, so half the seeds read seldom.
            if seed % 2 == 0 || random.u8(..100) == 0 {
                assert_eq!(heaptally::stats(), expected(), "seed {seed}");
            }
        }
    }
    blocks.lock().unwrap().clear();
    assert_eq!(heaptally::stats(), expected());
    tracked_blocks_are(&[]);
}

fn threads_taking_turns_are_exact_when_all_is_tracked() {
    heaptally::set_sampling(Sampling::All);
    let (blocks, turn) = (&Mutex::default(), &Mutex::new(()));
    thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..5000 {
                    let _turn = turn.lock().unwrap();
                    step(&mut random, blocks);
                    assert_eq!(heaptally::stats(), expected());
                }
            });
        }
    });
    tracked_blocks_are(&blocks.lock().unwrap());
}

#[track_caller]
fn exact_but_for_the_peak(threads: u64, in_flight: u64) {
    let (mut stats, expected) = (heaptally::stats(), expected());
    let error = stats.peak_bytes_in_use.abs_diff(expected.peak_bytes_in_use);
    assert!(error <= threads * ((64 << 10) + in_flight), "the peak is off by {error}");
    stats.peak_bytes_in_use = expected.peak_bytes_in_use;
    assert_eq!(stats, expected);
}

fn racing_threads_count_exactly_and_bound_the_peak() {
    let blocks = &Mutex::default();
    for sampling in [Sampling::All, Sampling::default(), Sampling::Every(1000)] {
        heaptally::set_sampling(sampling);
        for round in 0..5 {
            reset_peaks();
            thread::scope(|scope| {
                for seed in 0..4 {
                    scope.spawn(move || {
                        let mut random = fastrand::Rng::with_seed(10 * round + seed);
                        for _ in 0..10_000 {
                            step(&mut random, blocks);
                        }
                    });
                }
                for _ in 0..1000 {
                    assert!(heaptally::stats().bytes_in_use < 1 << 30, "a reading wrapped");
                }
            });
            // The two allocators count a call in flight at different moments.
            exact_but_for_the_peak(4, 1 << 19);
        }
        if sampling == Sampling::All {
            tracked_blocks_are(&blocks.lock().unwrap());
        }
    }
}

fn a_thread_that_only_frees_keeps_the_peak_in_bounds() {
    let (sender, receiver) = mpsc::sync_channel::<Block>(100);
    let consumer = thread::spawn(move || receiver.into_iter().for_each(drop));
    for count in 0..300_000 {
        sender.send(Block::of(200)).unwrap();
        if count % 1000 == 0 {
            heaptally::stats();
        }
    }
    drop(sender);
    consumer.join().unwrap();
    assert!(expected().peak_bytes_in_use < 21_000);
    exact_but_for_the_peak(2, 0);
}

fn a_short_spike_on_a_worker_sets_the_peak_exactly() {
    drop(Block::of(60_000));
    reset_peaks();
    let _kept = [Block::of(10), Block::of(5000)];
    thread::spawn(|| drop([Block::of(10), Block::of(7000), Block::of(300)])).join().unwrap();
    assert_eq!(heaptally::stats(), expected());
    assert_eq!(expected().peak_bytes_in_use, 12_320);
}

fn nothing_claims_to_be_installed() {
    assert!(!heaptally::is_installed());
    let checks: [fn(); 3] =
        [|| _ = heaptally::measure(|| ()), || heaptally::forbid_allocs(|| ()), || heaptally::assert_steady(|| ())];
    for check in checks {
        assert!(
            std::panic::catch_unwind(check)
                .unwrap_err()
                .downcast::<String>()
                .unwrap()
                .contains("heaptally::install!();")
        );
    }
    assert!(heaptally::snapshot().to_string().contains("heaptally::install!();"));
    assert!(heaptally::peak_snapshot().is_none() && heaptally::fragmentation().is_none());
    assert_eq!(heaptally::tensor::label(&vec![1.0], "x"), heaptally::tensor::Outcome::NotInstalled);
    let error = heaptally::Logger::every(std::time::Duration::from_secs(1)).start(|_| {}).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::Unsupported);
    assert_eq!(format!("{:?}", error.get_ref().unwrap()), "NotInstalled");
    assert!(error.to_string().contains("heaptally::install!();"));
}

/// A small block is counted before it is allocated, and the wrapped allocator may come back to `Tally` in between, as
/// mimalloc does through `malloc`.
fn an_allocator_that_calls_back_or_fails_meanwhile_is_counted_exactly() {
    thread_local!(static MEANWHILE: std::cell::Cell<Option<(Layout, bool)>> = const { std::cell::Cell::new(None) });
    struct CallsBack;
    static OUTER: Tally<CallsBack> = Tally::new(CallsBack);
    // SAFETY: each call reaches `System` unchanged, or fails without touching it.
    unsafe impl GlobalAlloc for CallsBack {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: the caller's promise, and the inner block is freed with its layout.
            unsafe {
                let fails =
                    MEANWHILE.take().is_some_and(|(inner, fails)| (OUTER.dealloc(OUTER.alloc(inner), inner), fails).1);
                if fails { std::ptr::null_mut() } else { System.alloc(layout) }
            }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: the caller's promise.
            unsafe { System.dealloc(block, layout) }
        }
    }
    heaptally::set_sampling(Sampling::Every(5000));
    let (mut random, mut kept, mut expected) = (fastrand::Rng::with_seed(1), Vec::new(), [0; 3]);
    for _ in 0..20_000 {
        let [outer, inner] =
            [1000, 100_000 >> random.u32(..14)].map(|most| Layout::from_size_align(random.usize(1..most), 1).unwrap());
        let fails = random.u8(..4) == 0;
        MEANWHILE.set(Some((inner, fails)));
        // SAFETY: the size is not zero.
        let block = unsafe { OUTER.alloc(outer) };
        kept.extend((!fails).then_some((block, outer)));
        let own = if fails { 0 } else { outer.size() };
        expected = [expected[0] + 1 + usize::from(!fails), expected[1] + inner.size() + own, expected[2] + own];
        if let Some((block, layout)) = kept.pop_if(|_| random.bool()) {
            // SAFETY: allocated above with this layout.
            unsafe { OUTER.dealloc(block, layout) };
            expected[2] -= layout.size();
        }
        let stats = heaptally::stats();
        assert_eq!([stats.num_allocs, stats.bytes_allocated, stats.bytes_in_use], expected.map(|it| it as u64));
    }
}
