//! What this process uses, and where it runs. The figures come from Linux's `/proc`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Instant;
use std::{env, fs, thread};

use core_affinity::CoreId;

/// Read once, because a pinned thread sees only its own core.
static CORES: LazyLock<Vec<CoreId>> =
    LazyLock::new(|| core_affinity::get_core_ids().unwrap_or_default());

/// The two sides of a latency measurement.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// The server and its background work, on the first core.
    Server,
    /// The clients, on the last core.
    Client,
    /// Every core, as if it had not been pinned.
    Both,
}

/// Pins the calling thread, and on Linux the threads that it goes on to start.
pub fn pin(side: Side) {
    let core = match side {
        Side::Server => CORES.first(),
        Side::Client => CORES.last(),
        Side::Both => return unpin(),
    };
    if let Some(&core) = core {
        core_affinity::set_for_current(core);
    }
}

#[cfg(target_os = "linux")]
fn unpin() {
    let mut all = rustix::thread::CpuSet::new();
    CORES.iter().for_each(|core| all.set(core.id));
    rustix::thread::sched_setaffinity(None, &all).expect("the cores that it started with");
}

#[cfg(not(target_os = "linux"))]
fn unpin() {}

/// The command of the emulator that the tests run under, if any.
pub fn emulator() -> Option<String> {
    env::var("OFFPEAK_TEST_RUNNER").ok()
}

/// The command that runs the calling test alone, behind `launcher`; or `None` if this is that run.
pub fn child(launcher: &[&str]) -> Option<Command> {
    const CHILD: &str = "OFFPEAK_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        return None;
    }
    let mut command = Command::new("env");
    command.args(launcher).env(CHILD, "1");
    command.args(emulator().unwrap_or_default().split_whitespace());
    command.arg(env::current_exe().expect("the test's own path"));
    command.args(["--exact", "--nocapture", "--include-ignored"]).args(thread::current().name());
    Some(command)
}

/// Runs the calling test again in a process of its own, where this calls `test`.
pub fn alone(test: impl FnOnce()) {
    child(&[]).map_or_else(test, assert_passes);
}

/// Runs a command from [`child`].
pub fn assert_passes(mut command: Command) {
    let output = command.output().expect("the test's own program");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    assert!(text.contains("1 passed"), "{text}");
}

/// Leaves a process without descriptors for 200 ms, in which a client connects to its server.
#[cfg(target_os = "linux")]
pub fn run_out_of_descriptors(process: u32, server: std::net::SocketAddr) {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    use socket2::{Domain, Socket, Type};

    let process = Pid::from_raw(process as i32);
    let client = Socket::new(Domain::IPV4, Type::STREAM, None).expect("a socket");
    let none = Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) };
    let before = prlimit(process, Resource::Nofile, none).expect("a lower limit");
    // The server may have tried to accept, and failed, already.
    let _ = client.connect(&server.into());
    thread::sleep(crate::ms(200));
    prlimit(process, Resource::Nofile, before).expect("the old limit");
}

/// The resident memory, in bytes.
pub fn resident() -> usize {
    field(&fs::read_to_string("/proc/self/status").expect("/proc"), "VmRSS:") as usize * 1024
}

/// The names of the threads, which Linux cuts to 15 bytes.
pub fn thread_names() -> Vec<String> {
    each_thread("comm").map(|name| name.trim_end().to_owned()).collect()
}

/// Waits for the threads of this name to go. Linux lists a thread for a moment after it has been joined.
pub fn assert_gone(name: &str) {
    eventually(&format!("{name} has gone"), || thread_names().iter().all(|thread| thread != name));
}

/// Waits for something that the system does not announce, and panics if it never comes.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < crate::PATIENCE, "it never came true that {what}");
        thread::sleep(crate::us(200));
    }
}

/// The CPU time of all threads.
#[cfg(unix)]
pub fn cpu_time() -> std::time::Duration {
    use rustix::time::{ClockId, clock_gettime};
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("a time")
}

/// How often the living threads of this name have gone to sleep.
pub fn sleeps_of(name: &str) -> u64 {
    let named =
        each_thread("status").filter(|status| status.starts_with(&format!("Name:\t{name}")));
    named.map(|status| field(&status, "voluntary_ctxt_switches:")).sum()
}

fn each_thread(file: &str) -> impl Iterator<Item = String> {
    let threads = fs::read_dir("/proc/self/task").expect("/proc").flatten();
    let paths: Vec<PathBuf> = threads.map(|thread| thread.path().join(file)).collect();
    paths.into_iter().filter_map(|path| fs::read_to_string(path).ok())
}

fn field(status: &str, name: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    value.and_then(|value| value.parse().ok()).expect(name)
}
