//! The options of one `#[heaptally::test]`.

use std::thread;
use std::time::Duration;

use crate::engine::RecursionGuard;

/// A test and its options, as the attribute passes them.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct LeakTest {
    pub module: &'static str,
    pub function: &'static str,
    /// Whether any panic at all would pass the test.
    pub passes_on_any_panic: bool,
    pub once: bool,
    pub runs: Option<u64>,
    pub time_limit: Option<Duration>,
    pub max_allocs: Option<u64>,
    pub max_bytes: Option<u64>,
    pub max_peak: Option<u64>,
    pub max_leak: u64,
}

impl LeakTest {
    /// The name by which the test harness knows this test. The test's thread has that name, so it is preferred:
    /// it shows how the harness spells raw identifiers.
    pub(super) fn name(&self, _: &RecursionGuard) -> String {
        let path = self.module.split("::").skip(1).chain([self.function]).collect::<Vec<&str>>().join("::");
        let thread = thread::current();
        thread.name().filter(|name| name.replace("r#", "") == path.replace("r#", "")).map_or(path, str::to_owned)
    }
}
