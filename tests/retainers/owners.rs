//! The right owner comes first, with the bytes that dropping it frees.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, LinkedList};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::thread;

use heaptally::{Owner, Retainers, retainers, tensor};

use crate::common::project::line_of;
use crate::common::{Case, at_line};
use crate::{block, cases, churn};

pub const CASES: &[Case] = cases![
    a_static_cache,
    a_vec_on_this_stack,
    a_thread_local,
    an_emptied_thread_local_owns_nothing,
    the_stack_of_a_child_forked_from_a_worker,
    another_threads_stack,
    threads_are_not_told_apart_by_name,
    an_undrained_channel,
    a_btree,
    closures_and_trait_objects,
    a_parked_task,
    a_long_list_is_one_row,
    a_shared_block_is_given_to_neither,
    random_graphs_match_brute_force,
];

const COUNT: usize = 5000;

fn payload(index: usize) -> Vec<u8> {
    black_box(vec![1; 100 + index * 37 % 900])
}

#[track_caller]
fn check(held: &Retainers, starts: &str, free: impl FnOnce()) {
    let (owner, before) = (&held.owners()[0], heaptally::stats().bytes_in_use);
    free();
    let freed = before - heaptally::stats().bytes_in_use;
    println!("{} of {freed} bytes\n{held}", owner.retained_bytes());
    assert!(owner.chain().to_string().starts_with(starts));
    assert!(freed > 1 << 20 && owner.retained_bytes().abs_diff(freed) <= freed / 100);
    assert_eq!(held.lost_bytes(), 0);
}

struct Entry {
    values: Vec<u8>,
}

static CACHE: LazyLock<Mutex<HashMap<usize, Arc<Entry>>>> = LazyLock::new(Mutex::default);

/// The slots of removed entries keep their pointers, and another owner would get those addresses.
fn a_static_cache() {
    let line = line!() + 3;
    for index in 0..2 * COUNT {
        let values = payload(index);
        let entry = Arc::new(Entry { values });
        CACHE.lock().unwrap().insert(index, entry);
    }
    CACHE.lock().unwrap().retain(|index, _| index % 2 == 0);
    tensor::label(&CACHE.lock().unwrap()[&0].values, "kv");
    churn();
    let other: Vec<Arc<Entry>> = (0..COUNT / 2).map(|index| Arc::new(Entry { values: payload(index) })).collect();
    let held = retainers().unwrap();

    let path = held.path_to_tensor("kv").unwrap().to_string();
    let at = |line: u32| format!("({}:{line})", file!());
    // Whether debug information names the type in `Arc::new` depends on the profile.
    let path = path.replace("Arc<Entry>", "Arc");
    let payload = at(line_of(include_str!("owners.rs"), concat!("vec![1; 100 + ", "index")) as u32);
    let (table, entry) = (at(line + 1), at(line));
    let untyped = format!("static CACHE → table {table} → Arc {entry} → tensor \"kv\" {payload}");
    let typed = untyped.replace(&table, &format!("{table} [HashMap<usize, Arc>]")) + " [Entry.values: Vec<u8>]";
    // The release profile has only line tables.
    assert_eq!(path, if cfg!(debug_assertions) { typed } else { untyped });
    let last = held.path_to_tensor("kv").unwrap().holders().last().unwrap().clone();
    assert_eq!(last.field().zip(last.type_name()), cfg!(debug_assertions).then_some(("Entry.values", "Vec<u8>")));
    assert_eq!(held.path_to(at_line(heaptally::snapshot().sites(), line)[0]).unwrap().holders().len(), 3);
    assert_eq!(at_line(held.owners()[0].sites(), line)[0].live_blocks().value, COUNT as f64);
    assert!(held.owners()[0].sites().iter().any(|site| site.tensors().iter().any(|it| it.name() == "kv")));
    assert_eq!(held.owners()[1].retained_blocks(), 1 + COUNT as u64, "{held}");
    check(&held, "static CACHE → table", || drop(std::mem::take(&mut *CACHE.lock().unwrap())));
    drop(other);
}

fn a_vec_on_this_stack() {
    let mut kept: Vec<Vec<u8>> = (0..2 * COUNT).map(payload).collect();
    kept.truncate(COUNT);
    churn();
    let (other, inner) = (block!(1 << 20), black_box(&kept[7][..]));
    let held = retainers().unwrap();
    black_box(inner);
    check(&held, "stack of main → Vec", || drop(black_box(kept)));
    drop(other);
}

