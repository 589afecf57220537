//! `run_command`, with real processes. Their states come from Linux's `/proc`.

use std::process::{Command, Output, Stdio};
use std::{fs, io};

use support::process::eventually;
use tempfile::NamedTempFile;

use crate::rig::*;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn run(mut command: Command) -> io::Result<Output> {
    promptly(move || {
        let scheduler = Scheduler::new();
        scheduler.pacer(&CancelToken::new()).run_command(&mut command)
    })
}

/// A task that runs a script, which writes the ids of its processes to the file `$IDS`.
struct Family {
    task: TaskHandle,
    ids: Vec<String>,
}

impl Family {
    fn start(task: TaskBuilder<'_>, script: &str, size: usize) -> Self {
        let (file, mut command) = (NamedTempFile::new().unwrap(), shell(script));
        command.env("IDS", file.path());
        let task = task.spawn(move |ctx| Ok(ctx.run_command(&mut command).map(drop)?)).unwrap();
        let read = || Vec::from_iter(fs::read_to_string(&file).unwrap().lines().map(String::from));
        eventually("the processes have started", || read().len() == size);
        Self { task, ids: read() }
    }

    /// A child and two descendants, which ignore every signal that they can.
    fn stubborn(task: TaskBuilder<'_>) -> Self {
        let script = "trap '' TERM INT HUP TSTP
            for n in 1 2; do sleep 100 & echo $! >> $IDS; done; echo $$ >> $IDS; wait";
        Self::start(task, script, 3)
    }

    /// `T` for stopped, `S` for sleeping, `Z` for not yet reaped, and `-` for gone.
    fn states(&self) -> String {
        let state = |id| {
            let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
            stat.rsplit_once(") ")?.1.chars().next()
        };
        self.ids.iter().map(|id| state(id).unwrap_or('-')).collect()
    }

    fn expect(&self, states: &str) {
        eventually(states, || self.states() == states);
    }

    /// The child comes last. Reaping the others is for the system's first process.
    fn expect_gone(&self) {
        assert!(self.states().ends_with('-'), "{}", self.states());
        eventually("the descendants are dead", || {
            self.states().chars().all(|it| "Z-".contains(it))
        });
    }
}

#[test]
fn piped_streams_are_collected_and_a_failure_is_in_the_status() {
    let mut command = shell("cat; echo out; echo err >&2; exit 3");
    command.stdin(Stdio::piped());
    let Output { status, stdout, stderr } = run(command).unwrap();
    assert_eq!((status.code(), &stdout[..], &stderr[..]), (Some(3), &b"out\n"[..], &b"err\n"[..]));
}

#[test]
fn other_streams_are_left_as_they_were_set() {
    let (file, mut command) = (NamedTempFile::new().unwrap(), shell("echo out; echo err >&2"));
    command.stdout(file.reopen().unwrap());
    let output = run(command).unwrap();
    assert_eq!((output.stdout.len(), output.stderr.len()), (0, 4));
    assert_eq!(fs::read_to_string(&file).unwrap(), "out\n");
}

#[test]
fn a_program_that_cannot_start_is_an_error_that_names_it() {
    let result = run(Command::new("offpeak-has-no-such-program"));
    if support::process::emulator().is_some() {
        // qemu turns vfork into fork, so the standard library cannot see that `exec` has failed.
        return assert_eq!(result.unwrap().status.code(), Some(127));
    }
    let error = result.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::NotFound);
    assert!(error.to_string().starts_with(r#"cannot start "offpeak-has-no-such-program": "#));
}

#[test]
fn a_child_that_floods_both_pipes_is_read_to_the_end() {
    let flood = "head -c 20000000 /dev/zero & head -c 10000000 /dev/zero >&2";
    let output = run(shell(flood)).unwrap();
    assert_eq!((output.stdout.len(), output.stderr.len()), (20_000_000, 10_000_000));
}

#[test]
fn the_whole_group_is_stopped_for_a_request_a_pause_or_a_throttle_and_then_goes_on() {
    let rig = Rig::new();
    let family = Family::stubborn(rig.task("a"));
    let request = rig.scheduler.request();
    rig.clock.advance(ms(10));
    family.expect("TTT");
    drop(request);
    rig.clock.advance(ms(10));
    family.expect("SSS");

    family.task.pause();
    family.expect("TTT");
    family.task.resume();
    family.expect("SSS");

    let throttle = rig.scheduler.throttle(0.0);
    family.expect("TTT");
    drop(throttle);
    family.expect("SSS");
}

#[test]
fn a_cancel_kills_the_group_whether_it_is_stopped_or_not() {
    for is_stopped in [false, true] {
        let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
        let family = Family::stubborn(scheduler.task(&cancel, "a"));
        if is_stopped {
            family.task.pause();
            family.expect("TTT");
        }
        assert_eq!(scheduler.shutdown_timeout(PATIENCE), Ok(()));
        assert_eq!(family.task.wait(), Outcome::Cancelled);
        family.expect_gone();
    }
}

#[test]
fn a_cancel_does_not_wait_for_a_pipe_that_a_stranger_holds_or_floods() {
    for stranger in ["sleep 100", "sh -c 'while echo flood; do :; done'"] {
        let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
        let script = format!("setsid {stranger} & echo $! >> $IDS; echo $$ >> $IDS");
        let family = Family::start(scheduler.task(&cancel, "a"), &script, 2);
        assert_eq!(family.task.wait_timeout(ms(50)), None);
        cancel.cancel();
        assert_eq!(family.task.wait_timeout(PATIENCE), Some(Outcome::Cancelled));
        let _ = run(shell(&format!("kill {}", family.ids[0])));
        family.expect_gone();
    }
}
