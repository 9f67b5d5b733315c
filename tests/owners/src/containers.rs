//! One container in a field of a struct, beside a smaller one of the same elements.

use std::collections::{BTreeMap, HashMap, LinkedList, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, Mutex, mpsc};

use bytes::{Bytes, BytesMut};

use crate::{Session, count, payload, session, wait_and};

pub const CASES: &[(&str, fn())] = &[
    ("hash_map", || hold(without_a_third(HashMap::from_iter(pairs())))),
    ("btree_map", || hold(BTreeMap::from_iter(pairs()))),
    ("vec_deque", vec_deque),
    ("linked_list", || hold(LinkedList::from_iter(pairs()))),
    ("slices", || hold(Vec::from_iter((0..count() / 2).map(slices)))),
    ("dashmap", || hold(dashmap::DashMap::<u64, Session>::from_iter(pairs()))),
    ("indexmap", || hold(indexmap::IndexMap::<u64, Session>::from_iter(pairs()))),
    ("smallvec", small_vec),
    ("lru", lru),
    ("slab", slab),
    ("moka", moka),
    ("ndarray", || hold(Vec::from_iter((0..count() / 4).map(array)))),
    ("callbacks", callbacks),
    ("bytes", bytes),
    ("std_channel", std_channel),
    ("tokio_channel", tokio_channel),
    ("spare", || hold(Vec::from_iter((0..100).map(|_| Vec::<Session>::with_capacity(2000))))),
    ("shuffled_list", shuffled_list),
];

struct Store<T> {
    _recent: Vec<Session>,
    items: Mutex<Option<T>>,
}

fn pairs() -> impl Iterator<Item = (u64, Session)> {
    (0..count()).map(|id| (id, session(id)))
}

/// The slots of removed entries keep their pointers.
fn without_a_third(mut map: HashMap<u64, Session>) -> HashMap<u64, Session> {
    map.retain(|id, _| id % 3 != 0);
    map
}

fn store<T>(items: T) -> Arc<Store<T>> {
    black_box(Arc::new(Store { _recent: (0..1000).map(session).collect(), items: Mutex::new(Some(items)) }))
}

fn hold<T>(items: T) {
    let store = store(items);
    wait_and(|| drop(store.items.lock().unwrap().take()));
}

fn vec_deque() {
    let mut queue = VecDeque::from_iter(pairs());
    // The elements then wrap around the buffer's end.
    queue.drain(..queue.len() / 2);
    queue.extend(pairs().take(queue.len() / 2));
    hold(queue);
}

fn slices(id: u64) -> (Arc<[Session]>, Box<[Session]>, Arc<str>) {
    (Arc::new([session(id), session(id + 1)]), Box::new([session(id)]), "a name".repeat(9).into())
}

fn small_vec() {
    let list = |id: u64| smallvec::SmallVec::<[Session; 2]>::from_iter((0..id % 5).map(|index| session(id + index)));
    hold(smallvec::SmallVec::<[_; 4]>::from_iter((0..count() / 2).map(list)));
}

fn lru() {
    let mut cache = lru::LruCache::new((count() as usize / 2).try_into().unwrap());
    pairs().for_each(|(id, session)| drop(cache.put(id, session)));
    hold(cache);
}

fn slab() {
    let mut slab = slab::Slab::new();
    pairs().for_each(|(_, session)| _ = slab.insert(session));
    slab.retain(|key, _| key % 3 != 0);
    hold(slab);
}

fn moka() {
    let cache = moka::sync::Cache::new(count());
    pairs().for_each(|(id, session)| cache.insert(id, Arc::new(session)));
    cache.run_pending_tasks();
    hold(cache);
}

/// A sliced array points into the middle of its block.
fn array(id: u64) -> ndarray::Array2<f32> {
    ndarray::Array2::zeros((30, 100)).slice_move(ndarray::s![id as usize % 3.., ..])
}

fn callbacks() {
    let callback = |id: u64| -> Box<dyn Fn() -> usize> {
        let (data, session) = (payload(id), Arc::new(session(id)));
        if id.is_multiple_of(2) { Box::new(move || data.len()) } else { Box::new(move || session._name.len()) }
    };
    hold(Vec::from_iter((0..count()).map(callback)));
}

/// Each way in which a `Bytes` can own its buffer.
fn bytes() {
    let slice = |id: u64| match id % 3 {
        0 => Bytes::from(vec![1; 9000]).slice(50..66),
        1 => BytesMut::zeroed(9000).split_to(16).freeze(),
        _ => {
            let mut whole = Bytes::from(vec![1; 9000]);
            bytes::Buf::advance(&mut whole, 8984);
            whole
        }
    };
    hold(Vec::from_iter((0..count() / 10).map(slice)));
}

fn std_channel() {
    let (sender, receiver) = mpsc::channel();
    pairs().for_each(|pair| sender.send(pair).unwrap());
    receiver.iter().take(1010).for_each(drop);
    hold(receiver);
    black_box(&sender);
}

fn tokio_channel() {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    pairs().for_each(|pair| sender.send(pair).unwrap());
    (0..1010).for_each(|_| drop(receiver.try_recv()));
    hold(receiver);
    black_box(&sender);
}

struct Link {
    next: Option<Box<Link>>,
    _value: [u64; 3],
}

impl Drop for Link {
    fn drop(&mut self) {
        while let Some(mut next) = self.next.take() {
            self.next = next.next.take();
        }
    }
}

/// The hardest shape to read: each block says where the next is, and that is far away.
fn shuffled_list() {
    let mut links = Vec::from_iter((0..10 * count()).map(|_| Box::new(Link { next: None, _value: [0; 3] })));
    links.sort_by_key(|link| (std::ptr::from_ref::<Link>(link).addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    hold(links.into_iter().reduce(|list, mut link| {
        link.next = Some(list);
        link
    }));
}
