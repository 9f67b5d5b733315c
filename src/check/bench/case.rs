//! What a benchmark runs.

use std::cell::RefCell;
use std::fmt::Display;
use std::hint::black_box;
use std::rc::Rc;

use super::Tolerance;

/// Runs a case once. It does the set-up, and then passes the part that is to be measured to its argument, which
/// runs it.
pub(super) type Runner<'a> = Box<dyn FnMut(&mut dyn FnMut(&mut dyn FnMut())) + 'a>;

/// A case with one of its inputs.
pub(super) struct Variant<'a> {
    pub(super) name: String,
    pub(super) size: Option<usize>,
    pub(super) run: Runner<'a>,
}

/// A piece of work to measure, for [`Bench::with`](super::Bench::with).
#[must_use = "a case does nothing until it is added to a `Bench`"]
pub struct Case<'a> {
    pub(super) name: String,
    pub(super) variants: Vec<Variant<'a>>,
    pub(super) tolerance: Option<Tolerance>,
}

fn runner<'a, S, T>(mut set_up: impl FnMut() -> S + 'a, mut work: impl FnMut(S) -> T + 'a) -> Runner<'a> {
    Box::new(move |measure| {
        let mut input = Some(set_up());
        measure(&mut || drop(black_box(input.take().map(|input| work(black_box(input))))));
    })
}

impl<'a> Case<'a> {
    /// Measures `work`, and the dropping of its result.
    pub fn new<T>(name: &str, mut work: impl FnMut() -> T + 'a) -> Self {
        Self::with_setup(name, || (), move |()| work())
    }

    /// Calls `set_up` before each run, unmeasured, and gives its result to `work`.
    pub fn with_setup<S, T>(name: &str, set_up: impl FnMut() -> S + 'a, work: impl FnMut(S) -> T + 'a) -> Self {
        let variant = Variant { name: name.to_owned(), size: None, run: runner(set_up, work) };
        Self { name: name.to_owned(), variants: vec![variant], tolerance: None }
    }

    /// As [`with_setup`](Self::with_setup), once for each input, under the name `name/input`.
    pub fn with_inputs<I: Clone + Display + 'a, S, T>(
        name: &str,
        inputs: impl IntoIterator<Item = I>,
        set_up: impl FnMut(I) -> S + 'a,
        work: impl FnMut(S) -> T + 'a,
    ) -> Self {
        let (set_up, work) = (Rc::new(RefCell::new(set_up)), Rc::new(RefCell::new(work)));
        let variant = |input: I| {
            let (set_up, work, name) = (set_up.clone(), work.clone(), format!("{name}/{input}"));
            let run = runner(move || set_up.borrow_mut()(input.clone()), move |prepared| work.borrow_mut()(prepared));
            Variant { name, size: None, run }
        };
        Self { name: name.to_owned(), variants: inputs.into_iter().map(variant).collect(), tolerance: None }
    }

    /// As [`with_inputs`](Self::with_inputs), and also finds how the peak grows
    /// with the size. A worse class than the baseline's is a regression, whatever
    /// the tolerance. Give three sizes or more, each about ten times the last.
    pub fn with_sizes<S, T>(
        name: &str,
        sizes: impl IntoIterator<Item = usize>,
        set_up: impl FnMut(usize) -> S + 'a,
        work: impl FnMut(S) -> T + 'a,
    ) -> Self {
        let mut sizes: Vec<usize> = sizes.into_iter().collect();
        sizes.sort_unstable();
        let mut case = Self::with_inputs(name, sizes.clone(), set_up, work);
        case.variants.iter_mut().zip(sizes).for_each(|(variant, size)| variant.size = Some(size));
        case
    }

    /// Gives this case its own tolerance, in place of the benchmark's and the command line's.
    pub fn tolerance(self, tolerance: Tolerance) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }
}

impl_debug!(Case<'_>, |it| { name: it.name });
