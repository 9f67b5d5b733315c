//! The fields of a snapshot file. These types are separate from the public ones, so that a change to those cannot
//! change the format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::{Amount, Churn, Counters, Lives, Sum};
use crate::model::{DeviceTotal, Member, Overhead, PartSizes, Stats, TensorData, ThreadStats};
use crate::symbols::{BuildPaths, UserCrates};

/// Defines a document with the same fields as a type, and the conversions between them.
macro_rules! mirror {
    ($($doc:ident of $type:ident { $($(#[$attribute:meta])? $field:ident: $kind:ty),* $(,)? })*) => {$(
        #[derive(Clone, Serialize, Deserialize)]
        pub(crate) struct $doc {
            $($(#[$attribute])? $field: $kind),*
        }

        impl From<$type> for $doc {
            fn from($type { $($field),* }: $type) -> Self {
                Self { $($field),* }
            }
        }

        impl From<$doc> for $type {
            fn from($doc { $($field),* }: $doc) -> Self {
                Self { $($field),* }
            }
        }
    )*};
}

mirror! {
    StatsDoc of Stats {
        num_allocs: u64, num_frees: u64, num_reallocs: u64, bytes_allocated: u64,
        bytes_in_use: u64, blocks_in_use: u64, peak_bytes_in_use: u64, largest_alloc_size: u64,
        #[serde(default, skip_serializing_if = "is_default", with = "counters")] c: Option<Counters>,
    }
    CountersDoc of Counters { num_allocs: u64, num_frees: u64, num_reallocs: u64, bytes_allocated: u64, net_bytes: i64 }
    OverheadDoc of Overhead {
        own_bytes: u64, symbol_bytes: u64, dropped_blocks: u64, dropped_stacks: u64, dropped_tags: u64,
        #[serde(default)] dropped_labels: u64,
    }
    ThreadDoc of ThreadStats {
        name: Option<Arc<str>>, id: Option<u64>, threads: u64,
        num_allocs: u64, num_frees: u64, bytes_allocated: u64, net_bytes: i64,
        #[serde(default, skip_serializing_if = "is_default", with = "counters")] c: Option<Counters>,
    }
    MemberDoc of Member { name: String, count: u64, ended: u64, bytes: u64, is_memory_only: bool }
    DeviceDoc of DeviceTotal { device: String, external: bool, buffers: u64, bytes: u64, peak_bytes: Option<u64> }
    PathsDoc of BuildPaths { file: String, package: Option<String>, workspace: Option<String>, heaptally: Option<String> }
    CratesDoc of UserCrates { home: Option<String>, named: Vec<String> }
    TensorDoc of TensorData {
        name: String, shape: Vec<usize>, dtype: String, device: String,
        #[serde(default, skip_serializing_if = "is_default")] view: Option<(u64, u64)>,
    }
}

/// Stores a field of `Counters` as a `CountersDoc`.
mod counters {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::engine::Counters;

    pub(super) fn serialize<S: Serializer>(counters: &Option<Counters>, out: S) -> Result<S::Ok, S::Error> {
        counters.map(super::CountersDoc::from).serialize(out)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Counters>, D::Error> {
        Ok(Option::<super::CountersDoc>::deserialize(from)?.map(Into::into))
    }
}

pub(super) fn all_into<A: Clone + Into<B>, B>(items: &[A]) -> Vec<B> {
    items.iter().cloned().map(Into::into).collect()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotDoc {
    pub(super) unix_ms: u64,
    pub(super) clock_ns: u64,
    pub(super) installed: bool,
    pub(super) at_peak: bool,
    pub(super) bytes_in_use: u64,
    pub(super) stats: StatsDoc,
    pub(super) sampling: SamplingDoc,
    pub(super) overhead: OverheadDoc,
    pub(super) threads: Vec<ThreadDoc>,
    pub(super) devices: Vec<DeviceDoc>,
    /// The lowest value and the blocks of each bucket.
    pub(super) sizes: Vec<(u64, f64)>,
    pub(super) lifetimes_ns: Vec<(u64, f64)>,
    pub(super) home: PathsDoc,
    pub(super) crates: CratesDoc,
    pub(super) modules: Vec<ModuleDoc>,
    pub(super) calls: Vec<CallDoc>,
    pub(super) stacks: Vec<StackDoc>,
    pub(super) tags: Vec<Arc<str>>,
    pub(super) tensors: Vec<TensorDoc>,
    pub(super) buffers: Vec<BufferDoc>,
    pub(super) external: Vec<BufferDoc>,
    pub(super) handles: Vec<BufferDoc>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) resident: Option<ResidentDoc>,
    /// Whether a stack with no `churn` had none. The first release did not record it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) has_churn: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ResidentDoc {
    pub(super) parts: PartSizes,
    /// Each with its part's position in `parts`.
    pub(super) members: Vec<(usize, MemberDoc)>,
    pub(super) counts_c: bool,
    pub(super) split_guessed: bool,
    pub(super) huge_pages: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SamplingDoc {
    Every(u64),
    All,
    Off,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ModuleDoc {
    pub(super) path: String,
    pub(super) build_id: Option<String>,
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) file_offset: u64,
    pub(super) bias: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CallDoc {
    pub(super) address: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) module: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) frames: Vec<SymbolDoc>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SymbolDoc {
    pub(super) function: Option<String>,
    pub(super) file: Option<String>,
    pub(super) line: Option<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct StackDoc {
    pub(super) calls: Vec<u64>,
    /// In version 2: how many of the previous stack's outermost calls follow `calls`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) shared: usize,
    /// Bytes, their variance, blocks and their variance.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) allocated: [f64; 4],
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) longest_life_ns: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) churn: Option<Box<ChurnDoc>>,
    /// Whether the stack ends in a call to `malloc`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) c: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ChurnDoc {
    /// The lifetimes of the freed blocks in nanoseconds, their variance, the blocks and their variance.
    lives: [f64; 4],
    #[serde(skip_serializing_if = "is_default")]
    lives_covariance: f64,
    #[serde(skip_serializing_if = "is_default")]
    temporaries: (f64, f64),
    /// The bytes copied, their variance, the calls and their variance.
    #[serde(skip_serializing_if = "is_default")]
    reallocs: [f64; 4],
    #[serde(skip_serializing_if = "is_default")]
    usual_size: u64,
}

impl From<Churn> for ChurnDoc {
    fn from(Churn { lives, reallocs, usual_size }: Churn) -> Self {
        let (lives_covariance, temporaries) = (lives.covariance, (lives.temporaries.value, lives.temporaries.variance));
        Self { lives: lives.freed.to_array(), lives_covariance, temporaries, reallocs: reallocs.to_array(), usual_size }
    }
}

impl From<ChurnDoc> for Churn {
    fn from(
        ChurnDoc { lives, lives_covariance, temporaries: (value, variance), reallocs, usual_size }: ChurnDoc,
    ) -> Self {
        let [freed, reallocs] = [lives, reallocs].map(Amount::from_array);
        let lives = Lives { freed, covariance: lives_covariance, temporaries: Sum { value, variance } };
        Self { lives, reallocs, usual_size }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct BufferDoc {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) born_ns: u64,
    pub(super) weight: f32,
    pub(super) thread: u32,
    pub(super) stack: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) tag: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) tensor: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) seen_at_label: bool,
    /// If it stands for several tracked blocks: how many, and their sum in the form of `StackDoc::allocated`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sum: Option<Box<(u64, [f64; 4])>>,
}
