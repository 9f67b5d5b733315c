//! The side of `#[heaptally::test]` that runs the body, in a process of its own.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::process::{self, ExitCode};
use std::sync::OnceLock;

use super::LeakTest;
use super::budget::{self, Cost};
use super::protocol::{self, Mark, Verdict};
use super::rounds::{Plan, Reach, Rounds};
use crate::engine::{self, own, this_thread};
use crate::snapshot::{self, Snapshot};
use crate::sys::Caller;

static REQUESTED: OnceLock<String> = OnceLock::new();

/// Called before `main`. In a test's child, it tracks every block from the
/// start and leaves the harness's main thread out of all figures.
pub(crate) fn prepare_child() {
    if let Some(name) = own(protocol::requested_test) {
        let _ = REQUESTED.set(name);
        engine::force_all(true);
        this_thread::leave_out();
    }
}

/// The test that this process is to run, if it is a child.
pub(super) fn requested() -> Option<&'static str> {
    REQUESTED.get().map(String::as_str)
}

/// Judges the test, tells the parent, and ends the process.
pub(super) fn run(test: &LeakTest, body: &dyn Fn() -> ExitCode) -> ! {
    own(|| Mark::Verdict(judge(test, body)).send());
    process::exit(0)
}

/// What the runs so far have shown.
#[derive(Default)]
struct Runs {
    costs: Vec<Cost>,
    before_last: Option<Snapshot>,
}

/// Unwinds out of the rounds when the body fails.
struct Stop(Verdict);

fn judge(test: &LeakTest, body: &dyn Fn() -> ExitCode) -> Verdict {
    let runs = RefCell::new(Runs::default());
    let has_budget = test.max_allocs.or(test.max_bytes).or(test.max_peak).is_some();
    let mut run = || own(|| run_once(&mut runs.borrow_mut(), has_budget, body));
    let plan = Plan {
        fewest_runs: test.runs.unwrap_or(1),
        time_limit: test.time_limit.unwrap_or(Plan::DEFAULT.time_limit),
        max_leak: test.max_leak,
    };
    let mut rounds = Rounds::new(plan, Reach::TestProcess, Caller::here(), &mut run);
    match panic::catch_unwind(AssertUnwindSafe(|| if test.once { rounds.once() } else { rounds.repeat() })) {
        Ok(Ok(())) => {}
        Ok(Err(leak)) => return Verdict::Leaked(leak.to_string()),
        Err(stop) => {
            return stop.downcast::<Stop>().map_or_else(|other| Verdict::Broken(message(&*other)), |stop| stop.0);
        }
    }
    if engine::dropped().0 > 0 {
        return Verdict::Broken("heaptally ran out of memory to track this test's blocks".to_owned());
    }

    let over_budget = || {
        let runs = runs.borrow();
        let cost = Cost::typical(&runs.costs, test.runs.is_some());
        runs.before_last
            .as_ref()
            .filter(|_| !budget::excess(test, cost).is_empty())
            .map(|before| budget::explain(test, cost, before))
    };
    let Some(failure) = over_budget() else { return Verdict::Passed };
    // Set-up that leaves no block behind can still have spent the first run's budget.
    if rounds.runs == 1 && !test.once && panic::catch_unwind(AssertUnwindSafe(|| rounds.run())).is_ok() {
        return over_budget().map_or(Verdict::Passed, Verdict::Failed);
    }
    Verdict::Failed(failure)
}

fn run_once(runs: &mut Runs, has_budget: bool, body: &dyn Fn() -> ExitCode) {
    let number = runs.costs.len() + 1;
    runs.before_last = has_budget.then(snapshot::snapshot);
    if number == 1 {
        Mark::Show.send();
    }
    let mut outcome = Ok(ExitCode::SUCCESS);
    runs.costs.push(Cost::of(|| outcome = panic::catch_unwind(AssertUnwindSafe(body))));
    if number == 1 {
        Mark::Hide.send();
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
