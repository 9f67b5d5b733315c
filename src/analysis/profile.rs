//! Builds a [`Profile`] from a snapshot, and compares two profiles.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::fast::FixedState;
use indexmap::IndexSet;

use super::sites::SiteSums;
use crate::engine::{Amount, Lazy, RecursionGuard, guarded};
use crate::model::{Buffer, Profile, Sample, Sampling, Site, Snapshot};
use crate::symbols::{Stack, StackExporter, Symbols, mix};

impl Snapshot {
    /// The heap by stack, tag and tensor, for pprof and flame graphs.
    pub fn profile(&self, symbols: Symbols) -> Profile {
        guarded(|guard| {
            // A profile has no ages, and does not tell where a tensor was labelled.
            let site = |buffer: &Buffer| Site { oldest: None, seen_at_label: false, ..buffer.site() };
            let live = self.buffers.iter().map(|buffer| Sample { site: site(buffer), tag: buffer.tag.clone() });
            let allocated = self.allocated.iter().map(|(stack, amount)| Site::new(stack, Amount::default(), *amount));
            let mut samples = merge(guard, live.chain(allocated.map(|site| Sample { site, tag: None })), Arc::as_ptr);
            let mut exporter = StackExporter::new(guard, self.program.clone(), symbols.resolver());
            samples.iter_mut().for_each(|sample| sample.site.stack = exporter.export(&sample.site.stack));
            let period = match self.sampling {
                Sampling::Every(bytes) => bytes,
                Sampling::All => 1,
                Sampling::Off => 0,
            };
            Profile { program: exporter.program, samples, period, date: Some(self.date), sites: Lazy::default() }
        })
    }
}

impl Profile {
    /// The samples summed by stack, most live bytes first.
    pub fn sites(&self) -> &[Site] {
        self.sites.get(|guard| {
            let mut sums = SiteSums::new(guard);
            self.samples.iter().for_each(|sample| sums.add(&sample.site));
            sums.finish()
        })
    }

    /// The change since an `earlier` profile, of this process or another. What shrank is negative.
    ///
    /// The errors of the two add up. For one process, [`Snapshot::diff`] has smaller ones.
    pub fn diff(&self, earlier: &Self) -> Self {
        guarded(|guard| {
            let negated =
                earlier.samples.iter().cloned().map(|Sample { site, tag }| Sample { site: site.negated(), tag });
            // A pprof file lacks the frames of `Vec` and its like, so stacks are matched without them.
            let key: Key<u64> = |stack| mix(stack.frames_from_caller().iter().map(|frame| frame.0.hash));
            let mut samples = merge(guard, self.samples.iter().cloned().chain(negated), key);
            samples.retain(|sample| !(sample.site.live.is_zero() && sample.site.allocated.is_zero()));
            Self { program: self.program.clone(), samples, sites: Lazy::default(), ..*self }
        })
    }
}

type Key<K> = fn(&Arc<Stack>) -> K;

/// Sums the samples that have the same tag, the same tensor, and stacks with the same `key`.
fn merge<K: Hash + Eq>(_: &RecursionGuard, samples: impl Iterator<Item = Sample>, key: Key<K>) -> Vec<Sample> {
    let (mut merged, mut keys) = (Vec::<Sample>::new(), IndexSet::with_hasher(FixedState::default()));
    for sample in samples {
        match keys.insert_full((key(&sample.site.stack), sample.tag.clone(), sample.tensor().cloned())) {
            (_, true) => merged.push(sample),
            (position, false) => merged[position].site.add(&sample.site),
        }
    }
    merged
}
