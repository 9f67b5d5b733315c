//! The `install!` macro, and what it expands to.

use super::{Tally, malloc};

/// Makes heaptally the global allocator: over mimalloc, or over the system
/// allocator when feature `mimalloc` is off.
///
/// ```
/// heaptally::install!();
///
/// fn main() {
///     let before = heaptally::stats().bytes_in_use;
///     let data = std::hint::black_box(vec![0_u8; 1000]);
///     assert_eq!(heaptally::stats().bytes_in_use - before, 1000);
/// }
/// ```
///
/// `install!(malloc)` also counts the blocks of C and C++ code, in a Linux program that is linked with glibc.
/// Where it cannot, it says why on standard error, and counts Rust's alone.
///
/// ```
/// use heaptally::Source;
///
/// heaptally::install!(malloc);
///
/// fn main() {
///     if let Some(c) = heaptally::stats().of(Source::C) {
///         println!("C code holds {} bytes", c.net_bytes);
///     }
/// }
/// ```
#[macro_export]
macro_rules! install {
    () => {
        const _: () = {
            #[global_allocator]
            static HEAPTALLY: $crate::__private::Installed =
                $crate::__private::installed(::core::option_env!("CARGO_MANIFEST_DIR"), ::core::module_path!());
        };
    };
    (malloc $(,)?) => {
        const _: () = {
            #[global_allocator]
            static HEAPTALLY: $crate::__private::InstalledWithMalloc = $crate::__private::installed_with_malloc(
                ::core::option_env!("CARGO_MANIFEST_DIR"),
                ::core::module_path!(),
            );
            $crate::__define_malloc!();
        };
    };
    ($($other:tt)+) => {
        ::core::compile_error!(
            "write `heaptally::install!()`, or `heaptally::install!(malloc)` to count C's allocations too"
        );
    };
}

/// The allocator that `install!` installs.
#[cfg(all(feature = "mimalloc", not(miri)))]
pub type Installed = Tally<mimalloc::MiMalloc>;

/// The allocator that `install!` installs.
#[cfg(not(all(feature = "mimalloc", not(miri))))]
pub type Installed = Tally<std::alloc::System>;

/// Builds the allocator that `install!` installs.
#[track_caller]
pub const fn installed(package: Option<&'static str>, module: &'static str) -> Installed {
    #[cfg(all(feature = "mimalloc", not(miri)))]
    let mut tally = Tally::mimalloc();
    #[cfg(not(all(feature = "mimalloc", not(miri))))]
    let mut tally = Tally::system();
    tally.setup.package = package;
    tally.setup.module = Some(module);
    tally
}

/// The allocator that `install!(malloc)` installs.
#[cfg(all(feature = "mimalloc", not(miri)))]
pub type InstalledWithMalloc = Installed;

/// The allocator that `install!(malloc)` installs. `System` would call our `malloc`, and count each block twice.
#[cfg(not(all(feature = "mimalloc", not(miri))))]
pub type InstalledWithMalloc = Tally<malloc::Uncounted>;

/// Builds the allocator that `install!(malloc)` installs.
#[track_caller]
#[inline]
pub const fn installed_with_malloc(package: Option<&'static str>, module: &'static str) -> InstalledWithMalloc {
    #[cfg(all(feature = "mimalloc", not(miri)))]
    let mut tally = Tally::mimalloc();
    #[cfg(not(all(feature = "mimalloc", not(miri))))]
    let mut tally = Tally::new(malloc::Uncounted).over_malloc();
    (tally.setup.package, tally.setup.module, tally.setup.at_start) = (package, Some(module), malloc::at_start);
    tally.setup.cpp_name = Some(crate::sys::symbol_table::cpp_name);
    tally
}
