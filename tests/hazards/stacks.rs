use std::hint::black_box;

use heaptally::Buffer;

use crate::common::Case;
use crate::{block, cases, stacks};

pub const CASES: &[Case] = cases![
    #[cfg(unix)]
    stacks::a_16_kib_stack_is_enough,
    stacks::a_switched_stack_is_unwound,
    #[cfg(unix)]
    stacks::a_signal_stack_is_unwound,
    stacks::deep_recursion_keeps_its_innermost_frames,
    stacks::the_fast_unwinder_agrees_with_the_platform,
    stacks::a_walk_that_reuses_the_last_gives_the_whole_stack,
];

const SIZE: usize = 100_001;

fn tracked() -> Buffer {
    heaptally::snapshot()
        .buffers()
        .iter()
        .find(|buffer| buffer.size() == SIZE as u64)
        .expect("the block is tracked")
        .clone()
}

/// A raw thread: the standard library would add to the size.
#[cfg(unix)]
fn a_16_kib_stack_is_enough() {
    extern "C" fn body(_: *mut libc::c_void) -> *mut libc::c_void {
        // After a few dozen blocks, a thread that tracks them all takes another path.
        for _ in 0..100 {
            block!(10).reserve_exact(20);
        }
        let mut grown = block!(10);
        grown.reserve_exact(SIZE);
        grown.leak().as_mut_ptr().cast()
    }
    let before = crate::rust().net_bytes;
    // SAFETY: the attributes are initialised first, and the thread is joined once.
    unsafe {
        let (mut attributes, mut thread) = (std::mem::zeroed(), std::mem::zeroed());
        libc::pthread_attr_init(&mut attributes);
        assert_eq!(libc::pthread_attr_setstacksize(&mut attributes, libc::PTHREAD_STACK_MIN.max(16 << 10)), 0);
        assert_eq!(libc::pthread_create(&mut thread, &attributes, body, std::ptr::null_mut()), 0);
        libc::pthread_join(thread, std::ptr::null_mut());
    }
    assert_eq!(crate::rust().net_bytes - before, SIZE as i64);
    assert_eq!(tracked().weight(), 1.0);
}

fn a_switched_stack_is_unwound() {
    use corosensei::stack::DefaultStack;
    for (stack_size, has_room) in [(16 << 10, false), (256 << 10, true)] {
        let body = |_: &corosensei::Yielder<(), ()>, ()| (block!(SIZE), line!());
        let mut coroutine = corosensei::Coroutine::with_stack(DefaultStack::new(stack_size).unwrap(), body);
        let (_kept, line) = coroutine.resume(()).as_return().unwrap();
        let found = tracked().location().and_then(heaptally::Frame::line);
        assert!(found == Some(line) || (found.is_none() && !has_room), "{found:?}");
    }
}

#[cfg(unix)]
fn a_signal_stack_is_unwound() {
    const LINE: u32 = line!() + 2;
    extern "C" fn handler(_: libc::c_int) {
        block!(SIZE).leak();
    }
    let memory = vec![0_u8; 256 << 10].leak();
    // SAFETY: the stack is leaked, and the signal is raised outside the allocator.
    unsafe {
        let stack = libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
        libc::sigaltstack(&stack, std::ptr::null_mut());
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as extern "C" fn(libc::c_int) as usize, libc::SA_ONSTACK);
        libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
        libc::raise(libc::SIGUSR1);
    }
    assert_eq!(tracked().location().unwrap().line(), Some(LINE));
    let is_interrupted = |frame: &heaptally::Frame| frame.function().is_some_and(|it| it.ends_with("stack_is_unwound"));
    // musl's trampoline has no unwind table.
    if cfg!(all(target_arch = "x86_64", target_env = "gnu")) {
        assert!(tracked().frames().iter().any(is_interrupted), "{:?}", tracked().frames());
    }
}

fn deep_recursion_keeps_its_innermost_frames() {
    #[inline(never)]
    fn descend(depth: usize) -> (Vec<u8>, u32) {
        drop(block!(16));
        black_box(if depth == 0 { (block!(SIZE), line!()) } else { descend(depth - 1) })
    }
    let (_kept, line) =
        std::thread::Builder::new().stack_size(16 << 20).spawn(|| descend(10_000)).unwrap().join().unwrap();
    assert_eq!(tracked().location().unwrap().line(), Some(line));
    assert!((100..200).contains(&tracked().frames().len()));
    assert!(heaptally::overhead().own_bytes < 4 << 20);
}

