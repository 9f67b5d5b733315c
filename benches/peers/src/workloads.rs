//! The workloads. Each call runs one batch, and returns how many operations it made.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::mpsc;
use std::thread;

use crate::{c_workloads, parser, server};

pub type Batch = Box<dyn FnMut() -> usize>;

pub fn by_name(name: &str) -> Batch {
    match name {
        "pairs" => Box::new(pairs),
        "mixed" => {
            let sizes = sizes();
            Box::new(move || mixed(&sizes))
        }
        "mixed-2-threads" => {
            let sizes = sizes();
            Box::new(move || {
                thread::scope(|scope| {
                    scope.spawn(|| mixed(&sizes));
                    mixed(&sizes)
                })
            })
        }
        "remote-free" => Box::new(remote_free),
        "serde_json" => json(),
        "regex" => Box::new(regex),
        "btree" => Box::new(btree),
        "parser" => parser::workload(),
        "tokio" => server::workload().expect("a loopback socket"),
        "c-pairs" => Box::new(c_workloads::pairs),
        "c-mixed" => {
            let sizes = sizes();
            Box::new(move || c_workloads::mixed(&sizes))
        }
        "sqlite" => Box::new(|| c_workloads::sqlite(true).expect("valid SQL")),
        "sqlite-uncached" => Box::new(|| c_workloads::sqlite(false).expect("valid SQL")),
        _ => panic!("no workload is named {name}"),
    }
}

fn block(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

fn pairs() -> usize {
    const PAIRS: usize = 100_000;
    for _ in 0..PAIRS {
        drop(block(64));
    }
    PAIRS
}

/// From 8 bytes to 2 KiB, as many in each octave.
fn sizes() -> Vec<(u16, u16)> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..100_000).map(|_| (random.u16(..1024), (8.0 * 256_f32.powf(random.f32())) as u16)).collect()
}

/// Replaces blocks at random among a thousand live ones.
fn mixed(sizes: &[(u16, u16)]) -> usize {
    let mut live: Vec<Vec<u8>> = vec![Vec::new(); 1024];
    for &(place, size) in sizes {
        live[usize::from(place)] = block(size.into());
    }
    sizes.len()
}

fn remote_free() -> usize {
    const PARCELS: usize = 100;
    const BLOCKS: usize = 1000;
    let (sender, receiver) = mpsc::sync_channel::<Vec<Vec<u8>>>(8);
    let consumer = thread::spawn(move || receiver.into_iter().for_each(drop));
    for _ in 0..PARCELS {
        sender.send((0..BLOCKS).map(|_| block(64)).collect()).expect("the consumer runs");
    }
    drop(sender);
    consumer.join().expect("the consumer ends");
    PARCELS * BLOCKS
}

/// Parses 2,000 records into a `Value`, and writes them out again.
fn json() -> Batch {
    let mut random = fastrand::Rng::with_seed(2);
    let mut word = move || -> String { (0..random.usize(3..20)).map(|_| random.alphabetic()).collect() };
    let record = |id: u32| {
        serde_json::json!({
            "id": id, "name": word(), "tags": [word(), word(), word()], "score": f64::from(id) / 7.0,
            "address": { "street": word(), "city": word(), "position": [id, id + 1] },
        })
    };
    let text = serde_json::Value::from_iter((0..2000).map(record)).to_string();
    Box::new(move || {
        let value: serde_json::Value = serde_json::from_str(&text).expect("valid JSON");
        black_box(value.to_string());
        1
    })
}

fn regex() -> usize {
    const PATTERNS: [&str; 4] = [
        r"^[\w.+-]+@[\w-]+\.[\w.-]+$",
        r"(?P<year>\d{4})-(?P<month>\d{2})-(?P<day>\d{2})T\d{2}:\d{2}",
        r"(?i)https?://([a-z0-9-]+\.)+[a-z]{2,}(/\S*)?",
        r"\b(error|warning|fatal|panic(ked)?)\b.*\p{Greek}+",
    ];
    for pattern in PATTERNS {
        black_box(regex::Regex::new(pattern).expect("a valid pattern"));
    }
    1
}

fn btree() -> usize {
    let (mut random, mut map) = (fastrand::Rng::with_seed(3), BTreeMap::<String, Vec<u32>>::new());
    for step in 0..30_000 {
        let key = format!("key-{}", random.u32(..10_000));
        if step % 4 == 3 {
            map.remove(&key);
        } else {
            map.entry(key).or_default().push(step);
        }
    }
    black_box(map);
    1
}
