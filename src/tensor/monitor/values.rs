//! What a monitor can read.

/// A number that can be an element of a tensor.
pub trait Element: Copy {
    /// The nearest `f64`.
    fn to_f64(self) -> f64;
}

macro_rules! elements {
    ($($number:ty),*) => {$(
        impl Element for $number {
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}
elements!(f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

#[cfg(feature = "half")]
impl Element for half::f16 {
    fn to_f64(self) -> f64 {
        self.into()
    }
}

#[cfg(feature = "half")]
impl Element for half::bf16 {
    fn to_f64(self) -> f64 {
        self.into()
    }
}

/// A tensor whose elements a [`Monitor`](super::Monitor) can read.
pub trait Values {
    /// Shows `visit` each element, in any order. Returns false if they cannot be read.
    fn read(&self, visit: &mut dyn FnMut(f64)) -> bool;

    /// The bytes of those elements.
    fn bytes(&self) -> u64;
}

impl<T: Element> Values for [T] {
    fn read(&self, visit: &mut dyn FnMut(f64)) -> bool {
        self.iter().for_each(|value| visit(value.to_f64()));
        true
    }

    fn bytes(&self) -> u64 {
        size_of_val(self) as u64
    }
}

macro_rules! like {
    ($([$($generics:tt)*] $outer:ty => $inner:ty;)*) => {$(
        impl<$($generics)*> Values for $outer {
            fn read(&self, visit: &mut dyn FnMut(f64)) -> bool {
                <$inner>::read(self, visit)
            }

            fn bytes(&self) -> u64 {
                <$inner>::bytes(self)
            }
        }
    )*};
}
like! {
    [T: Element] Vec<T> => [T];
    [T: Element, const N: usize] [T; N] => [T];
    [T: Values + ?Sized] Box<T> => T;
    [T: Values + ?Sized] &T => T;
}

#[cfg(feature = "ndarray")]
impl<T: Element, S: ndarray::Data<Elem = T>, D: ndarray::Dimension> Values for ndarray::ArrayBase<S, D, T> {
    fn read(&self, visit: &mut dyn FnMut(f64)) -> bool {
        self.iter().for_each(|value| visit(value.to_f64()));
        true
    }

    fn bytes(&self) -> u64 {
        (self.len() * size_of::<T>()) as u64
    }
}

/// A model's named parameters, which a monitor reads at each [`toc`](super::Monitor::toc).
/// A candle `VarMap` is one, and so is a closure with the signature of `each`.
pub trait Parameters: Send + Sync {
    /// Shows `visit` each parameter.
    fn each(&self, visit: &mut dyn FnMut(&str, &dyn Values));
}

impl<F: Fn(&mut dyn FnMut(&str, &dyn Values)) + Send + Sync> Parameters for F {
    fn each(&self, visit: &mut dyn FnMut(&str, &dyn Values)) {
        self(visit);
    }
}
