//! Memory that nothing reaches.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, LinkedList, VecDeque};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use heaptally::{Lost, retainers};

use crate::common::Case;
use crate::{block, cases, churn};

pub const CASES: &[Case] = cases![
    cycles_and_forgotten_blocks_have_their_lines,
    a_clean_program_has_lost_nothing,
    what_a_logger_holds_is_not_lost,
    our_symbol_cache_owns_nothing
];

struct Parent(RefCell<Option<Rc<Child>>>);
struct Child(#[allow(dead_code)] Rc<Parent>, #[allow(dead_code)] Vec<u8>);
struct Shared(Mutex<Option<Arc<Shared>>>, #[allow(dead_code)] Vec<u8>);

pub const FIRST_LINE: u32 = line!() + 6;

/// Returns the bytes that it loses.
#[inline(never)]
pub fn lose() -> u64 {
    let before = heaptally::stats().bytes_in_use;
    let parent = Rc::new(Parent(RefCell::new(None)));
    *parent.0.borrow_mut() = Some(Rc::new(Child(parent.clone(), block!(400_000))));
    let shared = Arc::new(Shared(Mutex::new(None), block!(300_000)));
    *shared.0.lock().unwrap() = Some(shared.clone());
    std::mem::forget(black_box(Box::new(block!(200_000))));
    std::mem::forget(black_box((0..1000).collect::<LinkedList<u64>>()));
    black_box((&parent, &shared));
    heaptally::stats().bytes_in_use - before
}

fn cycles_and_forgotten_blocks_have_their_lines() {
    let bytes = lose();
    let held = retainers().unwrap();
    let describe = |lost: &Lost| {
        let mut lines: Vec<u32> =
            lost.holders().iter().map(|it| it.location().unwrap().line().unwrap() - FIRST_LINE).collect();
        lines.sort_unstable();
        (lost.is_cycle(), lines, lost.blocks())
    };
    let expected = [(true, vec![0, 1], 3), (true, vec![2], 2), (false, vec![4], 2), (false, vec![5], 1000)];
    assert_eq!(held.lost().iter().map(describe).collect::<Vec<_>>(), expected, "{held}");
    assert_eq!((held.lost_bytes(), held.unknown_bytes()), (bytes, 0));
    assert!(
        ["cycle of Rc", "cycle of Arc", "forgotten Box", "false loss"]
            .iter()
            .all(|text| held.to_string().contains(text)),
        "{held}"
    );
}

fn a_clean_program_has_lost_nothing() {
    let (mut random, mut map, mut tree, mut queue) =
        (fastrand::Rng::with_seed(2), HashMap::new(), BTreeMap::new(), VecDeque::new());
    let workers: Vec<_> = (0..3).map(|_| std::thread::Builder::new().name("w".into()).spawn(churn).unwrap()).collect();
    let handle = workers[0].thread().clone();
    for step in 0..50_000 {
        let text: Rc<str> = format!("{step:>width$}", width = random.usize(..300)).into();
        map.insert(random.u16(..3000), text.clone());
        tree.insert(random.u16(..3000), vec![text.clone()]);
        queue.push_back(Box::new(text));
        drop((
            map.remove(&random.u16(..3000)),
            tree.remove(&random.u16(..3000)),
            (step > 99).then(|| queue.pop_front()),
        ));
    }
    workers.into_iter().for_each(|worker| worker.join().unwrap());
    println!("{}", std::backtrace::Backtrace::force_capture().to_string().len());
    let held = retainers().unwrap();
    assert_eq!((held.lost_bytes(), held.unknown_bytes()), (0, 0), "{held}");
    assert!(!held.to_string().contains("reused"), "{held}");
    black_box((map, tree, queue, handle));
}

fn what_a_logger_holds_is_not_lost() {
    let make = || {
        let (in_filter, in_sink) = (block!(300_000), block!(200_000));
        let logger = heaptally::Logger::every(Duration::from_secs(3600)).filter(move |_| in_filter.is_empty());
        logger.start(move |_| _ = black_box(&in_sink)).unwrap()
    };
    // The thread takes its stale pointers with it.
    let logger = std::thread::spawn(make).join().unwrap();
    crate::common::eventually("the first report", || logger.latest().is_some());
    let held = retainers().unwrap();
    let names = Vec::from_iter(held.owners().iter().take(2).map(|owner| owner.chain().holders()[0].name().to_owned()));
    assert_eq!(names, ["a logger's filter", "a logger's sink"], "{held}");
}

/// The program's own backtraces fill a cache of the program's. Ours must not add to it, or be named in its place.
fn our_symbol_cache_owns_nothing() {
    let _kept = block!(1 << 20);
    assert!(heaptally::snapshot().to_string().contains(file!()));
    let before = heaptally::stats().bytes_in_use;
    drop(black_box(backtrace::Backtrace::new()));
    assert!(heaptally::snapshot().to_string().contains(file!()));
    let (of_program, held) = (heaptally::stats().bytes_in_use - before, retainers().unwrap());
    let in_cache = held.owners().iter().filter(|it| it.chain().holders()[0].name() == "static MAPPINGS_CACHE");
    assert!(in_cache.count() == 1 && held.lost_bytes() == 0 && of_program > 1 << 20, "{held}");
    assert!(!held.to_string().contains("heaptally::"), "{held}");
}
