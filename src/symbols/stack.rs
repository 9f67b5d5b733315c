//! A stack whose symbols are resolved when it is first shown.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexSet;

use super::frame::{Call, Frame, FrameKind};
use super::location::{self, UserCrates};
use super::origin::{BuildPaths, Origin};
use super::process;
use crate::engine::{Lazy, Source, scramble};
use crate::sys::Module;

/// What a file says about the program that wrote it, which is needed to tell the user's frames from others.
pub(crate) struct Program {
    pub(crate) paths: BuildPaths,
    pub(crate) crates: UserCrates,
    /// The executable comes first.
    pub(crate) modules: Vec<Arc<Module>>,
}

pub(crate) struct Stack {
    /// Return addresses in this process, innermost first. Empty for a stored stack.
    pub(crate) addresses: Box<[u64]>,
    /// For a stack that is read from a file or about to be written: its program, and all its frames.
    pub(crate) stored: Option<(Arc<Program>, Box<[Frame]>)>,
    pub(crate) source: Source,
    id: u64,
    resolved: Lazy<Resolved>,
}

#[derive(Default)]
struct Resolved {
    /// All the frames, innermost first, unless they are in `stored`.
    frames: Box<[Frame]>,
    /// How many of them are the allocator's own.
    skipped: usize,
    /// Among the rest, the index of the innermost frame in the user's code.
    location: Option<usize>,
    /// A hash of the frames that are not skipped.
    hash: u64,
}

/// Hashes a series of numbers that are hashes or addresses themselves.
pub(crate) fn mix(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0x243f_6a88_85a3_08d3, |sum, number| scramble(sum ^ number))
}

fn hash_of(frames: &[Frame]) -> u64 {
    mix(frames.iter().map(|frame| frame.0.hash))
}

fn flatten<'a>(calls: impl Iterator<Item = &'a Call> + Clone) -> Box<[Frame]> {
    let mut frames = Vec::with_capacity(calls.clone().map(|call| call.len()).sum());
    calls.for_each(|call| frames.extend_from_slice(call));
    frames.into()
}

impl Stack {
    pub(crate) fn in_process(addresses: Box<[u64]>, source: Source) -> Self {
        Self {
            stored: None,
            source,
            id: mix(addresses.iter().copied()) ^ source as u64,
            addresses,
            resolved: Lazy::default(),
        }
    }

    /// `calls` are innermost first.
    pub(crate) fn stored(program: &Arc<Program>, source: Source, calls: &[&Call]) -> Arc<Self> {
        let stored = Some((program.clone(), flatten(calls.iter().copied())));
        let id = calls.iter().rev().fold(0, |outer, call| Self::hash_of_calls(outer, call)) ^ source as u64;
        Arc::new(Self { stored, id, ..Self::in_process(Box::default(), source) })
    }

    /// Adds a call to the hash of those outside it. With the source, the hash of all calls makes a stored stack's
    /// [`id`](Self::id). It covers the frames too, since two libraries can have had one address.
    pub(crate) fn hash_of_calls(outer: u64, call: &Call) -> u64 {
        call.iter().fold(outer, |sum, frame| mix([sum.rotate_left(1) ^ frame.0.address ^ frame.0.hash]))
    }

    fn resolved(&self) -> &Resolved {
        self.resolved.get(|guard| {
            let (frames, crates) = match &self.stored {
                Some((program, _)) => (Box::default(), Cow::Borrowed(&program.crates)),
                None => {
                    (flatten(process::resolve(guard, &self.addresses).iter()), Cow::Owned(UserCrates::current(guard)))
                }
            };
            let all = self.stored.as_ref().map_or(&frames, |(_, frames)| frames);
            let skipped = location::allocator_frames(all);
            let (location, hash) = (location::locate(&all[skipped..], &crates, self.source), hash_of(&all[skipped..]));
            Resolved { skipped, location, hash, frames }
        })
    }

    /// A hash that is the same in each of a process's snapshots, and needs no symbols.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// The frames, innermost first, without the allocator's own.
    pub(crate) fn frames(&self) -> &[Frame] {
        let Resolved { frames, skipped, .. } = self.resolved();
        &self.stored.as_ref().map_or(frames, |(_, frames)| frames)[*skipped..]
    }

    /// A hash of [`frames`](Self::frames).
    pub(crate) fn frames_hash(&self) -> u64 {
        self.resolved().hash
    }

