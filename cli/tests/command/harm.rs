//! That asking a process does it no harm.

use std::fs;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use heaptally::control::{Caution, Process};
use heaptally::export::SymbolStore;

use crate::common::project::scratch;
use crate::common::{Case, Killed, eventually, fixtures, output, program};
use crate::control::{ask, in_container, our_threads, refusal};
use crate::recorder::{ready, wait_for};
use crate::{cases, files, heaptally};

pub const CASES: &[Case] = cases![
    program_notices => helper(),
    program_is_filtered => helper(),
    program_maps_a_file => helper(),
    program_reuses_descriptors => helper(),
    program_is_real_time => helper(),
    a_busy_program_notices_none_of_300_requests,
    nor_does_process_1_of_a_namespace => needs("root, and unshare"),
    the_copy_holds_nothing_and_dies_with_the_command => needs("root"),
    the_copy_outlasts_a_minute_of_silence => long(),
    a_descriptor_that_the_program_reuses_is_left_alone,
    our_threads_are_neither_pinned_nor_real_time,
    a_seccomp_filter_takes_force,
    too_little_memory_takes_force => needs("root, and unshare"),
];

const UNDISTURBED: &str = "0 signals, 0 children, 0 wrong blocks\n";

/// Starts and ends threads that allocate, until a line comes in. Then it says what it has noticed. Its fork handler never
/// returns.
fn program_notices() {
    static SIGNALS: AtomicU32 = AtomicU32::new(0);
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    extern "C" fn count(_: i32) {
        SIGNALS.fetch_add(1, Ordering::Relaxed);
    }
    extern "C" fn block() {
        thread::sleep(Duration::MAX);
    }
    // SAFETY: the handler only adds to an atomic, and the program never forks.
    unsafe {
        libc::signal(libc::SIGCHLD, count as extern "C" fn(i32) as libc::sighandler_t);
        libc::pthread_atfork(Some(block), None, None);
    }
    let work = || {
        let (mut children, mut wrong) = (0, 0);
        while !IS_DONE.load(Ordering::Relaxed) {
            let blocks =
                thread::spawn(|| Vec::from_iter((0..200).map(|index| black_box(vec![index as u8; 1 + index * index]))));
            wrong +=
                blocks.join().unwrap().iter().zip(0..).filter(|&(block, index)| block.last() != Some(&index)).count();
            thread::sleep(Duration::from_millis(1));
            // SAFETY: the status may be null.
            children += u32::from(unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG) } != -1);
        }
        (children, wrong)
    };
    let workers = [thread::spawn(work), thread::spawn(work)];
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    IS_DONE.store(true, Ordering::Relaxed);
    let [a, b] = workers.map(|worker| worker.join().unwrap());
    println!("{} signals, {} children, {} wrong blocks", SIGNALS.load(Ordering::Relaxed), a.0 + b.0, a.1 + b.1);
}

/// A copy of this program without debug information, which makes each request quick.
fn stripped(folder: &Path) -> PathBuf {
    output(Command::new("strip").arg("-o").arg(folder.join("program")).arg(std::env::current_exe().unwrap())).ok();
    folder.join("program")
}

fn children_of(pid: u32) -> Vec<String> {
    let lists = files(format!("/proc/{pid}/task").as_ref())
        .into_iter()
        .filter_map(|it| fs::read_to_string(it.join("children")).ok());
    lists.collect::<String>().split_whitespace().map(str::to_owned).collect()
}

