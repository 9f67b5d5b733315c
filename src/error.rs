//! Defines error types, and their conversion to the `io::Error` that public functions return.
//!
//! A macro does this in place of `thiserror`, so that a lean build needs no procedural macro.

use std::io;
use std::path::{Path, PathBuf};

/// Defines an error enum. Each variant is `Name(fields) => its ErrorKind, its message;`.
macro_rules! error_type {
    ($(#[$meta:meta])* $name:ident {
        $($variant:ident $(($($field:ident: $type:ty),*))? => $kind:expr, $text:literal $(, $argument:expr)*;)*
    }) => {
        $(#[$meta])*
        #[derive(Debug)]
        pub(crate) enum $name { $($variant $(($($type),*))?),* }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self { $(Self::$variant $(($($field),*))? => write!(f, $text $(, $argument)*)),* }
            }
        }

        impl std::error::Error for $name {}

        impl From<$name> for std::io::Error {
            #[allow(unused_variables, unused_imports, reason = "most kinds do not depend on a field")]
            fn from(error: $name) -> Self {
                use std::io::ErrorKind::*;
                Self::new(match &error { $($name::$variant $(($($field),*))? => $kind),* }, error)
            }
        }
    };
}
pub(crate) use error_type;

error_type! { FileError { Failed(path: PathBuf, cause: io::Error) => cause.kind(), "{}: {cause}", path.display(); } }

/// A function for `map_err` that puts a file's name before an error.
#[allow(dead_code, reason = "only some features use files")]
pub(crate) fn in_file(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| FileError::Failed(path.to_owned(), cause).into()
}
