//! Finds the frames of a stack that matter to the user: where the allocator ends, the user's line, and its
//! callers.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::frame::Frame;
use super::origin::{Origin, with_slashes};
use crate::allocator;
use crate::engine::{RecursionGuard, Source, guarded};

static USER_CRATES: ArcSwapOption<Vec<String>> = ArcSwapOption::const_empty();

/// Names the crates that count as the user's own, for [`Site::location`](crate::Site::location).
///
/// By default that is the crate that installs heaptally, and all code that
/// does not come from a registry, a git checkout or a vendor folder. With this
/// call it is that crate and the ones named; the default still serves a stack
/// that has none of them. `HEAPTALLY_CRATES=a,b` does the same.
///
/// ```
/// heaptally::set_user_crates(["my-core", "my_storage"]);
/// ```
pub fn set_user_crates(names: impl IntoIterator<Item = impl AsRef<str>>) {
    // The program's iterator runs outside the guard, so that what it allocates counts as the program's.
    let mut list = Vec::new();
    for name in names {
        let name = name.as_ref();
        guarded(|_| list.push(name.trim().replace('-', "_")));
    }
    guarded(|_| USER_CRATES.store((!list.is_empty()).then(|| Arc::new(list))));
}

/// The crates that are the user's by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct UserCrates {
    /// The crate that declares the allocator.
    pub(crate) home: Option<String>,
    /// The crates given to `set_user_crates`.
    pub(crate) named: Vec<String>,
}

impl UserCrates {
    pub(super) fn current(guard: &RecursionGuard) -> Self {
        let home = allocator::global_tally(guard).and_then(|(setup, _)| setup.module?.split("::").next());
        Self { home: home.map(str::to_owned), named: USER_CRATES.load().as_deref().cloned().unwrap_or_default() }
    }
}

/// The index of the innermost frame in the user's own code.
pub(super) fn locate(frames: &[Frame], crates: &UserCrates, source: Source) -> Option<usize> {
    // A namespace of C++ can have the name of one of the user's crates.
    let may_be_rust =
        |frame: &Frame| source == Source::Rust || frame.is_rust() || frame.function().or(frame.library()).is_none();
    let position =
        |wanted: &dyn Fn(&Frame) -> bool| frames.iter().position(|frame| may_be_rust(frame) && wanted(frame));
    let home = crates.home.as_deref().or_else(|| {
        let main = frames.iter().rfind(|frame| frame.function().is_some_and(|name| name.ends_with("::main")));
        main.and_then(Frame::crate_name)
    });
    let is_home = |frame: &Frame| match frame.0.origin {
        Origin::RootPackage => true,
        Origin::Unknown | Origin::Workspace => home.is_some() && frame.crate_name() == home,
        _ => false,
    };
    let is_named = |frame: &Frame| is_home(frame) || crates.named.iter().any(|name| is_in_crate(frame, name));
    position(&|frame| !crates.named.is_empty() && is_named(frame))
        .or_else(|| position(&|frame| frame.0.origin == Origin::Workspace || is_home(frame)))
        .or_else(|| {
            // There is no source path or crate name to go by. Take the innermost frame in the allocator's module
            // that is not a C function.
            let module = frames.iter().find(|frame| source == Source::Rust || frame.library().is_none())?.module();
            position(&|frame| {
                let is_c = frame.function().is_some() && frame.crate_name().is_none();
                frame.0.origin == Origin::Unknown && frame.module() == module && !is_c
            })
        })
}

/// Whether a frame is in the crate `name`: by its function's path, or else by its package's folder, such as
/// `my-core-1.2.0/src/`.
fn is_in_crate(frame: &Frame, name: &str) -> bool {
    let in_folder = |file: &str| {
        let file = with_slashes(file).replace('-', "_");
        let mut folders = file.rsplit_once("/src/").map_or("", |(package, _)| package).rsplit('/');
        let is_named = |folder: &str| match folder.strip_prefix(name) {
            Some("") => true,
            Some(rest) => rest.strip_prefix('_').is_some_and(|version| {
                version.starts_with(|c: char| c.is_ascii_digit()) && version.contains('.')
                    || version.len() == 16 && version.chars().all(|c| c.is_ascii_hexdigit())
            }),
            None => false,
        };
        // A git checkout has the revision between the name and the source.
        folders.next().is_some_and(is_named)
            || (file.contains("/git/checkouts/") && folders.next().is_some_and(is_named))
    };
    frame.0.origin != Origin::Std && (frame.crate_name() == Some(name) || frame.file().is_some_and(in_folder))
}

/// How many of the innermost frames are the allocator's own.
///
/// The compiler's entry points (`__rust_alloc` and its like) are among them,
/// though their source is the user's line that declares the allocator.
pub(super) fn allocator_frames(frames: &[Frame]) -> usize {
    let is_unwinder = |frame: &Frame| {
        frame.file().is_some_and(|file| file.contains("backtrace")) || frame.crate_name() == Some("backtrace")
    };
    let is_inside = |frame: &&Frame| matches!(frame.0.origin, Origin::Heaptally | Origin::Std) || is_unwinder(frame);
    if let Some(entry) = frames.iter().position(|frame| frame.0.is_allocator_entry) {
        return entry + 1;
    }
    // The entry point was optimised away. A frame of ours beyond the standard library's `alloc` is a caller.
    let is_std_alloc = |frame: &Frame| frame.file().is_some_and(|file| file.ends_with("alloc/src/alloc.rs"));
    let inside = frames.iter().take_while(|frame| is_inside(frame) && !is_std_alloc(frame)).count();
    frames[..inside].iter().rposition(|frame| frame.0.origin == Origin::Heaptally).map_or(0, |last| last + 1)
}

/// Runs the code under test for a leak check or a benchmark, with its allocations counted.
///
/// This function's name marks the place in a stack where the code under test ends, as
/// `__rust_begin_short_backtrace` does for panics. Stored stacks have the name too, so it must not change.
pub(crate) fn __heaptally_run_checked_code(guard: &RecursionGuard, code: &mut dyn FnMut()) {
    guard.suspend(code);
}

/// Whether a frame is the start of a leak check or a benchmark, beyond which the user's frames only run the check.
pub(super) fn is_check_runner(frame: &Frame) -> bool {
    // Version 0.1.0 had no marker function. In what it stored, the runners are in this folder.
    let is_in_old_runner = || frame.short_file().is_some_and(|file| with_slashes(file).starts_with("src/check/"));
    let is_marker = || frame.function().is_some_and(|name| name.contains("__heaptally_run_checked_code"));
    frame.0.origin == Origin::Heaptally && (is_marker() || is_in_old_runner())
}
