//! C's blocks in each kind of figure.

#![allow(unused_unsafe, reason = "`c_block!` is used within `unsafe` blocks too")]

use std::ffi::c_void;
use std::hint::black_box;
use std::sync::Mutex;
use std::time::Duration;

use heaptally::control::{Caution, Process};
use heaptally::export::recording::Recording;
use heaptally::export::{DebugFiles, Profile, SymbolStore, Symbols};
use heaptally::tensor::{self, Outcome, Storage};
use heaptally::{Part, Recorder, Sampling, Site, Snapshot, Source};

use crate::common::{Case, Killed, at_line, eventually, growth, program};
use crate::{block, blocks, cases};

pub const CASES: &[Case] = cases![
    blocks::scopes_tags_threads_and_the_peak_are_split,
    blocks::sampled_c_blocks_are_estimated_and_their_lifetimes_kept,
    blocks::every_format_keeps_the_source,
    blocks::the_c_heap_grows_and_its_line_is_the_suspect,
    blocks::free_pages_of_c_are_told_from_its_blocks,
    blocks::a_label_ends_when_c_frees_the_block,
    blocks::a_pointer_to_no_block_gets_no_label,
    blocks::retainers_follow_c_blocks_and_call_none_lost,
    blocks::owners_names_the_field_that_points_to_c_blocks,
    blocks::program_holds_c_blocks => helper(),
];

/// A block that is written, at the caller's line. For sizes of `16 n + 8`, the usable size is the same.
#[collapse_debuginfo(yes)]
macro_rules! c_block {
    ($size:expr) => {
        black_box(unsafe { libc::memset(libc::malloc($size), 1, $size) })
    };
}

fn scopes_tags_threads_and_the_peak_are_split() {
    heaptally::reset_peak();
    let work = || heaptally::tag("mixed", || (c_block!(100_008), block!(70_000)));
    let ((in_c, in_rust), usage) = heaptally::measure(work);
    let c = usage.c.unwrap();
    assert_eq!((usage.num_allocs, usage.peak_bytes, c.num_allocs, c.net_bytes), (2, 170_008, 1, 100_008));
    let (snapshot, sources) = (heaptally::snapshot(), [Source::Rust, Source::C]);
    assert_eq!(sources.map(|it| snapshot.only(it).tags()[0].live_bytes.value), [70_000.0, 100_008.0]);
    let [rust, c] = sources.map(|it| snapshot.stats().of(it).unwrap());
    assert_eq!((rust.net_bytes + c.net_bytes) as u64, snapshot.bytes_in_use());
    assert_eq!((snapshot.only(Source::C).bytes_in_use(), snapshot.threads()[0].c), (c.net_bytes as u64, Some(c)));
    assert!(snapshot.to_string().contains(" KiB in C), peak"), "{snapshot}");

    drop((unsafe { libc::free(in_c) }, in_rust));
    let peak = heaptally::peak_snapshot().unwrap();
    assert_eq!(sources.map(|it| peak.only(it).buffers()[0].size()), [70_000, 100_008]);
    std::panic::set_hook(Box::new(|_| {}));
    let message = *std::panic::catch_unwind(|| heaptally::forbid_allocs(|| c_block!(8)))
        .unwrap_err()
        .downcast::<String>()
        .unwrap();
    assert!(message.contains("1 allocation of 24 B") && message.contains("\n      in malloc\n"), "{message}");
}

fn sampled_c_blocks_are_estimated_and_their_lifetimes_kept() {
    let (blocks, line): (Vec<*mut c_void>, _) = ((0..200_000).map(|_| c_block!(504)).collect(), line!());
    let live = Site::by_line(heaptally::snapshot().sites());
    let (site, before) = (at_line(&live, line)[0], heaptally::snapshot().lifetimes().count());
    let bytes = site.live_bytes();
    assert!(site.source() == Source::C && (bytes.value - 100.8e6).abs() < 5.0 * bytes.std_error, "{site}");
    blocks.into_iter().for_each(|block| unsafe { libc::free(block) });
    assert!(heaptally::snapshot().lifetimes().count() - before > 100_000.0);
}

fn every_format_keeps_the_source() {
    let (_kept, line) = ((c_block!(100_008), block!(70_000)), line!());
    let (snapshot, mut json, mut pprof) = (heaptally::snapshot(), Vec::new(), Vec::new());
    snapshot.write_json(&mut json, Symbols::Later).unwrap();
    snapshot.profile(Symbols::Resolve).write_pprof(&mut pprof).unwrap();
    let stored = Snapshot::from_json_with(&json, &mut SymbolStore::new(DebugFiles::default())).unwrap();
    for sites in [stored.sites(), Profile::from_pprof(&pprof).unwrap().sites()] {
        let found = Vec::from_iter(at_line(sites, line).iter().map(|site| (site.source(), site.live_bytes().value)));
        assert_eq!(found, [(Source::C, 100_008.0), (Source::Rust, 70_000.0)]);
    }
    assert_eq!((stored.stats(), stored.threads()), (snapshot.stats(), snapshot.threads()));

    let metrics = String::from_utf8(heaptally::http::metrics(None).body).unwrap();
    let value = |name: &str| {
        metrics.split_once(&format!("\nheaptally_{name} ")).unwrap().1.lines().next().unwrap().parse::<u64>()
    };
    assert_eq!(value("c_live_bytes").unwrap() as i64, heaptally::stats().of(Source::C).unwrap().net_bytes);
    assert!((100_000..200_000).contains(&value("resident_part_bytes{part=\"C heap\"}").unwrap()), "{metrics}");

    let recorder = Recorder::new(crate::common::project::scratch("malloc-recording")).start().unwrap();
    let (_, path) = (recorder.dump().unwrap(), recorder.path().to_owned());
    recorder.finish();
    let last = *Recording::open(path).unwrap().points.last().unwrap();
    assert!(last.c_live > Some(100_000) && last.resident_in(Part::CHeap) > Some(100_000), "{last:?}");
}