    /// The frames from the code that asked for memory outwards, without those of `Vec` and its like before it.
    /// Profiles have these, since their tools charge a block to its innermost frame.
    pub(crate) fn frames_from_caller(&self) -> &[Frame] {
        let is_inside = |frame: &Frame| matches!(frame.0.origin, Origin::Std | Origin::Heaptally);
        let caller = self.frames().iter().position(|frame| !is_inside(frame));
        &self.frames()[caller.filter(|&index| self.frames()[index].kind() != FrameKind::Runtime).unwrap_or(0)..]
    }

    pub(crate) fn location(&self) -> Option<&Frame> {
        self.resolved().location.map(|index| &self.frames()[index])
    }

    /// The user's frames that lead to the location, innermost first. In a leak check or a benchmark, they end
    /// where the check begins.
    pub(crate) fn callers(&self) -> impl Iterator<Item = &Frame> {
        let outer = self.resolved().location.map_or(&[][..], |index| &self.frames()[index + 1..]);
        let in_check = outer.iter().take_while(|frame| !location::is_check_runner(frame));
        in_check.filter(|frame| matches!(frame.0.origin, Origin::RootPackage | Origin::Workspace))
    }

    /// A key for the line that the stack is attributed to. It is the same in every snapshot, so lines can be
    /// compared over time.
    pub(crate) fn line_key(&self) -> String {
        self.headline().map_or_else(String::new, |frame| match frame.file().zip(frame.line()) {
            Some((file, line)) => format!("{file}:{line}"),
            None => {
                frame.function().map_or_else(|| format!("{:?} {:#x}", frame.module(), frame.offset()), str::to_owned)
            }
        })
    }

    /// The function that the user's line called.
    pub(crate) fn callee(&self) -> Option<&Frame> {
        self.frames().get(self.resolved().location?.checked_sub(1)?)
    }

    /// The function that the user's line called, if it belongs to a dependency.
    pub(crate) fn operation(&self) -> Option<&Frame> {
        self.callee().filter(|frame| frame.0.origin == Origin::Dependency)
    }

    /// For a block of C's, the C or C++ function that Rust code called. If that has no name, as after a tail call in a
    /// stripped library, it is the library's first function within it that has one.
    pub(crate) fn c_function(&self) -> Option<&Frame> {
        let frames = self.frames().get(..self.resolved().location?).filter(|_| self.source == Source::C)?;
        let in_c = frames.rsplit(|frame| frame.is_rust()).find(|run| !run.is_empty())?;
        in_c.iter().max_by_key(|frame| (frame.kind() == FrameKind::Library, frame.function().is_some()))
    }

    /// For a stack with none of the user's code, the other packages that lead to its headline, innermost first.
    pub(crate) fn packages_above(&self) -> Vec<&str> {
        let frames = self.frames().iter().filter(|frame| self.location().is_none() && !frame.is_plumbing());
        let packages: IndexSet<&str> = frames.filter_map(Frame::package).collect();
        packages.into_iter().filter(|&package| Some(package) != self.headline().and_then(Frame::package)).collect()
    }

    /// The user's frames, outermost first, down to the location.
    pub(crate) fn user_frames(&self) -> Vec<&Frame> {
        let mut frames: Vec<&Frame> = self.location().into_iter().chain(self.callers()).collect();
        frames.reverse();
        frames
    }

    /// A copy of this stack without the frames inside `frame`, which becomes its location.
    pub(crate) fn outwards_from(&self, frame: &Frame) -> Self {
        let frames: Box<[Frame]> =
            self.frames().iter().skip_while(|other| !std::ptr::eq(*other, frame)).cloned().collect();
        Self {
            resolved: Lazy(Resolved { hash: hash_of(&frames), frames, skipped: 0, location: Some(0) }.into()),
            ..Self::in_process(Box::default(), self.source)
        }
    }

