//! The side of `#[heaptally::test]` that runs the body, in a process of its own.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::process::{self, ExitCode};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::leak::Coverage;
use super::protocol::{self, Message, Verdict};
use super::rounds::{Plan, Rounds};
use super::{LeakTest, budget};
use crate::capture::AllocationMark;
use crate::engine::{DROPPED_BLOCKS, REGISTRY, RecursionGuard, guarded};
use crate::scope::Usage;
use crate::sys::{self, Registers};

static REQUESTED: OnceLock<String> = OnceLock::new();

/// Called before `main`. Returns whether this process is a test's child, and if so tracks every block from now
/// on.
pub(crate) fn prepare_child(_: &RecursionGuard) -> bool {
    let Some(name) = protocol::requested_test().filter(|_| !sys::is_privileged()) else { return false };
    REGISTRY.force_all(true);
    REQUESTED.set(name).is_ok()
}

/// The test that this process is to run, if it is a child.
pub(super) fn requested() -> Option<&'static str> {
    REQUESTED.get().map(String::as_str)
}

/// Judges the test, tells the parent, and ends the process.
pub(super) fn run(test: &LeakTest, body: &dyn Fn() -> ExitCode) -> ! {
    guarded(|guard| Message::Verdict(judge(guard, test, body)).send());
    process::exit(0)
}

/// What the runs so far have shown.
#[derive(Default)]
struct Runs {
    usages: Vec<Usage>,
    /// If the test has a budget: a mark from just before the last run.
    before_last: Option<AllocationMark>,
}

/// The panic payload that ends the repetitions when the body fails.
struct Stop(Verdict);

fn judge(guard: &RecursionGuard, test: &LeakTest, body: &dyn Fn() -> ExitCode) -> Verdict {
    let runs = RefCell::new(Runs::default());
    let has_budget = test.max_allocs.or(test.max_bytes).or(test.max_peak).is_some();
    let mut run = || guarded(|guard| run_once(guard, &mut runs.borrow_mut(), has_budget, body));
    let plan = Plan {
        coverage: Coverage::TestProcess,
        min_runs: test.runs.unwrap_or(1),
        time_limit: test.time_limit.unwrap_or(Plan::DEFAULT.time_limit),
        max_leak: test.max_leak,
    };
    let mut rounds = Rounds::new(guard, plan, Registers::here(), &mut run);
    match panic::catch_unwind(AssertUnwindSafe(|| if test.once { rounds.once() } else { rounds.repeat() })) {
        Ok(Ok(())) => {}
        Ok(Err(leak)) => return Verdict::Leaked(leak.to_string()),
        Err(stop) => {
            return stop.downcast::<Stop>().map_or_else(|other| Verdict::Broken(message(&*other)), |stop| stop.0);
        }
    }
    if DROPPED_BLOCKS.load(Relaxed) > 0 {
        return Verdict::Broken("heaptally ran out of memory to track this test's blocks".to_owned());
    }

    let over_budget = || {
        let runs = runs.borrow();
        let usage = budget::typical(&runs.usages, test.runs.is_some());
        let before = runs.before_last.as_ref().filter(|_| !budget::excess(test, usage).is_empty())?;
        Some(budget::explain(guard, test, usage, before))
    };
    let Some(failure) = over_budget() else { return Verdict::Passed };
    // The only run may have exceeded the budget through one-time set-up that left no block behind. So try once
    // more.
    if rounds.runs == 1 && !test.once && panic::catch_unwind(AssertUnwindSafe(|| rounds.run())).is_ok() {
        return over_budget().map_or(Verdict::Passed, Verdict::Failed);
    }
    Verdict::Failed(failure)
}

fn run_once(guard: &RecursionGuard, runs: &mut Runs, has_budget: bool, body: &dyn Fn() -> ExitCode) {
    let number = runs.usages.len() + 1;
    runs.before_last = has_budget.then(|| AllocationMark::now(guard));
    if number == 1 {
        Message::Show.send();
    }
    let mut outcome = Ok(ExitCode::SUCCESS);
    runs.usages.push(budget::measure_process(guard, &mut || outcome = panic::catch_unwind(AssertUnwindSafe(body))));
    if number == 1 {
        Message::Hide.send();
    }
    let verdict = match outcome {
        Ok(ExitCode::SUCCESS) => return,
        Ok(_) if number == 1 => Verdict::Returned,
        Err(payload) if number == 1 => Verdict::Panicked(message(&*payload)),
        Ok(_) => Verdict::Broken(failed_repeat(number, "returned an error")),
        Err(payload) => Verdict::Broken(failed_repeat(number, &format!("panicked: {}", message(&*payload)))),
    };
    panic::resume_unwind(Box::new(Stop(verdict)));
}

fn failed_repeat(number: usize, how: &str) -> String {
    format!(
        "the test passed its first run, but when heaptally repeated it to tell one-time set-up from a leak, run {number} {how}\n\n\
         If the body cannot run twice, use `#[heaptally::test(once)]`."
    )
}

fn message(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<&str>().copied().or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("Box<dyn Any>").to_owned()
}
