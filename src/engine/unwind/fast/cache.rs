//! Caches unwind rules by code address, for all threads and without a lock.
//!
//! An entry is two words: the rule, and a check word, which is the hashed key XOR the rule. If the two words come
//! from different writes, the check fails and the entry reads as a miss. The cache is two-way associative, so two
//! hot addresses that collide can both stay.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::rule::Rule;

const SET_BITS: u32 = 12;

#[repr(align(32))]
struct Set([[AtomicU64; 2]; 2]);

static SETS: [Set; 1 << SET_BITS] = [const { Set([const { [const { AtomicU64::new(0) }; 2] }; 2]) }; 1 << SET_BITS];

pub(super) const STATIC_BYTES: usize = size_of::<Set>() << SET_BITS;

#[inline(always)]
fn locate(key: u64) -> (u64, &'static Set) {
    let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (hash, &SETS[(hash >> (64 - SET_BITS)) as usize])
}

/// `key` must not be zero, which would match an empty entry.
#[inline(always)]
pub(super) fn get(key: u64) -> Option<Rule> {
    let (hash, set) = locate(key);
    set.0.iter().find_map(|[check, rule]| {
        let rule = rule.load(Relaxed);
        (check.load(Relaxed) ^ rule == hash).then(|| Rule::unpack(rule))
    })
}

pub(super) fn put(key: u64, rule: Rule) {
    let (hash, Set([newer, older])) = locate(key);
    for ((newer, older), word) in newer.iter().zip(older).zip([hash ^ rule.pack(), rule.pack()]) {
        older.store(newer.load(Relaxed), Relaxed);
        newer.store(word, Relaxed);
    }
}
