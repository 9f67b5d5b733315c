//! The parts of resident memory, and their verdicts, without `malloc` in the line.

use std::hint::black_box;
use std::time::Duration;

use heaptally::{Logger, Part, Report, Sampling};

use crate::common::growth::{self, check, resident};
use crate::common::{Case, HOSTILE, at_line};
use crate::{block, cases, resident};

pub const CASES: &[Case] = cases![
    resident::the_parts_have_their_fixed_names,
    #[cfg(target_env = "gnu")]
    resident::small_c_blocks_grow_the_c_heap,
    #[cfg(target_env = "gnu")]
    resident::so_do_those_with_mappings_of_their_own,
    resident::waiting_threads_grow_the_stacks,
    resident::threads_that_were_never_joined_are_named,
    resident::anonymous_mappings_grow,
    #[cfg(target_env = "gnu")]
    resident::a_mapping_that_lies_as_glibcs_heaps_do_is_not_taken_for_one,
    resident::pages_that_no_file_on_disk_has_are_a_leak,
    resident::free_pages_that_come_and_go_are_not_named,
    resident::a_mapped_file_grows_and_is_no_leak,
    #[cfg(feature = "mimalloc")]
    resident::bursts_grow_the_free_pages,
    resident::the_survivors_of_a_burst_are_named_though_of_another_line,
    resident::a_growing_heap_names_no_other_part,
    resident::pages_that_were_never_written_cost_nothing,
    resident::a_process_that_cannot_be_dumped_has_parts_too,
];

fn report() -> Report {
    Logger::every(Duration::MAX).report()
}

fn the_parts_have_their_fixed_names() {
    let names =
        "Rust heap, C heap, allocator's free pages, thread stacks, anonymous mappings, mapped files, code, heaptally";
    let resident = resident();
    assert_eq!(Vec::from_iter(resident.parts().map(|(name, _)| name)).join(", "), names);
    let program = std::env::current_exe().unwrap();
    assert!(resident.members(Part::Code).any(|member| program.as_os_str() == &*member.name), "{resident:#}");
    assert!(report().verdict().parts.is_empty());
}

#[cfg(target_env = "gnu")]
fn small_c_blocks_grow_the_c_heap() {
    let report = check(Part::CHeap, growth::c_blocks(4000));
    assert!(report.contains("in the C heap") && report.contains("write `heaptally::install!(malloc);`"), "{report}");
}

#[cfg(target_env = "gnu")]
fn so_do_those_with_mappings_of_their_own() {
    let mut step = growth::c_blocks(200_000);
    // The kernel joins this mapping with the blocks.
    check(Part::CHeap, || (step(), growth::map(40_000, None).fill(1)).0);
}

fn waiting_threads_grow_the_stacks() {
    let report = check(Part::ThreadStacks, growth::waiting_threads);
    assert!(report.contains("200 threads named \"waiter\": ") && report.contains("Bound the number"), "{report}");
}

fn threads_that_were_never_joined_are_named() {
    let (mut logger, mut handles) = (Logger::every(Duration::MAX), Vec::new());
    let mut round = |_| {
        let spawn = |_| std::thread::Builder::new().name("client\n1".into()).spawn(|| black_box([7_u8; 8192]).len());
        handles.extend((0..200).map(spawn));
        crate::common::eventually("the threads' ends", || std::fs::read_dir("/proc/self/task").unwrap().count() == 1);
        logger.report()
    };
    let report = (0..6).map(&mut round).collect::<Vec<Report>>().remove(5).to_string();
    // docs/resident.md has the limit on musl.
    let least = if cfg!(target_env = "musl") { 1180 } else { 1200 };
    let whose = |count| report.contains(&format!("{count} threads named \"client\\n1\", of which {count} ended"));
    assert!(report.contains("/s in thread stacks") && (least..=1200).any(whose), "{report}");
    assert!(report.contains("Join it, or drop its `JoinHandle`"), "{report}");
    handles.into_iter().for_each(|handle| _ = handle.unwrap().join());
    assert!(resident().bytes(Part::ThreadStacks) < 2 << 20);
}

