//! A stack whose symbols are resolved when it is first shown.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use super::origin::{self, Crates, Origin};
use super::{Frame, Program, symbols};

pub(crate) struct Stack {
    addresses: Cow<'static, [u64]>,
    /// What knows those addresses, unless it is this process.
    program: Option<Arc<Program>>,
    resolved: OnceLock<Resolved>,
}

struct Resolved {
    frames: Vec<Frame>,
    location: Option<usize>,
}

impl Stack {
    pub(crate) fn new(addresses: &'static [u64]) -> Self {
        Self { addresses: addresses.into(), program: None, resolved: OnceLock::new() }
    }

    pub(crate) fn of(program: &Arc<Program>, addresses: Vec<u64>) -> Self {
        Self { addresses: addresses.into(), program: Some(program.clone()), resolved: OnceLock::new() }
    }

    pub(crate) fn addresses(&self) -> &[u64] {
        &self.addresses
    }

    fn resolved(&self) -> &Resolved {
        super::lazily(&self.resolved, || {
            let (mut frames, crates) = match &self.program {
                Some(program) => (program.resolve(&self.addresses), Cow::Borrowed(&program.crates)),
                None => (symbols::resolve(&self.addresses), Cow::Owned(Crates::find())),
            };
            frames.drain(..allocator_frames(&frames));
            Resolved { location: origin::locate(&frames, &crates), frames }
        })
    }

    pub(crate) fn frames(&self) -> &[Frame] {
        &self.resolved().frames
    }

    pub(crate) fn location(&self) -> Option<&Frame> {
        self.resolved().location.map(|index| &self.frames()[index])
    }

    /// The user's frames that lead to the location, innermost first.
    pub(crate) fn callers(&self) -> impl Iterator<Item = &Frame> {
        let outer = self.resolved().location.map_or(&[][..], |index| &self.frames()[index + 1..]);
        // Beyond the runner of a test or a benchmark, there is only what calls it.
        outer
            .iter()
            .take_while(|frame| frame.0.origin != Origin::Runner)
            .filter(|frame| matches!(frame.0.origin, Origin::Home | Origin::Local))
    }

    /// The name of its line, which is the same in every snapshot.
    pub(crate) fn line(&self) -> String {
        self.headline().map_or_else(String::new, |frame| match frame.file().zip(frame.line()) {
            Some((file, line)) => format!("{file}:{line}"),
            None => frame.to_string(),
        })
    }

    /// The function that the user's line called.
    pub(crate) fn callee(&self) -> Option<&Frame> {
        self.frames().get(self.resolved().location?.checked_sub(1)?)
    }

    /// That function, if it is a dependency's.
    pub(super) fn operation(&self) -> Option<&Frame> {
        self.callee().filter(|frame| frame.0.origin == Origin::Dependency)
    }

    /// Whether the user's line called into a library that builds autograd graphs.
    pub(super) fn is_in_tensor_library(&self) -> bool {
        let is_library = |file: &str| ["candle-", "burn-", "dfdx-"].iter().any(|library| file.starts_with(library));
        let inner = &self.frames()[..self.resolved().location.unwrap_or(0)];
        inner.iter().any(|frame| frame.0.origin == Origin::Dependency && frame.short_file().is_some_and(is_library))
    }

    /// The user's frames, outermost first, down to the location.
    pub(super) fn user_frames(&self) -> Vec<&Frame> {
        let mut frames: Vec<&Frame> = self.location().into_iter().chain(self.callers()).collect();
        frames.reverse();
        frames
    }

    /// The part of this stack from `frame`, which is one of its own, outwards.
    pub(super) fn outwards_from(&self, frame: &Frame) -> Self {
        let frames = self.frames().iter().skip_while(|other| !std::ptr::eq(*other, frame)).cloned().collect();
        Self { addresses: Cow::Borrowed(&[]), program: None, resolved: Resolved { frames, location: Some(0) }.into() }
    }

    /// The frame to name the stack by: the user's, or else the innermost
    /// of a dependency, or of `std`, or the innermost of all.
    pub(crate) fn headline(&self) -> Option<&Frame> {
        let is_library = |frame: &&Frame| frame.0.origin == Origin::Dependency;
        let is_runtime = |frame: &&Frame| frame.short_file().is_some_and(|file| file.starts_with("library/std/"));
        let others = || self.frames().iter().find(is_library).or_else(|| self.frames().iter().find(is_runtime));
        self.location().or_else(others).or(self.frames().first())
    }
}

/// How many of the innermost frames are the allocator's own.
///
/// The compiler's entry points (`__rust_alloc` and its like) are among them,
/// though their source is the user's line that declares the allocator.
fn allocator_frames(frames: &[Frame]) -> usize {
    let is_entry = |frame: &Frame| {
        let name = frame.function().and_then(|name| name.rsplit("::").next());
        matches!(name, Some("__rust_alloc" | "__rust_alloc_zeroed" | "__rust_realloc"))
    };
    let is_unwinder = |frame: &Frame| {
        frame.file().is_some_and(|file| file.contains("backtrace")) || frame.crate_name() == Some("backtrace")
    };
    let is_inside = |frame: &&Frame| {
        matches!(frame.0.origin, Origin::Heaptally | Origin::Runner | Origin::Std) || is_unwinder(frame)
    };
    match frames.iter().position(is_entry) {
        Some(entry) => entry + 1,
        None => {
            // Past a line of the standard library's `alloc`, a frame of ours is a caller.
            let is_caller = |frame: &Frame| frame.file().is_some_and(|file| file.ends_with("alloc/src/alloc.rs"));
            let inside = frames.iter().take_while(|frame| is_inside(frame) && !is_caller(frame)).count();
            frames[..inside]
                .iter()
                .rposition(|frame| matches!(frame.0.origin, Origin::Heaptally | Origin::Runner))
                .map_or(0, |last| last + 1)
        }
    }
}

/// A stack as a key: equal to any that resolves to the same frames.
#[derive(Clone)]
pub(crate) struct SameFrames(pub(crate) Arc<Stack>);

impl PartialEq for SameFrames {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.0.frames(), other.0.frames());
        let same = |(a, b): (&Frame, &Frame)| Arc::ptr_eq(&a.0, &b.0) || a.0.key() == b.0.key();
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(same)
    }
}

impl Eq for SameFrames {}

impl Hash for SameFrames {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.frames().iter().for_each(|frame| state.write_u64(frame.0.hash));
    }
}