thread_local!(static SCRATCH: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

fn a_thread_local() {
    SCRATCH.set((0..COUNT).map(payload).collect());
    churn();
    check(&retainers().unwrap(), "thread-local SCRATCH of main → Vec", || drop(SCRATCH.take()));
    on_a_worker("thread-local SCRATCH of worker → Vec", |wait| {
        SCRATCH.set((0..COUNT).map(payload).collect());
        wait();
    });
}

/// As after `take` on an `Option`, which leaves the pointer in place.
fn an_emptied_thread_local_owns_nothing() {
    thread_local!(static ADDRESS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    let address = |block: Vec<u8>| block.as_ptr() as usize;
    ADDRESS.set(address(block!(5000)));
    // Ten rounds of blocks of that size, which would get its address once it is released.
    assert!((0..20_000).all(|_| address(block!(5000)) != ADDRESS.get()));
}

fn the_stack_of_a_child_forked_from_a_worker() {
    // SAFETY: the child only allocates and scans, and leaves by `_exit`. The status is a local.
    let fork = || unsafe {
        if libc::fork() == 0 {
            let kept: Vec<Vec<u8>> = (0..COUNT).map(payload).collect();
            let is_right = retainers().is_ok_and(|held| held.owners()[0].retained_blocks() == 1 + COUNT as u64);
            libc::_exit((!is_right || black_box(kept).is_empty()).into());
        }
        let mut status = 1;
        libc::wait(&mut status);
        status
    };
    assert_eq!(thread::spawn(fork).join().unwrap(), 0);
}

/// A scan skips heaptally's recorder, and must not skip a thread of the program's that has the same name.
fn threads_are_not_told_apart_by_name() {
    let folder = crate::common::project::scratch("same-name");
    let recorder = heaptally::Recorder::new(folder).period(std::time::Duration::from_secs(3600)).start().unwrap();
    crate::common::eventually("the first scan", || recorder.path().join("retainers.json").exists());
    let (done, wait) = mpsc::channel::<()>();
    let worker = thread::Builder::new().name("heaptally-rec".into()).spawn(move || {
        let kept = block!(5 << 20);
        black_box((wait.recv().ok(), &kept));
    });
    crate::common::eventually("the block's owner", || {
        retainers().unwrap().owners()[0].chain().to_string().starts_with("stack of heaptally-rec → Vec")
    });
    drop(done);
    worker.unwrap().join().unwrap();
    // The recorder wakes every 20 ms. If it were scanned, a scan that lasts longer would call this loss unknown.
    let (_slow_to_scan, bytes) = ((0..50_000).map(Box::new).collect::<Vec<_>>(), crate::lost::lose());
    assert_eq!(retainers().unwrap().lost_bytes(), bytes);
}

fn on_a_worker(starts: &str, work: fn(&dyn Fn())) {
    let ((ready, is_ready), (finish, may_finish)) = (mpsc::channel(), mpsc::channel::<()>());
    let wait = move || ready.send(()).map(|()| may_finish.recv()).map(drop).unwrap();
    let worker = thread::Builder::new().name("worker".into()).spawn(move || work(&wait)).unwrap();
    is_ready.recv().unwrap();
    churn();
    check(&retainers().unwrap(), starts, || {
        drop(finish);
        worker.join().unwrap();
    });
}

fn another_threads_stack() {
    on_a_worker("stack of worker → Vec", |wait| {
        let kept: Vec<Vec<u8>> = (0..COUNT).map(payload).collect();
        wait();
        drop(black_box(kept));
    });
}

fn an_undrained_channel() {
    let (sender, receiver) = mpsc::channel();
    (0..2 * COUNT).for_each(|index| sender.send(payload(index)).unwrap());
    receiver.iter().take(COUNT).for_each(drop);
    churn();
    check(&retainers().unwrap(), "stack of main → channel", || drop((sender, receiver)));
}

fn a_btree() {
    let (mut random, mut map) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    for index in 0..4 * COUNT {
        map.insert(random.usize(..2 * COUNT).to_string(), payload(index));
        map.remove(&random.usize(..2 * COUNT).to_string());
    }
    churn();
    check(&retainers().unwrap(), "stack of main → B-tree node", || drop(map));
}

static HANDLERS: Mutex<Vec<Box<dyn Any + Send>>> = Mutex::new(Vec::new());

fn closures_and_trait_objects() {
    for index in 0..COUNT {
        let (captured, shown): (Vec<u8>, Box<dyn std::fmt::Debug + Send>) = (payload(index), Box::new(payload(index)));
        let closure: Box<dyn Fn() -> String + Send> = Box::new(move || format!("{captured:?}{shown:?}"));
        HANDLERS.lock().unwrap().push(Box::new(closure));
    }
    churn();
    check(&retainers().unwrap(), "static HANDLERS → Vec", || drop(std::mem::take(&mut *HANDLERS.lock().unwrap())));
}

fn a_parked_task() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let ((ready, is_ready), (_wake, woken)) = (mpsc::channel(), tokio::sync::oneshot::channel::<()>());
    let line = line!() + 1;
    let task = runtime.spawn(async move {
        let kept: Vec<Vec<u8>> = (0..4 * COUNT).map(payload).collect();
        ready.send(()).unwrap();
        let _ = woken.await;
        drop(black_box(kept));
    });
    is_ready.recv().unwrap();
    churn();
    let held = retainers().unwrap();
    let mut holders = held.owners()[0].chain().holders().iter();
    assert!(holders.any(|it| it.name().ends_with("spawn") && it.location().unwrap().line() == Some(line)), "{held}");
    check(&held, "", || {
        task.abort();
        runtime.block_on(task).unwrap_err();
    });
}

fn a_long_list_is_one_row() {
    let list: LinkedList<usize> = (0..200_000).collect();
    let held = retainers().unwrap();
    let owner = &held.owners()[0];
    assert_eq!(
        (owner.retained_blocks(), owner.chain().holders().len(), owner.children().len()),
        (200_000, 2, 0),
        "{held}"
    );
    check(&held, "stack of main → list node", || drop(list));
}

fn a_shared_block_is_given_to_neither() {
    static FIRST: Mutex<Vec<Arc<Vec<u8>>>> = Mutex::new(Vec::new());
    static SECOND: Mutex<Option<Arc<Vec<u8>>>> = Mutex::new(None);
    FIRST.lock().unwrap().extend([Arc::new(block!(2 << 20)), Arc::new(block!(1 << 20))]);
    *SECOND.lock().unwrap() = Some(FIRST.lock().unwrap()[0].clone());
    let held = retainers().unwrap();
    let first = held.owners().iter().find(|owner| owner.chain().holders()[0].name() == "static FIRST").unwrap();
    assert!(first.retained_bytes().abs_diff(1 << 20) < 200, "{held}");
    check(&held, "shared by static SECOND and others → Arc", || {
        FIRST.lock().unwrap().remove(0);
        SECOND.lock().unwrap().take();
    });
}

static ROOTS: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];

