//! A scheduler on a manual clock, and a record of what it starts.

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use crossbeam_channel::{Receiver, Sender, bounded};
pub use offpeak::*;
pub use support::{PATIENCE, ms, secs};

pub const ZERO: Duration = Duration::ZERO;
pub const TICK: Duration = Duration::from_nanos(1);
pub const NEVER: Duration = Duration::MAX;
pub const MINUTE: Duration = secs(60);
pub const HOUR: Duration = secs(3600);
pub const YEAR: Duration = secs(365 * 86_400);

pub struct Rig {
    pub clock: ManualClock,
    pub scheduler: Scheduler,
    pub cancel: CancelToken,
    starts: Arc<Mutex<Vec<Start>>>,
}

#[derive(Clone)]
pub struct Start {
    pub name: String,
    pub at: Duration,
    #[cfg_attr(not(feature = "cron"), expect(dead_code))]
    pub wall: SystemTime,
    pub reason: StartReason,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(Scheduler::builder())
    }

    pub fn workers(workers: usize) -> Self {
        Self::with(Scheduler::builder().max_workers(workers))
    }

    pub fn with(builder: SchedulerBuilder) -> Self {
        let clock = ManualClock::new();
        let scheduler = builder.clock(clock.clone()).build();
        Self { clock, scheduler, cancel: CancelToken::new(), starts: Arc::default() }
    }

    pub fn task(&self, name: &'static str) -> TaskBuilder<'_> {
        self.scheduler.task(&self.cancel, name)
    }

    pub fn schedule(
        &self,
        name: &'static str,
        (quiet, max_wait): (Duration, Duration),
        task: impl FnOnce(&Context) -> TaskResult + Send + 'static,
    ) -> TaskHandle {
        self.scheduler.schedule(&self.cancel, name, quiet, max_wait, task).unwrap()
    }

    /// A closure that records each start, and then calls `body` with the number of the call, from 1.
    pub fn job<F>(&self, mut body: F) -> impl FnMut(&Context) -> TaskResult + Send + use<F>
    where
        F: FnMut(&Context, u32) -> TaskResult + Send,
    {
        let (starts, clock, mut calls) = (self.starts.clone(), self.clock.clone(), 0);
        move |ctx| {
            let (at, wall, reason) = (clock.elapsed(), clock.wall(), ctx.start_reason());
            starts.lock().unwrap().push(Start { name: ctx.name().into(), at, wall, reason });
            calls += 1;
            body(ctx, calls)
        }
    }

    pub fn quick(&self) -> impl FnMut(&Context) -> TaskResult + Send + use<> {
        self.takes(ZERO)
    }

    pub fn takes(&self, time: Duration) -> impl FnMut(&Context) -> TaskResult + Send + use<> {
        self.job(move |ctx, _| if time.is_zero() { Ok(()) } else { Ok(ctx.sleep(time)?) })
    }

    pub fn fails(&self) -> impl FnMut(&Context) -> TaskResult + Send + use<> {
        self.job(|_, call| Err(format!("failure {call}").into()))
    }

    pub fn advance(&self, seconds: u64) {
        self.clock.advance(secs(seconds));
    }

    pub fn settle(&self) {
        self.clock.advance(ZERO);
    }

    /// One request, that takes no time.
    pub fn hit(&self) {
        drop(self.scheduler.request());
    }

    pub fn wall_in(&self, seconds: u64) -> SystemTime {
        self.clock.wall() + secs(seconds)
    }

    pub fn starts(&self) -> Vec<Start> {
        self.starts.lock().unwrap().clone()
    }

    pub fn reasons(&self) -> Vec<StartReason> {
        self.starts().iter().map(|start| start.reason).collect()
    }

    /// The starts as `name@seconds`, in the order that they were recorded.
    pub fn order(&self) -> String {
        show(self.starts())
    }

    /// As [`order`](Self::order), but those of one instant by name, as they race on several workers.
    pub fn trace(&self) -> String {
        let mut starts = self.starts();
        starts.sort_by(|a, b| (a.at, &a.name).cmp(&(b.at, &b.name)));
        show(starts)
    }

    /// Calls `wait_for_idle` on a new thread, and returns once that sleeps.
    pub fn waiter(&self, quiet: Duration, max_wait: Duration) -> JoinHandle<Waited> {
        let (scheduler, cancel) = (self.scheduler.clone(), self.cancel.clone());
        let waiter = thread::spawn(move || scheduler.wait_for_idle(&cancel, quiet, max_wait));
        self.clock.wait_for_sleepers(1);
        waiter
    }
}

pub type Waited = Result<(), WaitError>;

fn show(starts: Vec<Start>) -> String {
    let starts = starts.iter().map(|start| format!("{}@{}", start.name, start.at.as_secs_f64()));
    starts.collect::<Vec<_>>().join(" ")
}

pub fn outcome(handle: &TaskHandle) -> Option<Outcome> {
    handle.info().outcome
}

/// Calls a closure when it is dropped.
pub struct OnDrop<F: FnOnce()>(Option<F>);

pub fn on_drop<F: FnOnce()>(call: F) -> OnDrop<F> {
    OnDrop(Some(call))
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// A closure that does nothing but own `value`.
pub fn holding<T: Send>(value: T) -> impl FnMut(&Context) -> TaskResult + Send + use<T> {
    move |_| {
        let _value = &value;
        Ok(())
    }
}

/// A closure that blocks outside the crate's waits, and ignores its token. The receiver tells when it
/// has started, and dropping the sender lets it go.
pub fn stuck() -> (impl FnMut(&Context) -> TaskResult + Send, Receiver<()>, Sender<()>) {
    let ((started, has_started), (release, released)) = (bounded(1), bounded(0));
    let job = move |_: &Context| {
        let _ = started.try_send(());
        let _ = released.recv();
        Ok(())
    };
    (job, has_started, release)
}

/// Fails, and does not hang, if `call` never returns.
pub fn promptly<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, result) = bounded(1);
    thread::spawn(move || sender.send(call()));
    result.recv_timeout(PATIENCE).expect("the call hung or panicked")
}
