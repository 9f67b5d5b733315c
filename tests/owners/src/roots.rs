//! Owners outside the heap, and owners that nothing holds.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hint::black_box;
use std::rc::{Rc, Weak};
use std::sync::{Arc, LazyLock, Mutex};

use crate::{Session, count, payload, report, session, wait, wait_and};

pub const CASES: &[(&str, fn())] = &[
    ("static", in_static),
    ("dropped_root", dropped_root),
    ("thread_local", in_thread_local),
    ("stack", on_stack),
    ("busy_stack", on_busy_stack),
    ("cycle", cycle),
    ("shared", shared),
    ("growing", growing),
    ("garbled", garbled),
];

static SESSIONS: LazyLock<Mutex<HashMap<u64, Session>>> = LazyLock::new(Mutex::default);

thread_local!(static SCRATCH: RefCell<Vec<Session>> = const { RefCell::new(Vec::new()) });

fn in_static() {
    (0..count()).for_each(|id| drop(SESSIONS.lock().unwrap().insert(id, session(id))));
    wait_and(|| *SESSIONS.lock().unwrap() = HashMap::new());
}

/// A daemon that has changed its user may not open its own `/proc/self/mem`.
fn dropped_root() {
    unsafe extern "C" {
        safe fn setuid(user: u32) -> i32;
    }
    assert!(setuid(65534) == 0 && std::fs::File::open("/proc/self/mem").is_err(), "this case needs root");
    in_static();
}

fn in_thread_local() {
    SCRATCH.set((0..count()).map(session).collect());
    wait_and(|| drop(SCRATCH.take()));
}

pub struct App {
    pub sessions: HashMap<u64, Session>,
    pub recent: Vec<Session>,
}

impl App {
    pub fn filled() -> Self {
        let mut app = Self { sessions: HashMap::new(), recent: Vec::new() };
        for id in 0..count() {
            app.sessions.insert(id, session(id));
            app.recent.extend((id % 20 == 0).then(|| session(id)));
        }
        app
    }
}

fn on_stack() {
    let mut app = App::filled();
    let before = wait();
    app.sessions = HashMap::new();
    report(before);
    assert!(!app.recent.is_empty());
}

/// The kernel tells nothing about a thread that is running.
fn on_busy_stack() {
    let mut app = App::filled();
    let waiter = std::thread::spawn(wait);
    while !waiter.is_finished() {
        drop(black_box(payload(1)));
    }
    let before = waiter.join().unwrap();
    app.sessions = HashMap::new();
    report(before);
    assert!(!app.recent.is_empty());
}

struct Peer {
    other: RefCell<Option<Rc<Peer>>>,
    _data: Vec<u8>,
}

#[inline(never)]
fn pair(id: u64) -> Weak<Peer> {
    let first = Rc::new(Peer { other: RefCell::new(None), _data: payload(id) });
    let second = Rc::new(Peer { other: RefCell::new(Some(first.clone())), _data: payload(id + 1) });
    first.other.replace(Some(second));
    Rc::downgrade(&first)
}

fn cycle() {
    let pairs: Vec<Weak<Peer>> = (0..count() / 2).map(pair).collect();
    let own = size_of_val(&pairs[..]) as u64;
    let before = wait();
    pairs.into_iter().for_each(|pair| drop(pair.upgrade().unwrap().other.take()));
    report(before - own);
}

struct Index {
    by_id: HashMap<u64, Arc<Session>>,
    by_age: Vec<Arc<Session>>,
}

/// Dropping either field frees no session.
fn shared() {
    let by_age: Vec<Arc<Session>> = (0..count()).map(|id| Arc::new(session(id))).collect();
    let mut index = black_box(Box::new(Index { by_id: (0..).zip(by_age.iter().cloned()).collect(), by_age }));
    wait_and(|| {
        index.by_id.clear();
        index.by_age.clear();
    });
}

struct Shop {
    _catalogue: Vec<Vec<u8>>,
    cache: Mutex<Vec<Vec<u8>>>,
}

/// A large steady catalogue, and a smaller cache that grows by 5 MiB a second until a line comes in. Both are made on
/// one line.
fn growing() {
    let shop = Arc::new(Shop { _catalogue: (0..10 * count()).map(payload).collect(), cache: Mutex::default() });
    let started = std::time::Instant::now();
    let reader = std::thread::spawn(|| std::io::stdin().read_line(&mut String::new()));
    for step in (0..).take_while(|_| !reader.is_finished()) {
        shop.cache.lock().unwrap().extend((0..100).map(payload)); // the leak
        std::thread::sleep((std::time::Duration::from_millis(10) * step).saturating_sub(started.elapsed()));
        if step == 500 {
            println!("ready");
        }
    }
}

/// Overwrites words of the heap with noise, small numbers and pointers to other blocks. It never frees them.
fn garbled() {
    let mut state = count();
    let mut random = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 24) as usize
    };
    type Item = (App, std::collections::BTreeMap<u64, Session>, Rc<[Session]>, Box<dyn Send>, bytes::Bytes);
    let item = |id: u64| -> Item {
        let app = App { sessions: (0..9).map(|id| (id, session(id))).collect(), recent: vec![session(id)] };
        let tree = (0..40).map(|id| (id, session(id))).collect();
        (app, tree, Rc::new([session(id)]), Box::new(session(id)), bytes::Bytes::from(payload(id)).slice(1..))
    };
    thread_local!(static ITEMS: RefCell<Vec<Item>> = const { RefCell::new(Vec::new()) });
    let mut items: Vec<Item> = (0..500).map(item).collect();
    let (words, len) = (items.as_mut_ptr().cast::<usize>(), size_of_val(&items[..]) / size_of::<usize>());
    for _ in 0..len / 4 {
        // SAFETY: both words are in the vector's buffer, whose items are never used or dropped again.
        unsafe {
            let other = words.add(random() % len).read_volatile();
            let noise = [other, other.wrapping_add(8), random() % 64, random() << 24, usize::MAX, words.addr()];
            words.add(random() % len).write_volatile(noise[random() % noise.len()]);
        }
    }
    ITEMS.set(items);
    wait();
    std::mem::forget(ITEMS.take());
}
