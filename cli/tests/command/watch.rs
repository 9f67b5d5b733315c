//! `heaptally watch` and the progress line, in a real pseudo-terminal whose output a terminal emulator reads.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use heaptally::export::recording::Recording;
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::common::project::scratch;
use crate::common::{Case, Killed, eventually, fixtures, program};
use crate::recorder::ready;
use crate::story::{self, ESCAPES, place};
use crate::{cases, files, heaptally};

pub const CASES: &[Case] = cases![
    the_view_follows_a_program_through_keys_resizing_and_its_death,
    a_key_is_read_that_comes_with_a_resize_or_ends_a_paste,
    every_way_out_restores_the_terminal_and_the_process,
    names_with_escape_codes_stay_text,
    without_a_terminal_it_prints_lines_until_the_program_ends,
    slow_work_shows_progress_on_a_terminal_and_quick_work_none,
];

struct Terminal {
    command: Killed,
    master: File,
    /// The emulator, and all that it has read.
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

impl Terminal {
    fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: 40, ws_col: 140, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let end = || ioctl_tiocgptpeer(&master, flags).unwrap();
        command.stdin(end()).stdout(end()).stderr(end()).env("TERM", "xterm-256color");
        // SAFETY: the closure makes only system calls.
        unsafe {
            command.pre_exec(|| {
                Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(std::io::stdin()))?)
            })
        };
        let seen =
            Arc::new(Mutex::new((vt100::Parser::new(40.try_into().unwrap(), 140.try_into().unwrap(), 0), Vec::new())));
        let (mut reader, shared, mut bytes) = (master.try_clone().unwrap(), seen.clone(), [0; 4096]);
        let command = Killed(command.spawn().unwrap());
        std::thread::spawn(move || {
            while let Ok(count @ 1..) = reader.read(&mut bytes) {
                let (parser, all) = &mut *shared.lock().unwrap();
                parser.process(&bytes[..count]);
                all.extend(&bytes[..count]);
            }
        });
        Self { command, master, seen }
    }

    fn screen(&self) -> String {
        let seen = self.seen.lock().unwrap();
        seen.0.screen().rows(0, u16::MAX).collect::<Vec<_>>().join("\n")
    }

    fn raw(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().1).into_owned()
    }

    #[track_caller]
    fn wait_until(&self, holds: impl Fn(&str) -> bool) -> String {
        let started = Instant::now();
        loop {
            let screen = self.screen();
            if holds(&screen) {
                return screen;
            }
            assert!(started.elapsed() < Duration::from_secs(50), "the screen is:\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    fn wait_for(&self, texts: &[&str]) -> String {
        self.wait_until(|screen| texts.iter().all(|text| screen.contains(text)))
    }

    fn press(&self, keys: &str) -> &Self {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        self
    }

    fn resize(&self, rows: u16, columns: u16) -> &Self {
        self.seen.lock().unwrap().0.screen_mut().set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        tcsetwinsize(&self.master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self
    }

    #[track_caller]
    fn ends_restored(&mut self) -> ExitStatus {
        eventually("its end", || self.command.0.try_wait().unwrap().is_some());
        eventually("the main screen", || {
            let seen = self.seen.lock().unwrap();
            !seen.0.screen().alternate_screen() && !seen.0.screen().hide_cursor()
        });
        assert!(tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON));
        self.command.0.wait().unwrap()
    }
}

/// The first row of the table.
fn top_row(screen: &str) -> &str {
    screen.lines().skip_while(|line| !line.contains('▾')).nth(1).unwrap_or_default()
}

fn the_view_follows_a_program_through_keys_resizing_and_its_death() {
    let (process, folder) = story::start("watch");
    let mut terminal = Terminal::start(heaptally(&format!("watch {}", process.0.id()), &[]));
    let screen = terminal.wait_for(&[
        "still runs",
        "growing",
        "Parts of resident memory",
        "Rust heap",
        "MiB live",
        &place("weights"),
    ]);
    assert!(screen.contains(|c| ('⠁'..='⣿').contains(&c)) && screen.contains('█'), "{screen}");
    assert!(!tcgetattr(&terminal.master).unwrap().local_modes.contains(LocalModes::ECHO));
    let stack_has =
        |screen: &str, text: &str| screen.split_once("Stack ").is_some_and(|(_, stack)| stack.contains(text));
    terminal
        .press("g")
        .wait_until(|it| top_row(it).contains("[grows] serve_a_request") && stack_has(it, &place("leak")));
    terminal.press("\x1b[B").wait_until(|it| !stack_has(it, &place("leak")));
    terminal.press("t").wait_until(|it| it.contains("▾Temporaries") && it.contains(&place("formats")));

    let requested = || files(&folder).iter().filter(|it| it.to_str().unwrap().ends_with("request.json")).count();
    let before = requested();
    terminal.press("s").wait_for(&["Wrote "]);
    assert_eq!(requested(), before + 1);
    terminal.press("o").wait_for(&["Owners (Esc closes)", "Sessions.open"]);

    let fits = |screen: &str, rows: usize| screen.lines().nth(rows - 1).is_some_and(|last| last.starts_with("q quit"));
    terminal.press("g").resize(15, 50).wait_until(|it| {
        fits(it, 15) && top_row(it).contains("[grows] serve") && !it.contains("Parts of") && it.contains(" …")
    });
    for (rows, columns) in [(2, 2), (3, 200), (30, 4)] {
        terminal.resize(rows, columns);
        std::thread::sleep(Duration::from_millis(300));
    }
    terminal.resize(50, 160).wait_until(|it| fits(it, 50) && it.contains("Parts of"));

    drop(process);
    terminal.wait_for(&["then it was killed or crashed", &place("leak")]);
    terminal.press("s").wait_for(&["The program has ended"]);
    terminal.press("q");
    assert!(terminal.ends_restored().success());
}

fn a_key_is_read_that_comes_with_a_resize_or_ends_a_paste() {
    let terminal = Terminal::start(heaptally("watch", &[&fixtures().join("recording-v1")]));
    terminal.wait_for(&["▾Live"]);
    for (round, (key, heading)) in [("g", "▾Growth"), ("l", "▾Live")].into_iter().cycle().take(100).enumerate() {
        terminal.resize(40, 100 + round as u16 % 7);
        std::thread::sleep(Duration::from_micros(round as u64));
        terminal.press(key).wait_for(&[heading]);
    }

    // While the command is stopped, more input gathers than one read takes.
    let signal = |signal| kill_process(Pid::from_child(&terminal.command.0), signal).unwrap();
    signal(Signal::STOP);
    terminal.press(&format!("{}a", "x".repeat(3000)));
    std::thread::sleep(Duration::from_millis(100));
    signal(Signal::CONT);
    terminal.wait_for(&["▾Allocations"]);
}

fn every_way_out_restores_the_terminal_and_the_process() {
    let process = ready(&mut program("program_serves"));
    let threads = || fs::read_dir(format!("/proc/{}/task", process.0.id())).unwrap().count();
    let before = threads();
    for signal in [None, Some(Signal::TERM), Some(Signal::HUP), Some(Signal::INT)] {
        let mut terminal = Terminal::start(heaptally(&format!("watch {}", process.0.id()), &[]));
        terminal.wait_for(&["still runs"]);
        assert!(threads() > before);
        match signal {
            // `timeout` sends its signal twice.
            Some(signal) => (0..1 + usize::from(signal != Signal::INT)).for_each(|_| {
                kill_process(Pid::from_child(&terminal.command.0), signal).unwrap();
                std::thread::sleep(Duration::from_millis(2));
            }),
            None => _ = terminal.press("\x03"),
        }
        terminal.ends_restored();
        let screen = terminal.wait_for(&["is recorded in "]);
        let folder = screen.split("is recorded in ").nth(1).unwrap().trim();
        assert!(Recording::open(folder).unwrap().has_exited());
        fs::remove_dir_all(folder).unwrap();
        eventually("its recorder's end", || threads() == before);
    }

    let mut terminal = Terminal::start(heaptally(
        "watch --binary",
        &[&env!("CARGO_BIN_EXE_heaptally"), &story::record("watch-error", false)],
    ));
    terminal.wait_for(&["heaptally: ", "build id"]);
    assert!(!terminal.ends_restored().success() && terminal.raw().contains("\x1b[?1049h"));
}

fn names_with_escape_codes_stay_text() {
    let folder = scratch("watch-escapes");
    let escaped = serde_json::to_string(ESCAPES).unwrap();
    for file in files(&fixtures().join("recording-v1")) {
        let keys = ["program", "function", "file"].map(|key| format!("\"{key}\":\""));
        let text = keys.iter().fold(fs::read_to_string(&file).unwrap(), |text, key| {
            text.replace(key, &format!("{key}{}", escaped.trim_matches('"')))
        });
        // A function's short name is its end.
        let text = text.replace("\",\"file\":", &format!("{}\",\"file\":", escaped.trim_matches('"')));
        fs::write(folder.join(file.file_name().unwrap()), text).unwrap();
    }
    let (_process, running) = story::start("watch-escapes-live");
    for (folder, texts) in [(&folder, ["lacks them", "unknown"]), (&running, ["Tensor ", "still runs"])] {
        let terminal = Terminal::start(heaptally("watch", &[folder]));
        if folder == &running {
            // The labelled block comes second once the leak has outgrown it.
            terminal.wait_until(|it| top_row(it).contains(&place("leak")));
            terminal.press("j");
        }
        terminal.wait_for(&[texts[0], texts[1], r"\u{1b}[2J\u{1b}]0;owned\u{7}\u{9b}31m\n"]);
        assert!(!terminal.raw().contains(['\x07', '\u{9b}']) && !terminal.raw().contains("\x1b]"));
        assert!(!terminal.screen().replace(r"\u{1b}[2J", "").contains("[2J"), "{}", terminal.screen());
    }
    let plain = crate::common::output(&mut heaptally("watch", &[&folder])).ok().stdout;
    assert!(plain.contains("owned") && !plain.contains(|c: char| c.is_control() && c != '\n'), "{plain}");
}

fn without_a_terminal_it_prints_lines_until_the_program_ends() {
    let (process, folder) = story::start("watch-plain");
    let mut watch = Killed(heaptally("watch", &[&folder]).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(watch.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("and it still runs") && lines.next().unwrap().contains(" live, "));
    assert!(lines.by_ref().any(|line| line.trim().starts_with("suspect: ") && line.ends_with(&place("leak"))));
    drop(process);
    assert!(lines.last().unwrap().contains("then it was killed or crashed") && watch.0.wait().unwrap().success());
}

fn slow_work_shows_progress_on_a_terminal_and_quick_work_none() {
    let folder = scratch("progress");
    let (pipe, mut top) = (folder.join("slow.json"), heaptally("top slow.json", &[]));
    top.current_dir(folder);
    crate::common::output(Command::new("mkfifo").arg(&pipe)).ok();
    let mut terminal = Terminal::start(top);
    terminal.wait_for(&["reading ", "slow.json"]);
    fs::write(&pipe, fs::read(fixtures().join("json-v1/snapshot.json")).unwrap()).unwrap();
    assert!(terminal.ends_restored().success() && !terminal.wait_for(&[" live"]).contains("slow.json"));

    let mut terminal = Terminal::start(heaptally("completions fish", &[]));
    assert!(terminal.ends_restored().success() && !terminal.raw().contains('\x1b'));
}
