//! TensorFlow's `MemAllocatorStats` message.
//!
//! ```
//! use heaptally::export::tensorflow::MemAllocatorStats;
//!
//! heaptally::install!();
//!
//! # fn main() -> std::io::Result<()> {
//! let mut file = Vec::new();
//! MemAllocatorStats::now()?.write_delimited(&mut file)?;
//! MemAllocatorStats::default().with_num_allocs(3).write_delimited(&mut file)?;
//!
//! let mut rest = file.as_slice();
//! assert!(MemAllocatorStats::read_delimited(&mut rest)?.unwrap().bytes_in_use > 0);
//! assert_eq!(MemAllocatorStats::read_delimited(&mut rest)?.unwrap().num_allocs, 3);
//! assert_eq!(MemAllocatorStats::read_delimited(&mut rest)?, None);
//! # Ok(())
//! # }
//! ```

use std::io::{self, Read, Write};

use prost::Message;
use prost::encoding::WireType;

use super::emit;
use super::protobuf::{ProtobufError, for_each_field};
use crate::capture;
use crate::engine::guarded;
use crate::error::error_type;
use crate::model::Stats;

error_type! {
    MessageError {
        Invalid(cause: io::Error) => InvalidData, "not a valid MemAllocatorStats: {cause}";
        CutInLength => InvalidData, "the data ends inside a message's length";
        CutInMessage(read: usize, length: usize) => InvalidData, "the data ends {read} bytes into a message of {length}";
        TooLong(length: usize) => InvalidData, "a message's length is {length} bytes, and the limit is {MAX_BYTES}";
    }
}

/// The longest message that is read from a stream. Known fields take under 50 bytes.
const MAX_BYTES: usize = 16 << 20;

/// An allocator's statistics, as in TensorFlow's `bfc_memory_map.proto`.
/// Fields that this version does not know are kept, and written again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemAllocatorStats {
    /// Allocations so far.
    pub num_allocs: i64,
    /// Bytes allocated and not yet freed.
    pub bytes_in_use: i64,
    /// The most bytes in use at once.
    pub peak_bytes_in_use: i64,
    /// The largest single allocation so far.
    pub largest_alloc_size: i64,
    /// From 0 to 1. heaptally puts [`Fragmentation::ratio`](crate::Fragmentation::ratio)
    /// here, which is not TensorFlow's measure: see docs/formats.md.
    pub fragmentation_metric: f32,
    unknown: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct Known {
    #[prost(int64, tag = "1")]
    num_allocs: i64,
    #[prost(int64, tag = "2")]
    bytes_in_use: i64,
    #[prost(int64, tag = "3")]
    peak_bytes_in_use: i64,
    #[prost(int64, tag = "4")]
    largest_alloc_size: i64,
    /// The float is kept as its bits, so that a negative zero is written as other encoders write it.
    #[prost(fixed32, tag = "5")]
    fragmentation_metric: u32,
}

impl From<Stats> for MemAllocatorStats {
    /// Converts the counters, and leaves the fragmentation figure out.
    fn from(stats: Stats) -> Self {
        let signed = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
        Self::default()
            .with_num_allocs(signed(stats.num_allocs))
            .with_bytes_in_use(signed(stats.bytes_in_use))
            .with_peak_bytes_in_use(signed(stats.peak_bytes_in_use))
            .with_largest_alloc_size(signed(stats.largest_alloc_size))
    }
}

macro_rules! setters {
    ($($setter:ident sets $field:ident: $type:ty),*) => {$(
        #[doc = concat!("Sets `", stringify!($field), "`.")]
        #[must_use]
        pub fn $setter(self, $field: $type) -> Self {
            Self { $field, ..self }
        }
    )*};
}

impl MemAllocatorStats {
    /// This process's figures. If the allocator does not tell its fragmentation, that field is left out.
    ///
    /// # Errors
    /// If heaptally is not the global allocator.
    pub fn now() -> io::Result<Self> {
        crate::allocator::require_installed()?;
        let ratio = capture::fragmentation().map_or(0.0, |heap| heap.ratio());
        Ok(Self::from(capture::stats()).with_fragmentation_metric(ratio as f32))
    }

    setters! {
        with_num_allocs sets num_allocs: i64,
        with_bytes_in_use sets bytes_in_use: i64,
        with_peak_bytes_in_use sets peak_bytes_in_use: i64,
        with_largest_alloc_size sets largest_alloc_size: i64,
        with_fragmentation_metric sets fragmentation_metric: f32
    }

    /// The fields that were parsed and not known, as they were encoded.
    pub fn unknown_fields(&self) -> &[u8] {
        &self.unknown
    }

    fn encode(&self) -> Vec<u8> {
        let Self { num_allocs, bytes_in_use, peak_bytes_in_use, largest_alloc_size, .. } = *self;
        let fragmentation_metric = self.fragmentation_metric.to_bits();
        let known = Known { num_allocs, bytes_in_use, peak_bytes_in_use, largest_alloc_size, fragmentation_metric };
        [&known.encode_to_vec()[..], &self.unknown].concat()
    }

    /// Writes the bare message.
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write(&self, writer: impl Write) -> io::Result<()> {
        emit(writer, |out, _| out.write_all(&self.encode()))
    }

    /// Writes the message after its length, so that a file can hold many.
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_delimited(&self, writer: impl Write) -> io::Result<()> {
        emit(writer, |out, _| {
            let message = self.encode();
            prost::encode_length_delimiter(message.len(), out)?;
            out.write_all(&message)
        })
    }

    /// Parses a bare message.
    ///
    /// # Errors
    /// If it is damaged or cut short.
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        guarded(|_| {
            let (mut known, mut unknown) = (Known::default(), Vec::new());
            for_each_field(bytes, |field| match (field.number, field.kind) {
                (1..=4, WireType::Varint) | (5, WireType::ThirtyTwoBit) => {
                    Ok(known.merge(field.whole).map_err(ProtobufError::Decode)?)
                }
                _ => unknown.write_all(field.whole),
            })
            .map_err(MessageError::Invalid)?;
            let Known { num_allocs, bytes_in_use, peak_bytes_in_use, largest_alloc_size, .. } = known;
            let fragmentation_metric = f32::from_bits(known.fragmentation_metric);
            Ok(Self { num_allocs, bytes_in_use, peak_bytes_in_use, largest_alloc_size, fragmentation_metric, unknown })
        })
    }

    /// Reads a length and that much message, and no further. `None` if the stream has ended.
    ///
    /// # Errors
    /// If the message is damaged, cut short or longer than 16 MiB, and those of `reader`.
    pub fn read_delimited(mut reader: impl Read) -> io::Result<Option<Self>> {
        let mut bytes = Vec::new();
        while bytes.len() < 10 && bytes.last().is_none_or(|last| last & 0x80 != 0) {
            if reader.by_ref().take(1).read_to_end(&mut bytes)? == 0 {
                return if bytes.is_empty() { Ok(None) } else { Err(MessageError::CutInLength.into()) };
            }
        }
        let length = prost::decode_length_delimiter(bytes.as_slice()).map_err(ProtobufError::Decode)?;
        if length > MAX_BYTES {
            return Err(MessageError::TooLong(length).into());
        }
        bytes.clear();
        match reader.take(length as u64).read_to_end(&mut bytes)? {
            read if read < length => Err(MessageError::CutInMessage(read, length).into()),
            _ => Self::parse(&bytes).map(Some),
        }
    }
}