/// Makes 300 requests from two threads. Every fourth is a command that is killed midway.
fn pester(mut process: Killed, pid: u32, folder: &Path) {
    let ask_all = |seed: u64| {
        let (mut random, symbols) = (fastrand::Rng::with_seed(seed), &mut SymbolStore::new(()));
        let connect = || Process::by_pid(pid, Caution::Refuse).unwrap();
        for round in 0..150 {
            match random.u8(..6) {
                _ if round % 4 == 3 => {
                    let mut command = heaptally(&format!("owners {pid}"), &[]);
                    let _running = Killed(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
                    // Half are killed while their copy lives.
                    let (started, waits) = (Instant::now(), random.bool());
                    while waits && children_of(pid).is_empty() && started.elapsed() < Duration::from_secs(1) {
                        thread::sleep(Duration::from_millis(1));
                    }
                    thread::sleep(Duration::from_millis(random.u64(..10)));
                }
                0 => drop(connect().snapshot(symbols).unwrap()),
                1 => drop(connect().record(Some(&folder.join("out"))).unwrap()),
                2 => drop(connect().detach().unwrap()),
                _ => assert!(connect().owners(symbols).unwrap().bytes() > 0),
            }
        }
    };
    thread::scope(|scope| (1..=2).for_each(|seed| _ = scope.spawn(move || ask_all(seed))));
    output(&mut heaptally(&format!("detach {pid}"), &[])).ok();
    eventually("our threads and children to end", || our_threads(pid) == 0 && children_of(pid).is_empty());

    writeln!(process.0.stdin.take().unwrap()).unwrap();
    let printed = [
        std::io::read_to_string(process.0.stdout.take().unwrap()),
        std::io::read_to_string(process.0.stderr.take().unwrap()),
    ];
    assert_eq!(printed.map(Result::unwrap), [UNDISTURBED, ""]);
    assert!(process.0.wait().unwrap().success());
}

fn a_busy_program_notices_none_of_300_requests() {
    let folder = scratch("pester");
    let process = ready(Command::new(stripped(&folder)).env("TEST_CASE", "program_notices"));
    let pid = process.0.id();
    pester(process, pid, &folder);
}

fn nor_does_process_1_of_a_namespace() {
    let folder = scratch("pester-1");
    let (outer, pid) = in_container(&stripped(&folder), "program_notices", "", &[]);
    pester(outer, pid, &folder);
}

fn program_maps_a_file() {
    let file = fs::File::open(fixtures().join("owners-v1.json")).unwrap();
    // SAFETY: the mapping is new, and is never used.
    unsafe { libc::mmap(std::ptr::null_mut(), 1, libc::PROT_READ, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    println!("ready");
    thread::sleep(Duration::MAX);
}

/// Asks for a copy as the command does, and then leaves it waiting.
fn waiting_copy(process: &Killed, folder: &Path) -> UnixStream {
    let recording = wait_for(folder, "-periodic.json").parent().unwrap().to_owned();
    output(&mut ask("snapshot PID", process)).ok();
    std::env::set_current_dir(recording).unwrap();
    let mut stream = UnixStream::connect(".control").unwrap();
    stream.write_all(&[2, 0, 0, 0, 0, 0, 0, 0, 0]).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let _ = stream.read_to_end(&mut Vec::new());
    eventually("the copy", || children_of(process.0.id()).len() == 1);
    stream
}

/// The command reads the copy through its memory file, so a long walk sends nothing for longer than the socket's timeout.
fn the_copy_outlasts_a_minute_of_silence() {
    let folder = scratch("silence");
    let process = ready(program("program_maps_a_file").env("HEAPTALLY_OUT", &folder));
    let mut stream = waiting_copy(&process, &folder);
    thread::sleep(Duration::from_secs(65));
    // The copy sends zeros for an address that is not mapped.
    let mut bytes = [1; 8];
    stream.write_all([0_usize.to_ne_bytes(), bytes.len().to_ne_bytes()].as_flattened()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream.read_exact(&mut bytes).unwrap();
    assert_eq!(bytes, [0; 8]);
}

fn the_copy_holds_nothing_and_dies_with_the_command() {
    let folder = scratch("copy");
    let process = ready(program("program_maps_a_file").env("HEAPTALLY_OUT", &folder));
    let stream = waiting_copy(&process, &folder);
    let copy = PathBuf::from(format!("/proc/{}", children_of(process.0.id())[0]));
    eventually("its name", || fs::read_to_string(copy.join("comm")).unwrap() == "heaptally-copy\n");
    assert_eq!(fs::read_to_string(copy.join("oom_score_adj")).unwrap(), "1000\n");
    assert_eq!((files(&copy.join("fd")).len(), fs::read_link(copy.join("cwd")).unwrap()), (1, "/".into()));
    let maps_it = |process: &Path| fs::read_to_string(process.join("maps")).unwrap().contains("owners-v1.json");
    assert_eq!([maps_it(format!("/proc/{}", process.0.id()).as_ref()), maps_it(&copy)], [true, false]);

    let mut second = Killed(ask("snapshot PID", &process).stdout(Stdio::null()).spawn().unwrap());
    thread::sleep(Duration::from_millis(500));
    assert!(second.0.try_wait().unwrap().is_none(), "one request runs at a time");
    drop(stream);
    eventually("the copy to end", || !copy.exists());
    assert!(second.0.wait().unwrap().success());
}

/// When a line comes in, it puts a socket of its own in the place of every other descriptor. At the next line, it says
/// what became of that socket.
fn program_reuses_descriptors() {
    let (own, mut other_end) = UnixStream::pair().unwrap();
    let (mut lines, numbers) = (std::io::stdin().lines(), other_end.as_raw_fd() + 1..64);
    thread::spawn(|| {
        loop {
            drop(black_box(Box::new(0)));
            thread::sleep(Duration::from_millis(5));
        }
    });
    println!("ready");
    lines.next();
    // SAFETY: the program's own descriptors are all below these.
    numbers.clone().for_each(|number| _ = unsafe { libc::dup2(own.as_raw_fd(), number) });
    println!("reused");
    lines.next();
    other_end.set_nonblocking(true).unwrap();
    let closed = numbers.filter(|number| fs::read_link(format!("/proc/self/fd/{number}")).is_err()).count();
    println!("{:?}, {closed} closed", other_end.read(&mut [0]).map_err(|error| error.kind()));
}

fn a_descriptor_that_the_program_reuses_is_left_alone() {
    let mut process = ready(&mut program("program_reuses_descriptors"));
    let (pid, mut printed) = (process.0.id(), BufReader::new(process.0.stdout.take().unwrap()).lines());
    let mut next = || (writeln!(process.0.stdin.as_ref().unwrap()).unwrap(), printed.next().unwrap().unwrap()).1;
    let mut connection = Process::by_pid(pid, Caution::Refuse).unwrap();
    // The thread that serves it is then waiting for a request.
    thread::sleep(Duration::from_millis(200));
    assert_eq!(next(), "reused");
    assert!(connection.snapshot(&mut SymbolStore::new(())).is_err());
    eventually("our thread to end", || our_threads(pid) == 0);
    assert_eq!(next(), "Err(WouldBlock), 0 closed");
}

/// Its only thread that allocates is pinned to one processor, and is real-time if the machine allows that.
fn program_is_real_time() {
    let work = || {
        // SAFETY: all zeros is a valid set, and the pointers are to locals.
        unsafe {
            let mut one: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &one), 0);
            libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: 1 });
        }
        println!("ready");
        loop {
            drop(black_box(Box::new(0)));
            thread::sleep(Duration::from_millis(5));
        }
    };
    thread::spawn(work).join().unwrap()
}

