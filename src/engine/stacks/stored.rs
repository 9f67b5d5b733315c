//! A table of stacks with their accounts, by id.

use allocator_api2::boxed::Box;
use allocator_api2::vec::Vec;
use hashbrown::HashTable;

use super::account::Account;
use crate::engine::arena::Arena;
use crate::engine::churn::Regrowth;
use crate::engine::stack_id::StackId;

pub(super) struct Stored {
    pub(super) id: StackId,
    /// Return addresses, innermost first. Each may have its module's tag in `sys::TAG_BITS`.
    pub(super) addresses: Box<[u64], Arena>,
    pub(super) account: Account,
}

impl Stored {
    fn hash(&self) -> u64 {
        self.id.hash()
    }

    /// The memory that a new stack of this depth takes.
    pub(super) fn bytes_for(addresses: &[u64]) -> usize {
        size_of::<Self>() + size_of_val(addresses)
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        Self::bytes_for(&self.addresses) + if self.account.regrowth.is_some() { size_of::<Regrowth>() } else { 0 }
    }
}

pub(super) struct StoredStacks(pub(super) HashTable<Stored, Arena>);

impl StoredStacks {
    pub(super) const fn new() -> Self {
        Self(HashTable::new_in(Arena))
    }

    #[inline]
    pub(super) fn get(&mut self, id: StackId) -> Option<&mut Stored> {
        self.0.find_mut(id.hash(), |stored| stored.id == id)
    }

    /// Returns false if there is no memory for `count` more stacks.
    #[inline(never)]
    pub(super) fn reserve(&mut self, count: usize) -> bool {
        self.0.try_reserve(count, Stored::hash).is_ok()
    }

    /// Adds a stack that is not here yet, if there is memory for it.
    #[inline(never)]
    pub(super) fn add(&mut self, id: StackId, addresses: &[u64]) -> Option<&mut Stored> {
        let mut copy = Vec::new_in(Arena);
        copy.try_reserve_exact(addresses.len()).ok()?;
        copy.extend_from_slice(addresses);
        self.reserve(1)
            .then(|| self.put(Stored { id, addresses: copy.into_boxed_slice(), account: Account::default() }))
    }

    /// Room for the stack must be reserved.
    #[inline(never)]
    pub(super) fn put(&mut self, stored: Stored) -> &mut Stored {
        self.0.insert_unique(stored.id.hash(), stored, Stored::hash).into_mut()
    }
}
