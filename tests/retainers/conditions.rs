//! Late tracking, busy threads, sandboxes, and the bound on what is held back.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use heaptally::{Steady, retainers, track_retainers};

use crate::common::{Case, output, program};
use crate::lost::lose;
use crate::{block, cases, churn};

pub const CASES: &[Case] = cases![
    tracking_can_start_in_main,
    program_first_line => helper(),
    program_late => helper(),
    program_never => helper(),
    a_running_thread_makes_a_loss_unknown,
    a_thousand_scans_beside_busy_threads => long(),
    what_is_held_back_is_bounded,
    assert_steady_names_the_holder,
    a_sandbox_gives_an_error_and_checks_go_on,
];

fn tracking_can_start_in_main() {
    for name in ["program_first_line", "program_late", "program_never"] {
        output(&mut program(name)).ok();
    }
}

fn program_first_line() {
    track_retainers();
    heaptally::set_sampling(heaptally::Sampling::Off);
    let bytes = lose();
    let held = retainers().unwrap();
    assert_eq!(held.lost_bytes(), bytes, "{held}");
}

fn program_never() {
    assert_eq!(retainers().unwrap_err().kind(), std::io::ErrorKind::InvalidInput);
    let error = retainers().unwrap_err().to_string();
    assert!(error.contains("track_retainers()") && error.contains("HEAPTALLY_RETAINERS=1"), "{error}");
}

fn program_late() {
    let mut older: Vec<Box<Vec<u8>>> = (0..200).map(|_| Box::default()).collect();
    track_retainers();
    *older[199] = block!(1 << 20);
    let bytes = lose();
    let held = retainers().unwrap();
    assert!(held.lost_bytes() == 0 && held.unknown_bytes() >= bytes, "{held}");
    assert!(held.to_string().contains("owner unknown") && held.to_string().contains("began late"), "{held}");
    black_box(older);
}

fn a_running_thread_makes_a_loss_unknown() {
    static SPINS: AtomicBool = AtomicBool::new(false);
    let spinner = thread::spawn(|| {
        SPINS.store(true, Ordering::Relaxed);
        while SPINS.load(Ordering::Relaxed) {
            std::hint::spin_loop();
        }
    });
    crate::common::eventually("the thread", || SPINS.load(Ordering::Relaxed));
    let bytes = lose();
    let held = retainers().unwrap();
    assert!(
        held.lost_bytes() == 0 && held.unknown_bytes() >= bytes && held.to_string().contains("other threads ran"),
        "{held}"
    );
    SPINS.store(false, Ordering::Relaxed);
    spinner.join().unwrap();
    assert_eq!(retainers().unwrap().lost_bytes(), bytes);
}

fn a_thousand_scans_beside_busy_threads() {
    static KEPT: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    static MOVING: Mutex<Vec<Vec<Vec<u8>>>> = Mutex::new(Vec::new());
    // A thread of its own fills it and stays. On this stack, a stale copy of the pointer could end up in the
    // unwritten part of a block that `thread::spawn` allocates, which would then seem to share the vector.
    thread::spawn(|| {
        KEPT.lock().unwrap().extend((0..10).map(|_| block!(1000)));
        thread::sleep(std::time::Duration::MAX);
    });
    crate::common::eventually("the blocks", || KEPT.lock().unwrap().len() == 10);
    let shuffle = || {
        // The large one loses its pages, and all pass through this stack.
        let mut made = vec![block!(100), block!(1 << 16)];
        made.push(made[0].clone());
        let mut moving = MOVING.lock().unwrap();
        moving.insert(0, made);
        moving.truncate(2);
    };
    thread::spawn(move || std::iter::repeat_with(shuffle).for_each(drop));
    thread::spawn(move || std::iter::repeat_with(|| thread::spawn(shuffle).join()).for_each(drop));
    let scan = || {
        // In a debug build each scan also reads the types, for half a second. `.ci/long` runs the release build too.
        for _ in 0..if cfg!(debug_assertions) { 20 } else { 250 } {
            let held = retainers().unwrap();
            let kept = held.owners().iter().find(|owner| owner.chain().holders()[0].name() == "static KEPT");
            assert!(held.lost_bytes() == 0 && kept.is_some(), "{held}");
        }
    };
    thread::scope(|scope| drop([(); 4].map(|()| scope.spawn(scan))));
}

/// Every freed block has a stale pointer to it, which is the worst case.
fn what_is_held_back_is_bounded() {
    let mut stale = Vec::with_capacity(20_000);
    for _ in 0..20_000 {
        stale.push(vec![1_u8; 30_000].as_ptr() as usize);
    }
    // The bound is 112 MiB of 600 MB, and allocators round sizes up.
    let heap = heaptally::fragmentation().unwrap();
    assert!(heap.held_bytes < 128 << 20, "{heap:?}");
    assert!(retainers().unwrap().to_string().contains("reused while stale pointers may remain"));
    black_box(stale);
}

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn failure() -> String {
    Steady::new().check(|| LOG.lock().unwrap().push("x".repeat(1000))).unwrap_err().to_string()
}

fn assert_steady_names_the_holder() {
    assert!(failure().contains(&format!("held by static LOG → Vec ({}:", file!())), "{}", failure());
    let forgetting = Steady::new().check(|| std::mem::forget(block!(10))).unwrap_err().to_string();
    assert!(forgetting.contains("held by nothing (forgotten)"), "{forgetting}");
}

fn a_sandbox_gives_an_error_and_checks_go_on() {
    let step = |code: u32, skip: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: skip, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_process_vm_readv as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the call, and only makes one call of this process fail.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
    }
    churn();
    let error = retainers().unwrap_err();
    assert!(
        error.kind() == std::io::ErrorKind::PermissionDenied && error.to_string().contains("cannot be read"),
        "{error}"
    );
    assert!(failure().starts_with("memory leak") && !failure().contains("held by"));
}
