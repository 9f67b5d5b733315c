//! The enums of ND4J's schema.

/// Defines one of the schema's enums. A value that it does not name is kept.
macro_rules! codes {
    ($($(#[$doc:meta])* $type:ident { $($name:ident = $code:literal),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $type(pub i8);

        #[allow(missing_docs, reason = "the schema's own names")]
        impl $type {
            $(pub const $name: Self = Self($code);)*

            /// The schema's name for it.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    )*};
}

codes! {
    /// What an event is about.
    Subtype {
        NONE = 0, EVALUATION = 1, LOSS = 2, LEARNING_RATE = 3, TUNING_METRIC = 4, PERFORMANCE = 5, PROFILING = 6,
        FEATURE_LABEL = 7, PREDICTION = 8, USER_CUSTOM = 9
    }
    /// A variable's part in the graph.
    VarType { VARIABLE = 0, CONSTANT = 1, ARRAY = 2, PLACEHOLDER = 3, SEQUENCE = 4 }
    /// An element type.
    DType {
        INHERIT = 0, BOOL = 1, FLOAT8 = 2, HALF = 3, HALF2 = 4, FLOAT = 5, DOUBLE = 6, INT8 = 7, INT16 = 8, INT32 = 9,
        INT64 = 10, UINT8 = 11, UINT16 = 12, UINT32 = 13, UINT64 = 14, QINT8 = 15, QINT16 = 16, BFLOAT16 = 17,
        UTF8 = 50, UTF16 = 51, UTF32 = 52
    }
}

/// The kinds of static frame.
pub(super) mod info {
    pub(crate) const GRAPH: i8 = 0;
    pub(crate) const SYSTEM: i8 = 1;
    pub(crate) const START_EVENTS: i8 = 2;
}
