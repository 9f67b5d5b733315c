//! A line on standard error that says what a slow command is doing. It is drawn only on a terminal.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use heaptally::text::Escaped;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that ends sooner shows nothing.
const PATIENCE: Duration = Duration::from_secs(1);

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn bar() -> MutexGuard<'static, Option<ProgressBar>> {
    BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn start() {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("a valid template");
    let own = ProgressBar::hidden().with_style(style).with_message("working");
    *bar() = Some(own.clone());
    std::thread::spawn(move || {
        std::thread::sleep(PATIENCE);
        let _no_finish_meanwhile = bar();
        if !own.is_finished() {
            own.set_draw_target(ProgressDrawTarget::stderr());
            own.enable_steady_tick(Duration::from_millis(100));
        }
    });
}

pub fn say(what: impl AsRef<str>) {
    bar().as_ref().inspect(|bar| bar.set_message(Escaped(what.as_ref()).to_string()));
}

/// Hides the line while `write` runs.
pub fn suspend(write: impl FnOnce()) {
    match &*bar() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

pub fn finish() {
    bar().take().inspect(ProgressBar::finish_and_clear);
}