fn the_c_heap_grows_and_its_line_is_the_suspect() {
    let mut steps = [4000, 200_000].map(growth::c_blocks).into_iter().cycle();
    let report = growth::check(Part::CHeap, || steps.next().unwrap()());
    assert!(
        report.contains("growth.rs:") && report.contains(", in malloc") && !report.contains("install!"),
        "{report}"
    );
}

fn free_pages_of_c_are_told_from_its_blocks() {
    let blocks: Vec<*mut c_void> = (0..100_000).map(|_| c_block!(1000)).collect();
    blocks.chunks(10).flat_map(|ten| &ten[1..]).for_each(|&block| unsafe { libc::free(block) });
    let parts = growth::resident();
    let free = parts.members(Part::FreePages).next().unwrap();
    assert!(parts.bytes(Part::CHeap).abs_diff(10_000_000) < 200_000, "{parts:#}");
    assert!(free.name == "glibc" && free.bytes.abs_diff(90_000_000) < 2_000_000, "{parts:#}");
}

fn labels() -> Vec<String> {
    tensor::live().iter().map(|buffer| format!("{} {:?}", buffer.tensor().unwrap(), buffer.source())).collect()
}

fn a_label_ends_when_c_frees_the_block() {
    heaptally::set_sampling(Sampling::Off);
    let [small, large] = [24, 1 << 20].map(|size| unsafe { libc::aligned_alloc(64, size) }.cast::<f32>());
    tensor::label(&Storage::of_c_data(small, 6).shape([2, 3]), "small");
    tensor::label(&Storage::of_c_data(large.wrapping_add(1000), 256), "row");
    assert_eq!(labels(), ["row f32[256] (a view of 1.0 KiB that pins 1.0 MiB) C", "small f32[2, 3] C"]);
    let (moved, large) = (unsafe { libc::realloc(small.cast(), 5000) }, large as usize);
    std::thread::spawn(move || unsafe { libc::free(large as _) }).join().unwrap();
    assert_eq!(labels(), ["small f32[2, 3] C"]);
    unsafe { libc::free(moved) };
    assert_eq!(labels(), [""; 0]);
}

fn a_pointer_to_no_block_gets_no_label() {
    heaptally::set_sampling(Sampling::Off);
    let (on_stack, small) = ([0_u128; 4], c_block!(1000).cast::<u8>().cast_const());
    for data in [on_stack.as_ptr().cast(), small.wrapping_add(64), std::ptr::null(), 4096 as _, (usize::MAX - 15) as _]
    {
        assert_eq!(tensor::label(&Storage::of_c_data(data, 16), "nowhere"), Outcome::NoStorage, "{data:?}");
    }
}

struct Cursor(#[allow(dead_code)] *mut c_void);
unsafe impl Send for Cursor {}

struct Pool {
    cursors: Vec<Cursor>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { cursors: Vec::new() });

/// Each of 50 blocks points to one more.
fn fill_pool() {
    let cursor = |_| {
        let outer = c_block!(100_008);
        unsafe { outer.cast::<*mut c_void>().write(c_block!(100_008)) };
        Cursor(outer)
    };
    POOL.lock().unwrap().cursors.extend((0..50).map(cursor));
}

fn retainers_follow_c_blocks_and_call_none_lost() {
    heaptally::track_retainers();
    fill_pool();
    let hidden = growth::map(4096, None).as_mut_ptr() as usize;
    std::thread::spawn(move || unsafe { (hidden as *mut *mut c_void).write(c_block!(5000)) }).join().unwrap();
    let held = heaptally::retainers().unwrap();
    let largest = &held.owners()[0];
    assert!(largest.chain().holders()[0].name() == "static POOL" && largest.retained_bytes() > 10_000_000, "{held}");
    assert!(held.lost().is_empty() && held.to_string().contains("C block"), "{held}");
}

fn program_holds_c_blocks() {
    fill_pool();
    std::fs::write(std::env::var("READY").unwrap(), "").unwrap();
    loop {
        // C's calls must leave the request for Rust's.
        (0..1000).for_each(|_| unsafe { libc::free(c_block!(100_000)) });
        drop(block!(1));
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn owners_names_the_field_that_points_to_c_blocks() {
    let ready = crate::common::project::scratch("malloc-owners").join("ready");
    let child = Killed(program("blocks::program_holds_c_blocks").env("READY", &ready).spawn().unwrap());
    eventually("the program", || ready.exists());
    let mut process = Process::by_pid(child.0.id(), Caution::Force).unwrap();
    let answer = process.owners(&mut SymbolStore::new(DebugFiles::default())).unwrap().to_string();
    let first = answer.lines().nth(1).unwrap();
    assert!(first.starts_with("  9.5 MiB in 101 blocks") && answer.contains("Pool.cursors"), "{answer}");
}
