//! Walks a protobuf message field by field, where `prost` would decode all of it at once.

use std::io;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::error::error_type;

error_type! {
    ProtobufError {
        Decode(cause: prost::DecodeError) => InvalidData, "{cause}";
        BadField(number: u32) => InvalidData, "field {number} is damaged, or runs past the end of the data";
    }
}

pub(super) struct Field<'a> {
    pub(super) number: u32,
    pub(super) kind: WireType,
    /// The field as it was written, its key included.
    #[cfg_attr(not(feature = "tensorflow"), allow(dead_code))]
    pub(super) whole: &'a [u8],
    /// Its value, without any length.
    #[cfg_attr(not(feature = "pprof"), allow(dead_code))]
    pub(super) value: &'a [u8],
}

/// Gives each field of `message` to `visit`, in order. Nothing is allocated.
pub(super) fn for_each_field<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(Field<'a>) -> io::Result<()>,
) -> io::Result<()> {
    while !message.is_empty() {
        let start = message;
        let (number, kind) = decode_key(&mut message).map_err(ProtobufError::Decode)?;
        let mut value = message;
        skip_field(kind, number, &mut message, DecodeContext::default())
            .map_err(|_| ProtobufError::BadField(number))?;
        if kind == WireType::LengthDelimited {
            decode_varint(&mut value).map_err(ProtobufError::Decode)?;
        }
        let up_to_rest = |bytes: &'a [u8]| &bytes[..bytes.len() - message.len()];
        visit(Field { number, kind, whole: up_to_rest(start), value: up_to_rest(value) })?;
    }
    Ok(())
}