fn anonymous_mappings_grow() {
    let report = check(Part::AnonymousMappings, growth::anonymous_mappings);
    assert!(report.contains("calls `mmap` itself"), "{report}");
    let listed: u64 = resident().members(Part::AnonymousMappings).map(|member| member.bytes).sum();
    assert!(listed > 150 << 20, "{:#}", resident());
}

#[cfg(target_env = "gnu")]
fn a_mapping_that_lies_as_glibcs_heaps_do_is_not_taken_for_one() {
    const HEAP: usize = 64 << 20;
    let (before, after) = growth::map(3 * HEAP, None).split_at_mut(HEAP);
    let aligned = &mut after[HEAP - before.as_ptr().addr() % HEAP..][..HEAP];
    aligned.fill(1);
    // SAFETY: this advice changes no contents. It makes the range a mapping of its own.
    unsafe { libc::madvise(aligned.as_mut_ptr().cast(), HEAP, libc::MADV_DONTDUMP) };
    assert!(resident().bytes(Part::AnonymousMappings) >= HEAP as u64, "{:#}", resident());
}

fn pages_that_no_file_on_disk_has_are_a_leak() {
    use std::os::fd::{AsRawFd, FromRawFd};
    // SAFETY: the descriptor is new.
    let in_memory = unsafe { std::fs::File::from_raw_fd(libc::memfd_create(c"frames".as_ptr(), 0)) };
    let path = crate::common::project::scratch("private-copy").join("sparse");
    let on_disk = std::fs::File::options().create_new(true).read(true).write(true).open(path).unwrap();
    for (file, kind) in [(in_memory, libc::MAP_SHARED), (on_disk, libc::MAP_PRIVATE)] {
        let (len, access, mut logger) =
            (6 * growth::STEP, libc::PROT_READ | libc::PROT_WRITE, Logger::every(Duration::MAX));
        file.set_len(len as u64).unwrap();
        // SAFETY: the mapping is new, and has `len` bytes.
        let pages: &mut [u8] = unsafe {
            std::slice::from_raw_parts_mut(
                libc::mmap(std::ptr::null_mut(), len, access, kind, file.as_raw_fd(), 0).cast(),
                len,
            )
        };
        let report =
            pages.chunks_mut(growth::STEP).map(|step| (step.fill(1), logger.report()).1).collect::<Vec<_>>().remove(5);
        assert!(
            report.verdict().has_growth() && report.to_string().contains("the kernel cannot drop them"),
            "{report}"
        );
    }
}

fn free_pages_that_come_and_go_are_not_named() {
    let blocks: Vec<Vec<u8>> = (0..100_000).map(|_| vec![1; 1000]).collect();
    let logger = Logger::every(Duration::from_secs(3600)).start(|_| {}).unwrap();
    crate::common::eventually("the first report", || logger.latest().is_some());
    let _kept = Vec::from_iter(blocks.into_iter().step_by(20));
    let are_named = |report: &Report| report.verdict().parts.iter().any(|it| it.part == Part::FreePages);
    assert!(!are_named(&logger.report()));
    crate::common::eventually("the pages that stay", || are_named(&logger.report()));
}

fn a_mapped_file_grows_and_is_no_leak() {
    let name = HOSTILE.replace(['/', '\n'], "") + "\x1b[2J";
    let report = check(Part::MappedFiles, growth::mapped_file(&name));
    assert!(report.contains(r"&amp; 12\u{1b}[2J (deleted): 2") && report.contains("No line keeps growing"), "{report}");
    assert!(!report.contains("the limit"), "{report}");
}

#[cfg(feature = "mimalloc")]
fn bursts_grow_the_free_pages() {
    let report = check(Part::FreePages, bursts());
    assert!(report.contains("`MIMALLOC_PURGE_DELAY=0`"), "{report}");
}

