//! The table of tracked blocks, and its filter.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use loom::sync::atomic::AtomicBool;
use loom::thread;

use crate::blocks::Entry;
use crate::filter::Filter;
use crate::model;
use crate::table::Table;

/// The table, called as the cold path calls it.
#[derive(Clone)]
struct Heap {
    filter: &'static Filter,
    table: Arc<Table<char, &'static Filter>>,
}

impl Heap {
    fn new() -> Self {
        let filter = Box::leak(Box::new(Filter::new()));
        Self { filter, table: Arc::new(Table::new(filter)) }
    }

    fn track(&self, address: usize, value: char) {
        assert!(self.table.insert(address, self.table.epoch(), || value));
    }

    fn free(&self, address: usize) -> Option<char> {
        let remove = || self.table.remove(address, || panic!("out of memory"), |entry: &Entry<char>| entry.value);
        (self.filter.cell(address) != 0).then(remove)?
    }

    fn live(&self) -> String {
        let mut values = Vec::new();
        self.table.for_each_live(|entry| values.push(entry.value));
        values.sort_unstable();
        values.into_iter().collect()
    }

    fn at_peak(&self) -> (i64, String) {
        let mut values = Vec::new();
        let peak = self.table.for_each_at_peak(|entry, _| values.push(entry.value));
        values.sort_unstable();
        (peak.bytes, values.into_iter().collect())
    }
}

#[test]
fn neighbours_in_one_cell_do_not_hide_each_other() {
    model(|| {
        let heap = Heap::new();
        let theirs = heap.clone();
        let other = thread::spawn(move || {
            theirs.track(16, 'a');
            assert_eq!(theirs.free(16), Some('a'));
        });
        heap.track(32, 'b');
        assert_eq!((heap.free(48), heap.free(32)), (None, Some('b')));
        other.join().unwrap();
        assert_eq!(heap.filter.cell(16), 0);
    });
}

#[test]
fn a_reused_address_keeps_its_new_record() {
    for by_realloc in [false, true] {
        let free = move || {
            let heap = Heap::new();
            heap.track(16, 'a');
            // Stands for the inner allocator, which hands the address on once it is free.
            let released = Arc::new(AtomicBool::new(false));
            let (theirs, available) = (heap.clone(), released.clone());
            let other = thread::spawn(move || available.load(Acquire).then(|| theirs.track(16, 'b')));
            if by_realloc {
                let old = heap.table.detach(16).unwrap();
                released.store(true, Release);
                heap.table.keep_for_peak(&old);
            } else {
                heap.free(16);
                released.store(true, Release);
            }
            assert!(["", "b"].contains(&heap.live().as_str()));
            let reused = other.join().unwrap();
            assert_eq!(heap.free(16), reused.map(|()| 'b'));
        };
        loom::model(free);
    }
}

#[test]
fn a_snapshot_holds_every_block_that_lived_throughout() {
    model(|| {
        let heap = Heap::new();
        heap.track(16, 'a');
        heap.track(32, 'b');
        let theirs = heap.clone();
        let other = thread::spawn(move || {
            theirs.free(32);
            theirs.track(32, 'c');
        });
        assert!(["ab", "a", "ac"].contains(&heap.live().as_str()));
        other.join().unwrap();
        assert_eq!(heap.live(), "ac");
    });
}

#[test]
fn the_peak_snapshot_is_one_high_point_or_the_next() {
    model(|| {
        let heap = Heap::new();
        heap.track(16, 'a');
        heap.table.raise_peak(1, 0);
        let theirs = heap.clone();
        let other = thread::spawn(move || {
            theirs.free(16);
            theirs.track(16, 'b');
            theirs.table.raise_peak(2, 0);
            theirs.free(16);
        });
        let (bytes, blocks) = heap.at_peak();
        assert!([(1, "a"), (2, "b")].contains(&(bytes, blocks.as_str())), "{bytes} {blocks}");
        other.join().unwrap();
    });
}