fn the_fast_unwinder_agrees_with_the_platform() {
    /// An over-aligned local makes the frame one that is found by its frame pointer.
    #[repr(align(256))]
    struct Aligned([u8; 70_000]);
    #[inline(never)]
    fn descend(depth: usize) -> (Vec<u8>, backtrace::Backtrace) {
        black_box(&Aligned([0; 70_000]).0);
        black_box(if depth == 0 { (block!(SIZE), backtrace::Backtrace::new()) } else { descend(depth - 1) })
    }
    let (_kept, platform) = descend(3);
    let symbols = platform.frames().iter().flat_map(backtrace::BacktraceFrame::symbols);
    let theirs: Vec<Option<u32>> = symbols
        .filter(|symbol| symbol.filename().is_some_and(|file| file.extension() == Some("rs".as_ref())))
        .map(|symbol| symbol.lineno().filter(|&line| line > 0))
        .collect();
    let buffer = tracked();
    let from_here = buffer.frames().iter().skip_while(|frame| !std::ptr::eq(*frame, buffer.location().unwrap()));
    let ours: Vec<Option<u32>> = from_here
        .filter(|frame| frame.file().is_some_and(|file| file.ends_with(".rs")))
        .map(heaptally::Frame::line)
        .collect();
    assert!(ours.len() > 8 && theirs.ends_with(&ours), "{ours:?} against {theirs:?}");
}

/// A random walk up and down a tree of calls, past the depth at which stacks are cut. Each line on the way has a frame of the
/// same size, so that different stacks put different return addresses in the same places.
fn a_walk_that_reuses_the_last_gives_the_whole_stack() {
    const LEFT: u32 = line!() + 6;
    #[inline(never)]
    fn descend(path: &[bool], size: usize) -> Vec<u8> {
        let Some((&is_left, rest)) = path.split_first() else { return block!(size) };
        let mut sides = black_box([0, 0]);
        let block = match is_left {
            true => (descend(rest, size), sides[0] += 1).0,
            false => (descend(black_box(rest), size), sides[1] += 2).0,
        };
        black_box((block, sides)).0
    }
    heaptally::set_sampling(heaptally::Sampling::All);
    let (mut random, mut paths) = (fastrand::Rng::with_seed(1), vec![Vec::<bool>::new()]);
    for _ in 0..600 {
        let mut path = paths.last().unwrap().clone();
        match random.u8(..8) {
            0 => path.resize_with([3, 60, 110, 140][random.usize(..4)], || random.bool()),
            1 if !path.is_empty() => *random.choice(&mut path).unwrap() ^= true,
            2..5 => path.truncate(path.len().saturating_sub(random.usize(..3))),
            _ => path.extend((0..random.usize(1..3)).map(|_| random.bool())),
        }
        paths.push(path);
    }
    // Nothing else allocates in between, so each walk has the one before to reuse.
    let mut kept = Vec::with_capacity(paths.len());
    paths.iter().zip(5000..).for_each(|(path, size)| kept.push(descend(path, size)));

    let snapshot = heaptally::snapshot();
    for (path, block) in paths.iter().zip(&kept) {
        let buffer = snapshot.buffers().iter().find(|it| it.address() == block.as_ptr() as u64).unwrap();
        let here = buffer.frames().iter().filter(|frame| frame.file().is_some_and(|file| file.ends_with("stacks.rs")));
        let turns = here.filter_map(heaptally::Frame::line).filter(|line| [LEFT, LEFT + 1].contains(line));
        let turns = Vec::from_iter(turns.map(|line| line == LEFT));
        // Of the 128 frames, the portable unwinder spends some on heaptally's own.
        let least = if cfg!(target_os = "linux") { 110 } else { 80 };
        assert!(turns.len() >= path.len().min(least), "{} of {}", turns.len(), path.len());
        assert!(turns.iter().eq(path.iter().rev().take(turns.len())), "{turns:?} against {path:?}");
    }
}