fn our_threads_are_neither_pinned_nor_real_time() {
    let process = ready(&mut program("program_is_real_time"));
    let _connection = Process::by_pid(process.0.id(), Caution::Refuse).unwrap();
    let scheduling = |thread: &Path| {
        let [status, stat] = ["status", "stat"].map(|file| fs::read_to_string(thread.join(file)).unwrap());
        let processors = status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap();
        format!("{processors}, policy {}", stat.rsplit_once(") ").unwrap().1.split(' ').nth(38).unwrap())
    };
    let main = PathBuf::from(format!("/proc/{}", process.0.id()));
    let is_ours = |it: &PathBuf| fs::read_to_string(it.join("comm")).unwrap() == "heaptally-ctl\n";
    assert_eq!(scheduling(&files(&main.join("task")).into_iter().find(is_ours).unwrap()), scheduling(&main));
}

/// Runs `program_serves` under a filter that kills it for the system call `BARRED`.
fn program_is_filtered() {
    use std::os::unix::process::CommandExt;
    let step = |code: u32, skip_unless_equal: u8, k: u32| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_unless_equal,
        k,
    };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, std::env::var("BARRED").unwrap().parse().unwrap()),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
    // SAFETY: the pointer is to a local that describes a whole filter.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &raw const filter), 0);
    }
    let folder = std::env::var_os("OUT").map(|folder| ("HEAPTALLY_OUT", folder));
    panic!("{}", program("program_serves").envs(folder).exec());
}

fn a_seccomp_filter_takes_force() {
    for (barred, records) in
        [(libc::SYS_socket, false), (libc::SYS_socket, true), (libc::SYS_acct, false), (libc::SYS_acct, true)]
    {
        let (folder, mut command) = (scratch("seccomp"), program("program_is_filtered"));
        let mut process = ready(command.env("BARRED", barred.to_string()).envs(records.then_some(("OUT", &folder))));
        if records {
            let socket = wait_for(&folder, "-periodic.json").with_file_name(".control");
            eventually("the socket's stand-in", || socket.is_file());
            refusal(&mut heaptally("snapshot", &[&folder]), "seccomp filter");
        }
        refusal(&mut ask("snapshot PID", &process), "seccomp filter");
        if barred == libc::SYS_acct {
            output(ask("snapshot PID --force", &process).current_dir(&folder)).ok();
        }
        assert!(process.0.try_wait().unwrap().is_none());
    }
}

fn too_little_memory_takes_force() {
    let folder = scratch("no-room");
    fs::write(folder.join("meminfo"), "MemTotal: 1000000 kB\nMemAvailable: 100 kB\n").unwrap();
    let pretend = format!("mount --bind '{}' /proc/meminfo;", folder.join("meminfo").display());
    let (_outer, pid) = in_container(&stripped(&folder), "program_serves", &pretend, &[]);
    refusal(&mut heaptally(&format!("owners {pid}"), &[]), "has 100.0 KiB to spare");
    assert!(output(&mut heaptally(&format!("owners {pid} --force"), &[])).ok().stdout.contains("paused for"));
}
