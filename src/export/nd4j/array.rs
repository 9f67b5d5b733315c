//! Arrays, and ND4J's way to lay them out.

use super::DType;
use super::error::{Built, Decoded, FrameError, WriteError};

/// The most dimensions that ND4J allows.
const MAX_DIMENSIONS: usize = 32;
const ROW_MAJOR: i64 = b'c' as i64;
const EMPTY: i64 = 8;

/// Elements of one of the four types that ND4J's Java side reads. Narrower
/// types are widened when read, and so is `UINT64`: to `F64` if it does not fit `I64`.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say all")]
pub enum Numbers {
    F32(Vec<f32>),
    F64(Vec<f64>),
    I32(Vec<i32>),
    I64(Vec<i64>),
}

macro_rules! with_any {
    ($numbers:expr, $values:ident => $body:expr) => {
        match $numbers {
            Numbers::F32($values) => $body,
            Numbers::F64($values) => $body,
            Numbers::I32($values) => $body,
            Numbers::I64($values) => $body,
        }
    };
}

impl Numbers {
    /// How many there are.
    pub fn len(&self) -> usize {
        with_any!(self, values => values.len())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// All of them as `f64`.
    #[allow(clippy::unnecessary_cast, reason = "it is needed for three of the four")]
    pub fn to_f64(&self) -> Vec<f64> {
        with_any!(self, values => values.iter().map(|&value| value as f64).collect())
    }

    /// Their type in the file.
    pub fn dtype(&self) -> DType {
        self.dtype_and_flag().0
    }

    fn dtype_and_flag(&self) -> (DType, i64) {
        match self {
            Self::F32(_) => (DType::FLOAT, 8192),
            Self::F64(_) => (DType::DOUBLE, 16384),
            Self::I32(_) => (DType::INT32, 131_072),
            Self::I64(_) => (DType::INT64, 262_144),
        }
    }
}

/// An array of numbers. An `f64` converts to a scalar.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The size of each dimension: none for a scalar.
    pub shape: Vec<usize>,
    /// The elements, in row-major order.
    pub values: Numbers,
}

impl From<f64> for Array {
    fn from(value: f64) -> Self {
        Self { shape: Vec::new(), values: Numbers::F64(vec![value]) }
    }
}

impl From<Numbers> for Array {
    /// Makes an array of one dimension.
    fn from(values: Numbers) -> Self {
        Self { shape: vec![values.len()], values }
    }
}

fn elements(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size))
}

impl Array {
    /// The shape as ND4J keeps it, `[rank, sizes.., strides.., flags, 1, order]`, and the big-endian elements.
    pub(super) fn flatten(&self) -> Built<(Vec<i64>, Vec<u8>)> {
        let Self { shape, values } = self;
        if elements(shape) != Some(values.len()) || shape.len() > MAX_DIMENSIONS {
            return Err(WriteError::BadShape(shape.clone(), values.len()));
        }
        let mut info = vec![shape.len() as i64];
        if shape.is_empty() {
            info.extend([0, 1]);
        }
        info.extend(shape.iter().map(|&size| size as i64));
        info.extend((1..=shape.len()).map(|after| elements(&shape[after..]).unwrap_or(0) as i64));
        info.extend([values.dtype_and_flag().1 + if values.is_empty() { EMPTY } else { 0 }, 1, ROW_MAJOR]);
        Ok((info, with_any!(values, values => values.iter().flat_map(|value| value.to_be_bytes()).collect())))
    }

