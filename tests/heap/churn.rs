//! Temporaries, reallocations and lifetimes by line, and the advice that follows from them.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::Duration;

use heaptally::export::Symbols;
use heaptally::{Sampling, Site, Snapshot, set_sampling, snapshot};

use crate::common::project::line_of;
use crate::common::{Case, at_line};
use crate::{block, cases};

pub const CASES: &[Case] = cases![
    reallocations_and_their_copies_equal_a_count_by_hand,
    only_the_threads_very_next_call_makes_a_temporary,
    large_blocks_are_exact_in_every_mode,
    a_line_has_its_mean_lifetime_and_a_diff_has_the_change,
    advice_fits_the_pattern,
    a_file_keeps_the_figures,
];

fn site_in(sites: &[Site], marker: &str) -> Site {
    let line = line_of(include_str!("churn.rs"), &format!("// {marker}"));
    at_line(&Site::by_line(sites), line as u32).pop().unwrap_or_else(|| panic!("no site for {marker}")).clone()
}

fn site(marker: &str) -> Site {
    site_in(snapshot().all_sites(), marker)
}

/// Grows a buffer to `len` bytes. Returns how often it was reallocated, and the bytes that moved.
fn grow(len: usize) -> [f64; 2] {
    let (mut buffer, mut reallocs, mut copied) = (Vec::<u8>::new(), 0, 0);
    while buffer.len() < len {
        let (address, capacity) = (buffer.as_ptr(), buffer.capacity());
        buffer.push(1); // grown
        reallocs += usize::from(capacity > 0 && buffer.capacity() != capacity);
        copied += if buffer.as_ptr() == address { 0 } else { capacity };
    }
    [reallocs as f64, copied as f64]
}

fn reallocations_and_their_copies_equal_a_count_by_hand() {
    set_sampling(Sampling::All);
    // One buffer in ten is far larger than the usual, and one in ten far smaller.
    let lens = (0..100).map(|index| [20, 30_000].get(index % 10).copied().unwrap_or(1000));
    let [reallocs, copied] = lens.map(grow).fold([0.0; 2], |sum, it| [sum[0] + it[0], sum[1] + it[1]]);
    let site = site("grown");
    let figures = [site.reallocs().unwrap(), site.copied_bytes().unwrap(), site.allocated_blocks()];
    assert_eq!(figures.map(|it| (it.value, it.std_error)), [(reallocs, 0.0), (copied, 0.0), (reallocs + 100.0, 0.0)]);
    assert_eq!((reallocs, site.usual_size()), (700.0, Some(1024)));
    assert!(copied > 100_000.0 && site.advice().unwrap().contains("`Vec::with_capacity(1024"), "{:?}", site.advice());
}

fn only_the_threads_very_next_call_makes_a_temporary() {
    set_sampling(Sampling::All);
    let (to_other, from_this) = std::sync::mpsc::sync_channel::<Vec<u8>>(1);
    let (to_this, from_other) = std::sync::mpsc::sync_channel::<()>(1);
    let other = std::thread::spawn(move || {
        from_this.iter().for_each(|block| (drop((block, block!(5))), to_this.send(()).unwrap()).1)
    });
    let hand_over = |block: Vec<u8>| (to_other.send(block).unwrap(), from_other.recv().unwrap()).1;
    // A channel allocates when it first waits.
    (0..100).for_each(|_| hand_over(Vec::new()));
    for _ in 0..10 {
        let outer = block!(10); // outer
        drop(block!(10)); // inner
        drop(outer);
        let first = block!(10);
        let second = block!(10); // after a free
        drop((first, second));
        hand_over(block!(10)); // handed over
        let held = block!(10); // while another thread allocates
        hand_over(Vec::new());
        drop(held);
    }
    drop(to_other);
    other.join().unwrap();
    let markers = ["outer", "inner", "after a free", "handed over", "while another thread allocates"];
    assert_eq!(markers.map(|it| site(it).temporaries().unwrap().value), [0.0, 10.0, 0.0, 0.0, 10.0]);
}