/// Each block has a label of its own, so none folds into another.
fn random_graphs_match_brute_force() {
    fn collect(owners: &[Owner], retained: &mut HashMap<String, u64>) {
        for owner in owners {
            // What follows the first block in a chain has no figure of its own.
            let first = owner
                .chain()
                .holders()
                .iter()
                .find(|it| it.name().starts_with("tensor") || it.name() == "static ROOTS");
            retained.extend(first.map(|it| (it.name().to_owned(), owner.retained_bytes())));
            collect(owner.children(), retained);
        }
    }
    // Each scan reads this binary's types, which takes half a second in a debug build.
    let graphs = if cfg!(debug_assertions) { 30 } else { 200 };
    let mut compared = 0;
    for seed in 0..graphs {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.usize(2..30);
        let mut blocks: Vec<Vec<usize>> = (0..count).map(|_| vec![0; random.usize(20..40)]).collect();
        let mut edges = vec![Vec::new(); count];
        for from in 0..count {
            tensor::label(&blocks[from], from.to_string());
            for slot in 0..random.usize(..2 + seed as usize % 4) {
                let to = if random.bool() { (from + 1 + slot) % count } else { random.usize(..count) };
                blocks[from][slot] = blocks[to].as_ptr() as usize + random.usize(..8 * blocks[to].len());
                edges[from].push(to);
            }
        }
        let roots = [0, 0, random.usize(..count)];
        black_box(&ROOTS)
            .iter()
            .zip(roots)
            .for_each(|(root, to)| root.store(blocks[to].as_ptr() as usize, Ordering::SeqCst));
        // The list of blocks would own them all.
        let hidden: Vec<(usize, usize)> = blocks.iter().map(|it| (!(it.as_ptr() as usize), it.len())).collect();
        blocks.into_iter().for_each(std::mem::forget);
        let reachable = |without: usize| {
            let (mut seen, mut pending) = (vec![false; count], roots.to_vec());
            while let Some(node) = pending.pop() {
                if node != without && !std::mem::replace(&mut seen[node], true) {
                    pending.extend(&edges[node]);
                }
            }
            (0..count).filter(|&node| seen[node]).map(|node| 8 * hidden[node].1 as u64).sum::<u64>()
        };

        let (held, mut retained) = (retainers().unwrap(), HashMap::new());
        let is_ours = |owner: &&Owner| owner.chain().holders()[0].name().contains("static ROOTS");
        collect(&held.owners().iter().filter(is_ours).cloned().collect::<Vec<_>>(), &mut retained);
        // A stale stack word may reach a block that the roots do not, and through it share one that they do.
        let has_other_owner =
            held.owners().iter().any(|it| !is_ours(&it) && it.sites().iter().any(|site| !site.tensors().is_empty()));
        if !has_other_owner {
            assert_eq!(retained.remove("static ROOTS"), Some(reachable(count)), "seed {seed}: {held}");
            for (name, bytes) in retained {
                let node = name.split('"').nth(1).unwrap().parse().unwrap();
                assert_eq!(bytes, reachable(count) - reachable(node), "seed {seed}, {name}: {held}");
                compared += 1;
            }
        }
        // SAFETY: each was leaked above, with its length as its capacity, and is not used again.
        hidden
            .iter()
            .for_each(|&(address, len)| drop(unsafe { Vec::from_raw_parts(!address as *mut usize, len, len) }));
    }
    println!("{compared} sizes");
    assert!(compared > 3 * graphs, "{compared}");
}
