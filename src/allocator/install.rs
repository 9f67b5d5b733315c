//! The `install!` macro, and what it expands to.

use super::Tally;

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
#[macro_export]
macro_rules! install {
    () => {
        const _: () = {
            #[global_allocator]
            static HEAPTALLY: $crate::__private::Installed =
                $crate::__private::installed(::core::option_env!("CARGO_MANIFEST_DIR"), ::core::module_path!());
        };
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