    /// The frame that stands for the stack in a listing: the user's line if there is one. Otherwise it is the
    /// innermost frame of a dependency or a C library, then of `std`, then of any kind.
    pub(crate) fn headline(&self) -> Option<&Frame> {
        let is_library = |frame: &&Frame| match self.source {
            Source::Rust => frame.0.origin == Origin::Dependency,
            Source::C => frame.kind() == FrameKind::Library && frame.function().is_some(),
        };
        let is_runtime = |frame: &&Frame| frame.short_file().is_some_and(|file| file.starts_with("library/std/"));
        let others = || self.frames().iter().find(is_library).or_else(|| self.frames().iter().find(is_runtime));
        self.location().or_else(others).or(self.frames().first())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::{Symbol, SymbolStore};

    const ALLOC: &str = "alloc::alloc::alloc /rustc/1/library/alloc/src/alloc.rs";

    /// A stored stack, from the function and file of each frame, innermost first.
    fn stack(frames: &[&str], named_crates: &[&str]) -> Arc<Stack> {
        let folder = |path: &str| Some(path.to_owned());
        let paths = BuildPaths {
            file: "src/main.rs".into(),
            package: folder("/app/"),
            workspace: folder("/app/"),
            heaptally: folder("/ht/"),
        };
        let mut store = SymbolStore::new(());
        store.set_paths(&paths);
        let calls = frames.iter().map(|frame| {
            let (function, file) = frame.split_once(' ').unwrap();
            store.call(
                0,
                None,
                vec![Symbol { function: Some(function.into()), file: Some(file.into()), line: Some(1), missing: None }],
            )
        });
        let crates = UserCrates { home: folder("app"), named: named_crates.iter().map(ToString::to_string).collect() };
        Stack::stored(
            &Arc::new(Program { paths, crates, modules: Vec::new() }),
            Source::Rust,
            &Vec::from_iter(&Vec::from_iter(calls)),
        )
    }

    fn user_functions(stack: &Stack) -> Vec<&str> {
        stack.location().into_iter().chain(stack.callers()).filter_map(Frame::function).collect()
    }

    #[test]
    fn the_allocators_frames_are_dropped_wherever_their_source_lies() {
        for ours in ["heaptally::tally::alloc /ht/src/tally.rs", "alloc_hot /ht/src/anywhere/else.rs"] {
            for inner in [&[ours, "__rust_alloc /app/src/main.rs"][..], &[ours]] {
                let stack =
                    stack(&[inner, &[ALLOC, "tag /ht/src/scope/tag.rs", "app::main /app/src/main.rs"]].concat(), &[]);
                assert_eq!((stack.frames().len(), user_functions(&stack)), (3, vec!["app::main"]));
            }
        }
    }

    #[test]
    fn callers_end_at_a_check_in_any_file_and_in_what_the_first_release_stored() {
        let through = |ours: &str| {
            let frames =
                [ALLOC, "app::leak /app/src/a.rs", "app::step /app/src/a.rs", ours, "app::main /app/src/main.rs"];
            user_functions(&stack(&frames, &[])).join(" ")
        };
        assert_eq!(through("__heaptally_run_checked_code /ht/src/moved.rs"), "app::leak app::step");
        assert_eq!(through("heaptally::check::rounds::Rounds::run /ht/src/check/rounds.rs"), "app::leak app::step");
        assert_eq!(through("heaptally::scope::tag::tag /ht/src/scope/tag.rs"), "app::leak app::step app::main");
    }

    #[test]
    fn a_stack_with_no_user_code_names_the_packages_that_lead_to_it() {
        let frames = ["bytes-1.9.0", "hyper-1.6.0", "tokio-1.4.0", "hyper-util-0.1.2", "hyper-1.6.0"];
        let frames = frames.map(|package| format!("poll /c/registry/src/index-1/{package}/src/lib.rs"));
        let frames = frames.each_ref().map(String::as_str);
        assert_eq!(stack(&frames, &[]).packages_above(), ["hyper", "hyper-util"]);
        assert!(stack(&[&frames[..], &["app::main /app/src/main.rs"]].concat(), &[]).packages_above().is_empty());
    }

    #[test]
    fn a_stack_of_c_has_the_users_line_and_the_function_that_it_called() {
        let frames =
            ["operator_new new.cc", "app::Pool::take pool.cpp", "app_open api.c", "app::main /app/src/main.rs"];
        let stack = Stack { source: Source::C, ..Arc::into_inner(stack(&frames, &[])).unwrap() };
        assert_eq!(
            (user_functions(&stack), stack.c_function().unwrap().function()),
            (vec!["app::main"], Some("app_open"))
        );
    }

    #[test]
    fn a_dependency_is_the_operation_unless_it_is_named_as_the_users() {
        let frames = [ALLOC, "matmul /c/registry/src/index-1/my-math-1.0.0/src/lib.rs", "app::main /app/src/main.rs"];
        assert_eq!(stack(&frames, &[]).operation().and_then(Frame::function), Some("matmul"));
        assert_eq!(user_functions(&stack(&frames, &["my_math"])), ["matmul", "app::main"]);
        assert_eq!(stack(&frames[..2], &[]).headline().and_then(Frame::function), Some("matmul"));
    }
}