fn large_blocks_are_exact_in_every_mode() {
    for (sampling, rounds) in [Sampling::Off, Sampling::Every(1 << 40), Sampling::All].into_iter().zip(1..) {
        set_sampling(sampling);
        let mut buffer = block!(1);
        buffer.reserve_exact(1 << 20); // large
        drop(black_box(buffer));
        let site = site("large");
        let figures = [site.reallocs().unwrap(), site.temporaries().unwrap()].map(|it| (it.value, it.std_error));
        assert_eq!((figures, site.usual_size()), ([(f64::from(rounds), 0.0); 2], Some(1 << 20)));
    }
}

fn a_line_has_its_mean_lifetime_and_a_diff_has_the_change() {
    let round = |sleep_ms: u64| {
        let (started, mut blocks) = (std::time::Instant::now(), [(); 4].map(|()| block!(1 << 16))); // slept
        std::thread::sleep(Duration::from_millis(sleep_ms));
        blocks[1..].fill(Vec::new());
        (sleep_ms as f64 / 1e3..=started.elapsed().as_secs_f64(), snapshot(), blocks)
    };
    let [(short, first, _a), (long, second, _b)] = [10, 100].map(round);
    let life = |sites: &[Site]| site_in(sites, "slept").mean_lifetime().unwrap();
    assert!(short.contains(&life(first.sites()).value) && life(first.sites()).std_error == 0.0);
    assert!(long.contains(&life(second.diff(&first).sites()).value));
    assert!((0.055..=(short.end() + long.end()) / 2.0).contains(&life(second.sites()).value));
}

fn advice_fits_the_pattern() {
    set_sampling(Sampling::All);
    let (mut kept, mut table, name) = (Vec::with_capacity(5000), HashMap::new(), String::from("name"));
    for index in 0..5000_u64 {
        drop(black_box(format!("{index:08}"))); // formatted
        drop(black_box(name.clone())); // cloned
        drop(black_box(Box::new(index))); // boxed
        kept.push(block!(10)); // kept
        table.insert(index, index); // table
        let mut text = String::new();
        (0..3).for_each(|_| text.push_str(black_box("sixteen letters!"))); // text
    }
    let advice = |marker: &str| site(marker).advice().unwrap_or_default();
    for (marker, words) in [
        ("formatted", "`write!`"),
        ("cloned", "borrow"),
        ("boxed", "on the stack"),
        ("table", "make it with `with_capacity`"),
        ("text", "usually grows to 64 B, so start with `String::with_capacity(64)`"),
    ] {
        assert!(advice(marker).contains(words), "{marker}: {}", advice(marker));
    }
    assert_eq!(advice("kept"), "");
    set_sampling(Sampling::Off);
    [32, 32, 32, 16 << 20].into_iter().for_each(|len| _ = grow(len));
    assert!(
        advice("grown").starts_with("its large buffers") && !advice("grown").contains("16777216"),
        "{}",
        advice("grown")
    );
    let types = Site::by_type(snapshot().sites());
    let names = Vec::from_iter(types.iter().filter_map(Site::type_name));
    assert!(names[0].starts_with("Vec") || names[0].starts_with("HashMap"), "{names:?}");
    assert_eq!(["text", "boxed"].map(|it| site(it).type_name().unwrap()[..3].to_owned()), ["Str", "Box"]);
}

fn a_file_keeps_the_figures() {
    set_sampling(Sampling::Every(256));
    (0..100).for_each(|_| _ = grow(1000));
    let (before, mut json) = (snapshot(), Vec::new());
    before.write_json(&mut json, Symbols::Resolve).unwrap();
    let [before, after] = [before, Snapshot::from_json(&json).unwrap()].map(|snapshot| {
        let site = site_in(snapshot.all_sites(), "grown");
        let figures = [site.temporaries(), site.reallocs(), site.copied_bytes(), site.mean_lifetime()];
        (figures.map(|it| it.map(|it| [it.value as f32, it.std_error as f32]).unwrap()), site.usual_size())
    });
    assert!(before == after && before.0.as_flattened().iter().all(|&it| it > 0.0), "{before:?} {after:?}");
}
