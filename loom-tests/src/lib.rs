//! Compiles the engine's concurrent parts, as they ship, against loom.
//!
//! Only `sync`, where the engine gets its primitives, and `arena`, where it gets its memory, are replaced. `pending` is
//! plain data under a lock, and is left empty.

#![cfg(test)]
#![allow(dead_code, reason = "the models do not reach all of the engine")]

#[path = "../../src/engine/blocks.rs"]
mod blocks;
#[path = "../../src/engine/counts.rs"]
mod counts;
#[path = "../../src/engine/filter.rs"]
mod filter;
#[path = "../../src/engine/fused/portable.rs"]
mod fused;
#[path = "../../src/engine/lock.rs"]
mod lock;
#[path = "../../src/engine/registry.rs"]
mod registry;
#[path = "../../src/engine/sampler.rs"]
mod sampler;
#[path = "../../src/engine/scramble.rs"]
mod scramble;
#[path = "../../src/engine/slot.rs"]
mod slot;
#[path = "../../src/engine/table.rs"]
#[allow(clippy::modulo_one, reason = "the models have one shard")]
mod table;
#[path = "../../src/engine/totals.rs"]
mod totals;

mod arena {
    pub(crate) use allocator_api2::alloc::Global as Arena;
}
mod pending {
    pub(crate) struct Pending;
}
mod counter_models;
mod sync;
mod table_models;

/// Explores every schedule with up to three preemptions.
fn model(body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.max_branches = 100_000;
    builder.check(body);
}
