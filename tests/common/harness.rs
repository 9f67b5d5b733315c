//! Runs each test case in a process of its own, on its main thread, with a time limit.
//!
//! The figures under test are the whole process's, so no harness thread may share it.
//! Whether a case runs depends only on how [`cases!`] declares it, never on its name.

use std::process::ExitCode;
use std::time::Duration;

use libtest_mimic::{Arguments, Failed, Trial};

/// Lists functions as cases. `name => needs("Go")` applies a method of [`Case`] to one of them.
#[macro_export]
macro_rules! cases {
    ($($(#[$only:meta])? $case:path $(=> $method:ident($($argument:expr)?))*),* $(,)?) => {
        const { &[$($(#[$only])? $crate::common::Case::new(stringify!($case), $case)$(.$method($($argument)?))*),*] }
    };
}

#[derive(Clone, Copy)]
pub struct Case {
    name: &'static str,
    body: fn(),
    is_helper: bool,
    is_long: bool,
    needs: Option<&'static str>,
    also_in: Option<&'static str>,
    not_in: Option<&'static str>,
}

impl Case {
    pub const fn new(name: &'static str, body: fn()) -> Self {
        Self { name, body, is_helper: false, is_long: false, needs: None, also_in: None, not_in: None }
    }

    /// The case is no test. Tests start it with [`program`](super::program).
    pub const fn helper(self) -> Self {
        Self { is_helper: true, ..self }
    }

    /// The case needs `tools` that `.ci/tools.sh` installs, and is listed as ignored.
    pub const fn needs(self, tools: &'static str) -> Self {
        Self { needs: Some(tools), ..self }
    }

    /// The case repeats for a long time, and is listed as ignored. `.ci/long` runs it.
    pub const fn long(self) -> Self {
        Self { is_long: true, ..self }
    }

    /// The case also runs in this [optional](Setting::optional) setting.
    pub const fn also_in(self, setting: Setting) -> Self {
        Self { also_in: Some(setting.prefix), ..self }
    }

    /// The case does not run in this setting.
    pub const fn not_in(self, setting: Setting) -> Self {
        Self { not_in: Some(setting.prefix), ..self }
    }

    fn runs_in(&self, setting: &Setting) -> bool {
        let prefix = Some(setting.prefix);
        !self.is_helper && if setting.is_optional { self.also_in == prefix } else { self.not_in != prefix }
    }

    fn run_in(&self, setting: &Setting) -> Result<(), Failed> {
        let ran =
            super::run(super::program(self.name).envs(setting.variables.iter().copied()), Duration::from_secs(300));
        let needs = self.needs.map(|tools| format!("This test needs {tools}.")).unwrap_or_default();
        if ran.status.success() {
            Ok(())
        } else {
            Err(format!("{}\n{}{}{needs}", ran.status, ran.stdout, ran.stderr).into())
        }
    }
}

/// Environment variables to run cases with, and a prefix for the names of those tests.
#[derive(Clone, Copy)]
pub struct Setting {
    prefix: &'static str,
    variables: &'static [(&'static str, &'static str)],
    is_optional: bool,
    is_long: bool,
}

impl Setting {
    pub const PLAIN: Self = Self::new("", &[]);

    pub const fn new(prefix: &'static str, variables: &'static [(&'static str, &'static str)]) -> Self {
        Self { prefix, variables, is_optional: false, is_long: false }
    }

    /// If `is_long`, the cases are listed as ignored in this setting. `.ci/long` runs them.
    pub const fn long_if(self, is_long: bool) -> Self {
        Self { is_long, ..self }
    }

    /// Only the cases that ask for it with [`Case::also_in`] run in this setting.
    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}

/// Runs every case once in each of the `settings`.
pub fn main(groups: &[&'static [Case]], settings: &[Setting]) -> ExitCode {
    let mut cases = groups.iter().flat_map(|group| group.iter());
    if let Ok(name) = std::env::var("TEST_CASE") {
        (cases.find(|case| case.name == name).expect("a known case").body)();
        return ExitCode::SUCCESS;
    }
    let mut trials = Vec::new();
    for case in cases {
        for &setting in settings.iter().filter(|setting| case.runs_in(setting)) {
            let trial = Trial::test(format!("{}{}", setting.prefix, case.name), move || case.run_in(&setting));
            trials.push(trial.with_ignored_flag(case.is_long || setting.is_long || case.needs.is_some()));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
