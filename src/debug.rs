//! `Debug` for public types whose fields are too large, or too private, to derive it.

/// Implements `Debug` as `Display`, or as a struct that shows only the given values.
macro_rules! impl_debug {
    ($name:ident as Display) => {
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
    ($name:ident $(<$lifetime:lifetime>)?, |$this:tt| { $($field:ident: $value:expr),* }) => {
        impl std::fmt::Debug for $name $(<$lifetime>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $this = self;
                f.debug_struct(stringify!($name))$(.field(stringify!($field), &$value))*.finish_non_exhaustive()
            }
        }
    };
}
