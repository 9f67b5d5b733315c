//! Statistics of a model's tensors, every so many steps.

mod statistic;
mod values;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, io};

use regex_lite::Regex;
pub use statistic::{Statistic, Value};
pub use values::{Element, Parameters, Values};

use crate::engine::own;
use crate::snapshot::text::Plain;
use crate::sys::lock;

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
    statistic: Statistic,
    state: Mutex<State>,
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
    /// What they are given, too.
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
        write!(f, "Batch: {} {} {}", self.step, Plain(&self.name), self.value)
    }
}

impl Monitor {
    /// Watches steps 0, `interval`, `2 × interval` and so on, and the tensors
    /// whose whole name matches the regular expression `pattern`.
    ///
    /// # Errors
    /// If the interval or a histogram's number of bins is zero, or the pattern is not valid.
    pub fn new(interval: u64, pattern: &str, statistic: Statistic) -> io::Result<Self> {
        let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidInput, cause);
        if interval == 0 || matches!(statistic, Statistic::Histogram(0)) {
            return Err(invalid(format!(
                "a monitor's {} must be at least 1",
                if interval == 0 { "interval" } else { "number of bins" }
            )));
        }
        own(|| {
            // Checked alone first, so that it cannot close the group that anchors it.
            let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
            let pattern = whole.map_err(|error| invalid(format!("the pattern {pattern:?} is not valid: {error}")))?;
            Ok(Self(Arc::new(Shared {
                active: AtomicBool::new(false),
                interval,
                pattern,
                statistic,
                state: Mutex::default(),
            })))
        })
    }

    /// Adds a model, and gives the probe that it reports through. Its tensors'
    /// names start with `model` and a dot, unless that is empty.
    pub fn install(&self, model: &str, watch: Watch) -> Probe {
        own(|| {
            let model = Arc::new(Model { name: model.to_owned(), watch, parameters: Mutex::default() });
            let models = &mut lock(&self.0.state).models;
            models.retain(|model| model.strong_count() > 0);
            models.push(Arc::downgrade(&model));
            Probe { monitor: self.0.clone(), model }
        })
    }

    /// Call it before a step. If that step is watched, it starts collecting.
    pub fn tic(&self) {
        let mut state = lock(&self.0.state);
        if state.step.is_multiple_of(self.0.interval) {
            state.readings.clear();
            self.0.active.store(true, Ordering::Relaxed);
        }
    }

    /// Call it after a step. If that was watched, it returns the readings in
    /// the order that they came, and then those of each model's parameters by
    /// name. It always moves on to the next step.
    pub fn toc(&self) -> Vec<Reading> {
        let mut parameters = Vec::new();
        if self.0.active.load(Ordering::Relaxed) {
            own(|| {
                let models: Vec<Arc<Model>> = lock(&self.0.state).models.iter().filter_map(Weak::upgrade).collect();
                for model in models {
                    let (first, sets) = (parameters.len(), lock(&model.parameters).clone());
                    sets.iter().for_each(|set| {
                        set.each(&mut |name, values| parameters.extend(self.0.read(&model, name, "", values)))
                    });
                    parameters[first..].sort_by(|a: &Reading, b| a.name.cmp(&b.name));
                }
            });
        }
        let mut state = lock(&self.0.state);
        self.0.active.store(false, Ordering::Relaxed);
        let mut readings = std::mem::take(&mut state.readings);
        own(|| readings.append(&mut parameters));
        readings.iter_mut().for_each(|reading| reading.step = state.step);
        state.step += 1;
        readings
    }

    /// Calls [`toc`](Self::toc), and prints each reading to standard output.
    pub fn toc_print(&self) {
        self.toc().iter().for_each(|reading| println!("{reading}"));
    }
}

impl Shared {
    fn read(&self, model: &Model, name: &str, suffix: &str, values: &dyn Values) -> Option<Reading> {
        let name = format!("{}{}{name}{suffix}", model.name, if model.name.is_empty() { "" } else { "." });
        self.pattern.is_match(&name).then(|| Reading { step: 0, value: self.statistic.of(values), name })
    }
}

struct Model {
    name: String,
    watch: Watch,
    parameters: Mutex<Vec<Arc<dyn Parameters>>>,
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("name", &self.name).finish_non_exhaustive()
    }
}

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
        own(|| lock(&self.model.parameters).push(Arc::new(parameters)));
    }

    #[cold]
    fn record(&self, name: &str, suffix: &str, values: &dyn Values) {
        own(|| {
            let reading = self.monitor.read(&self.model, name, suffix, values);
            let mut state = lock(&self.monitor.state);
            // The step may have ended on another thread meanwhile.
            state.readings.extend(reading.filter(|_| self.is_active()));
        });
    }
}