fn the_survivors_of_a_burst_are_named_though_of_another_line() {
    heaptally::set_sampling(Sampling::Every(8192));
    let _earlier: Vec<Vec<u8>> = (0..5000).map(|_| block!(100)).collect();
    let (mut burst, mut kept) = (Vec::with_capacity(100_000), Vec::with_capacity(2500));
    let line = line!();
    for index in 0..100_000 {
        burst.push(black_box(vec![1_u8; 1000]));
        kept.extend((index % 40 == 0).then(|| block!(1000)));
    }
    drop(burst);
    let report = report();
    let [free] = &report.verdict().parts[..] else { panic!("{report}") };
    assert!(free.part == Part::FreePages && free.growth.is_none() && free.bytes > 80 << 20, "{report}");
    let found =
        [(&free.burst, line + 2), (&free.survivors, line + 3)].map(|(it, line)| at_line(it.as_slice(), line).len());
    assert!(found == [1, 1] && report.to_string().contains("Its survivors pin them"), "{report}");
}

/// The heap has a vector that doubles, and blocks that the allocator rounds up by half or more.
fn a_growing_heap_names_no_other_part() {
    let (mut logger, mut kept) = (Logger::every(Duration::MAX), Vec::new());
    for _ in 0..12 {
        kept.extend((0..200_000).map(|_| black_box(vec![1_u8; 9])));
        let report = logger.report();
        assert!(report.verdict().parts.iter().all(|it| it.part == Part::RustHeap || it.growth.is_none()), "{report}");
    }
    assert!(logger.report().verdict().outside_heap.is_none());
}

fn pages_that_were_never_written_cost_nothing() {
    let (mut reserved, only_read) = (block!(1 << 30), growth::map(100 << 20, None));
    reserved.resize(50 << 20, 1);
    assert!(only_read.iter().step_by(4096).all(|byte| *black_box(byte) == 0));
    let (_vast, parts) = (growth::map(1 << 40, None), resident());
    assert!(parts.bytes(Part::RustHeap).abs_diff(50 << 20) < 5 << 20, "{parts:#}");
    assert!(parts.bytes(Part::AnonymousMappings) < 4 << 20, "{parts:#}");
    let report = report();
    assert!(report.verdict().parts.is_empty(), "{report}");
    assert_eq!(report.to_string().contains("That takes addresses, and no memory"), report.fragmentation().is_some());
}

/// A daemon that gives up root's rights can no longer open its own `pagemap`.
fn a_process_that_cannot_be_dumped_has_parts_too() {
    let _kept = (black_box(vec![1_u8; 40 << 20]), growth::anonymous_mappings());
    // SAFETY: these calls take only numbers. The first fails unless the test runs as root.
    unsafe { (libc::setuid(65534), libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong)) };
    assert!(std::fs::File::open("/proc/self/pagemap").is_err());
    let is_filtered = std::fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t2");
    let Some(parts) = heaptally::resident() else { return assert!(is_filtered) };
    let sizes = [Part::RustHeap, Part::AnonymousMappings].map(|part| parts.bytes(part) >> 20);
    assert!((40..43).contains(&sizes[0]) && (19..24).contains(&sizes[1]), "{parts:#}");
}

/// Each burst has blocks of a new size, which do not fit where those of the last were. One block in 32 survives.
#[cfg(feature = "mimalloc")]
fn bursts() -> impl FnMut() {
    let (mut size, mut others) = (256, Vec::<Vec<u8>>::with_capacity(100_000));
    move || {
        size += size / 4;
        let burst = (0..growth::STEP / size * 32 / 31).map(|_| vec![1_u8; size]);
        others.extend(burst);
        let mut index = 0;
        others.retain(|block| block.len() < size || (index += 1, index % 32 == 0).1);
    }
}
