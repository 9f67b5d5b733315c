//! A `Monitor`, and the probes through which models report to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::{fmt, io};

use regex_lite::Regex;

use super::{Parameters, Statistic, Value, Values};
use crate::engine::{GuardedMutex, RecursionGuard, guarded};
use crate::error::error_type;
use crate::owners::Kept;
use crate::text::Escaped;

error_type! {
    MonitorError {
        Zero(what: &'static str) => InvalidInput, "a monitor's {what} must be at least 1";
        Pattern(text: String, cause: regex_lite::Error) => InvalidInput, "the pattern {text:?} is not valid: {cause}";
    }
}

/// Computes a statistic of a model's outputs and parameters, every so many steps.
///
/// It keeps no tensor alive, and its memory is in no figure. On a step that is
/// not watched, a probe costs one load.
///
/// ```
/// use heaptally::tensor::{Monitor, Statistic, Value, Watch};
///
/// # fn main() -> std::io::Result<()> {
/// let monitor = Monitor::new(100, r".*\.output", Statistic::Rms)?;
/// let probe = monitor.install("net", Watch::Outputs);
///
/// monitor.tic();
/// probe.output("relu", &[3.0_f32, -3.0]);
/// let readings = monitor.toc();
/// assert_eq!((readings[0].name.as_str(), &readings[0].value), ("net.relu.output", &Value::Scalar(3.0)));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    active: AtomicBool,
    interval: u64,
    pattern: Regex,
    statistic: Kept<Statistic>,
    state: GuardedMutex<State>,
}

#[derive(Debug, Default)]
struct State {
    step: u64,
    readings: Vec<Reading>,
    models: Vec<Weak<Model>>,
}

/// Which tensors of a model are watched as it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// What its operations return.
    Outputs,
    /// What its operations are given, and what they return.
    InputsAndOutputs,
}

/// One tensor's statistic on one step. It prints as `Batch: 7 net.fc.output 0.25`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// The step, counted from 0.
    pub step: u64,
    /// The model's name, a dot, and the tensor's.
    pub name: String,
    /// The statistic.
    pub value: Value,
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch: {} {} {}", self.step, Escaped(&self.name), self.value)
    }
}

impl Monitor {
    /// Watches steps 0, `interval`, `2 × interval` and so on, and the tensors
    /// whose whole name matches the regular expression `pattern`.
    ///
    /// # Errors
    /// If the interval or a histogram's number of bins is zero, or the pattern is not valid.
    pub fn new(interval: u64, pattern: &str, statistic: Statistic) -> io::Result<Self> {
        if interval == 0 || matches!(statistic, Statistic::Histogram(0)) {
            return Err(MonitorError::Zero(if interval == 0 { "interval" } else { "number of bins" }).into());
        }
        guarded(|guard| {
            // The pattern is compiled alone first, so that an unbalanced `)` cannot close the group that anchors
            // it.
            let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
            let pattern = whole.map_err(|error| MonitorError::Pattern(pattern.to_owned(), error))?;
            let ((active, state), statistic) =
                (Default::default(), Kept::new(guard, "a monitor's statistic", statistic));
            Ok(Self(Arc::new(Shared { active, interval, pattern, statistic, state })))
        })
    }

    /// Adds a model, and gives the probe that it reports through. Its tensors'
    /// names start with `model` and a dot, unless that is empty.
    pub fn install(&self, model: &str, watch: Watch) -> Probe {
        self.0.state.with(|state, _| {
            let model = Arc::new(Model { name: model.to_owned(), watch, parameters: GuardedMutex::default() });

            state.models.retain(|model| model.strong_count() > 0);
            state.models.push(Arc::downgrade(&model));
            Probe { monitor: self.0.clone(), model }
        })
    }

    /// Call it before a step. If that step is watched, it starts collecting.
    pub fn tic(&self) {
        self.0.state.with(|state, _| {
            if state.step.is_multiple_of(self.0.interval) {
                state.readings.clear();
                self.0.active.store(true, Ordering::Relaxed);
            }
        });
    }

    /// Call it after a step. If that was watched, it returns the readings in
    /// the order that they came, and then those of each model's parameters by
    /// name. It always moves on to the next step.
    pub fn toc(&self) -> Vec<Reading> {
        let parameters = guarded(|guard| self.0.read_parameters(guard));
        self.0.state.with(|state, _| {
            self.0.active.store(false, Ordering::Relaxed);
            let mut readings = std::mem::take(&mut state.readings);
            readings.extend(parameters);
            readings.iter_mut().for_each(|reading| reading.step = state.step);
            state.step += 1;
            readings
        })
    }

    /// Calls [`toc`](Self::toc), and prints each reading to standard output.
    pub fn toc_print(&self) {
        self.toc().iter().for_each(|reading| println!("{reading}"));
    }
}

impl Shared {
    /// No lock of ours is held while the models' parameters are read.
    fn read_parameters(&self, _: &RecursionGuard) -> Vec<Reading> {
        let mut readings = Vec::new();
        let models = self.active.load(Ordering::Relaxed).then(|| self.state.with(|state, _| state.models.clone()));
        for model in models.iter().flatten().filter_map(Weak::upgrade) {
            let first = readings.len();
            for set in model.parameters.with(|sets, _| sets.clone()) {
                set.each(&mut |name, values| readings.extend(self.read(&model, name, "", values)));
            }
            readings[first..].sort_by(|a: &Reading, b| a.name.cmp(&b.name));
        }
        readings
    }

    fn read(&self, model: &Model, name: &str, suffix: &str, values: &dyn Values) -> Option<Reading> {
        let name = format!("{}{}{name}{suffix}", model.name, if model.name.is_empty() { "" } else { "." });
        self.pattern.is_match(&name).then(|| Reading { step: 0, value: self.statistic.of(values), name })
    }
}

struct Model {
    name: String,
    watch: Watch,
    parameters: GuardedMutex<Vec<Arc<dyn Parameters>>>,
}

impl_debug!(Model, |it| { name: it.name });

/// One model's link to a [`Monitor`]. Keep it in the model: when the last
/// clone is dropped, the monitor forgets the model and its parameters.
#[derive(Clone, Debug)]
pub struct Probe {
    monitor: Arc<Shared>,
    model: Arc<Model>,
}

impl Probe {
    /// Whether this step is watched.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.monitor.active.load(Ordering::Relaxed)
    }

    /// Reports what an operation returned, as `name.output`.
    #[inline]
    pub fn output(&self, name: &str, values: &(impl Values + ?Sized)) {
        if self.is_active() {
            self.record(name, ".output", &values);
        }
    }

    /// Reports what an operation was given, as `name.input`, if inputs are watched.
    #[inline]
    pub fn input(&self, name: &str, values: &(impl Values + ?Sized)) {
        if self.is_active() && self.model.watch == Watch::InputsAndOutputs {
            self.record(name, ".input", &values);
        }
    }

    /// Has these parameters read at the end of each watched step.
    pub fn parameters(&self, parameters: impl Parameters + 'static) {
        self.model.parameters.with(|sets, guard| {
            let parameters = Kept::new(guard, "a monitor's parameters", parameters);
            sets.push(Arc::new(move |visit: &mut dyn FnMut(&str, &dyn Values)| parameters.each(visit)));
        });
    }

    #[cold]
    fn record(&self, name: &str, suffix: &str, values: &dyn Values) {
        let reading = guarded(|_| self.monitor.read(&self.model, name, suffix, values));
        // Another thread may have ended the step meanwhile.
        self.monitor.state.with(|state, _| state.readings.extend(reading.filter(|_| self.is_active())));
    }
}