    /// The error is `Unsupported` if the elements are not numbers.
    pub(super) fn unflatten(info: &[i64], bytes: &[u8], dtype: DType, big_endian: bool) -> Decoded<Self> {
        let width = match dtype {
            DType::BOOL | DType::INT8 | DType::UINT8 | DType::QINT8 => 1,
            DType::HALF | DType::BFLOAT16 | DType::INT16 | DType::UINT16 | DType::QINT16 => 2,
            DType::FLOAT | DType::INT32 | DType::UINT32 => 4,
            DType::DOUBLE | DType::INT64 | DType::UINT64 => 8,
            _ => return Err(FrameError::Unsupported),
        };
        let misfit = || FrameError::BadShape(bytes.len());
        let sizes: Vec<usize> = info.iter().map_while(|&number| usize::try_from(number).ok()).collect();
        let rank = *sizes.first().filter(|&&rank| rank <= MAX_DIMENSIONS).ok_or_else(misfit)?;
        let (mut shape, strides) =
            sizes.get(1..=2 * rank).map(|it| (it[..rank].to_vec(), &it[rank..])).ok_or_else(misfit)?;
        if rank == 0 && bytes.is_empty() {
            shape.push(0);
        }
        let count = elements(&shape).filter(|&count| count <= bytes.len() / width).ok_or_else(misfit)?;
        let element = |mut index: usize| {
            let mut place = 0_usize;
            for (&size, &stride) in shape.iter().zip(strides).rev() {
                place = place.checked_add((index % size).checked_mul(stride)?)?;
                index /= size;
            }
            let element = bytes.chunks_exact(width).nth(place)?.iter();
            let add = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
            Some(if big_endian { element.fold(0, add) } else { element.rev().fold(0, add) })
        };
        let bits = (0..count).map(element).collect::<Option<Vec<u64>>>().ok_or_else(misfit)?;
        Ok(Self { shape, values: numbers(&bits, dtype) })
    }
}

fn numbers(bits: &[u64], dtype: DType) -> Numbers {
    fn each<T>(bits: &[u64], convert: fn(u64) -> T) -> Vec<T> {
        bits.iter().copied().map(convert).collect()
    }
    match dtype {
        DType::HALF => Numbers::F32(each(bits, half)),
        DType::BFLOAT16 => Numbers::F32(each(bits, |bits| f32::from_bits((bits as u32) << 16))),
        DType::FLOAT => Numbers::F32(each(bits, |bits| f32::from_bits(bits as u32))),
        DType::DOUBLE => Numbers::F64(each(bits, f64::from_bits)),
        DType::INT8 | DType::QINT8 => Numbers::I32(each(bits, |bits| (bits as i8).into())),
        DType::INT16 | DType::QINT16 => Numbers::I32(each(bits, |bits| (bits as i16).into())),
        DType::UINT64 if bits.iter().any(|&bits| bits > i64::MAX as u64) => {
            Numbers::F64(each(bits, |bits| bits as f64))
        }
        DType::UINT32 | DType::INT64 | DType::UINT64 => Numbers::I64(each(bits, |bits| bits as i64)),
        _ => Numbers::I32(each(bits, |bits| bits as i32)),
    }
}

fn half(bits: u64) -> f32 {
    let (exponent, fraction) = ((bits >> 10 & 0x1f) as i32, (bits & 0x3ff) as f32);
    let size = match exponent {
        0 => fraction * 2_f32.powi(-24),
        31 if fraction == 0.0 => f32::INFINITY,
        31 => f32::NAN,
        _ => (1024.0 + fraction) * 2_f32.powi(exponent - 25),
    };
    if bits & 0x8000 == 0 { size } else { -size }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_types_and_orders_are_read() {
        let read = |info: &[i64], bytes: &[u8], dtype, big| Array::unflatten(info, bytes, dtype, big).unwrap().values;
        let columns_first = [2, 2, 3, 1, 2, 0, 1, 102];
        assert_eq!(
            read(&columns_first, &[1, 4, 2, 5, 3, 0xff], DType::INT8, true),
            Numbers::I32(vec![1, 2, 3, 4, 5, -1])
        );
        let three = [1, 3, 1, 0, 1, 99];
        let halves = [0x00, 0x3c, 0x00, 0xc1, 0x01, 0x00];
        assert_eq!(read(&three, &halves, DType::HALF, false), Numbers::F32(vec![1.0, -2.5, 2_f32.powi(-24)]));
        let scalar = [0, 0, 1, 99];
        assert_eq!(read(&scalar, &[0x3f, 0xc0], DType::BFLOAT16, true), Numbers::F32(vec![1.5]));
        assert_eq!(read(&scalar, &[0xff; 4], DType::UINT32, true), Numbers::I64(vec![u32::MAX.into()]));
        assert_eq!(read(&scalar, &[0xff; 8], DType::UINT64, true), Numbers::F64(vec![u64::MAX as f64]));
        assert!(Array::unflatten(&[1, 3, 2, 0, 1, 99], &[0; 3], DType::INT8, true).is_err());
    }
}
