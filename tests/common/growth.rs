//! Programs that each grow one part of resident memory by 200 MiB, in steps of 20 MiB.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each writes to memory that it has just been given")]

use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::time::Duration;

use heaptally::{Logger, Part, PartVerdict, Resident};

pub const STEP: usize = 20 << 20;
const STEPS: usize = 10;

/// The kernel's own count, from a walk of all the page tables.
pub fn kernels_figure() -> u64 {
    let text = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    text.split_once("\nRss:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
}

/// The parts, after checking that they add up to the kernel's figure within 2%.
pub fn resident() -> Resident {
    let (resident, whole) = (heaptally::resident().unwrap(), kernels_figure());
    let sum: u64 = resident.parts().map(|(_, bytes)| bytes).sum();
    assert!(sum.abs_diff(whole) <= (whole / 50).max(1 << 20), "the kernel says {whole}, and we say {resident:#}");
    resident
}

/// Checks that the steps add 200 MiB to `part` within 10%, and that the verdict names it first. Returns the last report.
pub fn check(part: Part, mut step: impl FnMut()) -> String {
    let mut logger = Logger::every(Duration::MAX);
    let (mut report, before) = (logger.report(), resident());
    for _ in 0..STEPS {
        step();
        report = logger.report();
    }
    let (after, expected) = (resident(), (STEPS * STEP) as u64);
    let gain = after.bytes(part) - before.bytes(part);
    println!("{}: {gain} of {expected} bytes; {} of the kernel's {}", part.name(), after.total(), kernels_figure());
    assert!(gain.abs_diff(expected) < expected / 10, "{before:#}\n{after:#}");
    let (named, rate) = (&report.verdict().parts, |it: &PartVerdict| it.growth.unwrap().bytes_per_second);
    assert!(named.first().is_some_and(|first| first.part == part), "{report}");
    assert!(named[1..].iter().all(|other| rate(other) < rate(&named[0]) / 5.0), "{report}");
    report.to_string()
}

pub fn c_blocks(size: usize) -> impl FnMut() + Clone {
    move || (0..STEP / size).for_each(|_| unsafe { black_box(libc::malloc(size)).write_bytes(1, size) })
}

/// Each thread uses 1 MiB of its stack, and waits for ever.
pub fn waiting_threads() {
    let (sender, receiver) = std::sync::mpsc::channel();
    for _ in 0..STEP >> 20 {
        let sender = sender.clone();
        let wait = move || {
            let mut used = [1_u8; 1 << 20];
            sender.send(black_box(&mut used).len()).unwrap();
            loop {
                std::thread::park();
            }
        };
        std::thread::Builder::new().name("waiter".into()).spawn(wait).unwrap();
        receiver.recv().unwrap();
    }
}

pub fn map(len: usize, file: Option<&std::fs::File>) -> &'static mut [u8] {
    let kind =
        if file.is_some() { libc::MAP_SHARED } else { libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE };
    let (access, descriptor) = (libc::PROT_READ | libc::PROT_WRITE, file.map_or(-1, AsRawFd::as_raw_fd));
    let start = unsafe { libc::mmap(std::ptr::null_mut(), len, access, kind, descriptor, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    unsafe { std::slice::from_raw_parts_mut(start.cast(), len) }
}

pub fn anonymous_mappings() {
    black_box(map(STEP, None)).fill(1);
}

/// Reads more of a file at each step. All of the file is in the kernel's cache from the start.
pub fn mapped_file(name: &str) -> impl FnMut() + use<> {
    let path = super::project::scratch(&format!("mapped-{}", std::process::id())).join(name);
    let mut file = std::fs::File::options().create_new(true).read(true).write(true).open(&path).unwrap();
    (0..12 * STEP / 32_768).for_each(|_| std::io::Write::write_all(&mut file, &[1; 32_768]).unwrap());
    let mut chunks = map(12 * STEP, Some(&file)).chunks(STEP);
    std::fs::remove_file(path).unwrap();
    move || assert!(chunks.next().unwrap().iter().step_by(4096).all(|&byte| byte == 1))
}
