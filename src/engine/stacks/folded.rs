//! Keeps the sums of dropped stacks, by their innermost frames.
//!
//! Those frames usually reach the user's line, so that line keeps its totals. The room is fixed. A stack goes to the
//! greatest depth that has its frames already or has room for them, and failing that to the unknown stack. So a sum never
//! moves once it is here.

use super::account::Account;
use super::stored::{Stored, StoredStacks};
use crate::engine::counts::Source;
use crate::engine::lock::Lock;
use crate::engine::stack_id::StackId;
use crate::engine::unwind::OWN_FRAMES;

/// About how many more frames come before the user's: heaptally's own, and `Vec` and its like where they are not inlined.
const PLUMBING: usize = OWN_FRAMES + if cfg!(debug_assertions) { 8 } else { 0 };
const DEPTHS: [usize; 3] = [PLUMBING + 16, PLUMBING + 8, PLUMBING + 4];
/// How many sums each depth has room for. Together they just fill a hash table of 4,096 buckets.
const ROOM: usize = 1192;

pub(crate) static FOLDED: Lock<Folded> =
    Lock::new(Folded { sums: StoredStacks::new(), used: [0; DEPTHS.len()], unknown: [const { None }; 2] });

pub(crate) struct Folded {
    pub(super) sums: StoredStacks,
    used: [usize; DEPTHS.len()],
    /// By source.
    unknown: [Option<Account>; 2],
}

impl Folded {
    pub(super) fn unknown(&mut self, source: Source) -> &mut Account {
        self.unknown[source as usize].get_or_insert_default()
    }

    #[cold]
    #[inline(never)]
    pub(super) fn absorb(&mut self, Stored { id, addresses, account }: Stored) {
        for (depth, used) in DEPTHS.into_iter().zip(&mut self.used) {
            let inner = &addresses[..depth.min(addresses.len())];
            let id = StackId::folded(inner, id.source());
            if *used < ROOM && self.sums.get(id).is_none() {
                *used += usize::from(self.sums.add(id, inner).is_some());
            }
            if let Some(sum) = self.sums.get(id) {
                return sum.account.absorb(account);
            }
        }
        self.unknown(id.source()).absorb(account);
    }
}
