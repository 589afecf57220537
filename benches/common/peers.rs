//! offpeak and its peers behind one interface, each used as its documentation advises.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offpeak::{CancelToken, Scheduler, TaskHandle};
use scheduled_thread_pool::{JobHandle, ScheduledThreadPool};
use tokio::runtime::Runtime;

pub trait Timers: Default {
    type Handle;

    fn add(&mut self, delay: Duration, job: impl FnOnce() + Copy + Send + 'static) -> Self::Handle;

    fn cancel(&mut self, handle: Self::Handle);

    /// Lets go of a handle, and leaves the timer running.
    fn detach(handle: Self::Handle) {
        drop(handle);
    }

    /// Waits for whatever `add` and `cancel` have left to other threads, given how many timers are
    /// still pending.
    fn catch_up(&mut self, _pending: usize) {}
}

pub struct Offpeak(Scheduler, CancelToken);

impl Default for Offpeak {
    /// The largest workload is just over the default limit.
    fn default() -> Self {
        Self(Scheduler::builder().max_tasks(usize::MAX).build(), CancelToken::new())
    }
}

impl Timers for Offpeak {
    type Handle = TaskHandle;

    fn add(&mut self, delay: Duration, job: impl FnOnce() + Send + 'static) -> TaskHandle {
        let job = move |_: &offpeak::Context| {
            job();
            Ok(())
        };
        self.0.task(&self.1, "timer").after(delay).spawn(job).unwrap()
    }

    fn cancel(&mut self, handle: TaskHandle) {
        handle.cancel();
    }
}

/// With one thread, which is its fastest setting for short jobs.
pub struct Pool(ScheduledThreadPool);

impl Default for Pool {
    fn default() -> Self {
        Self(ScheduledThreadPool::new(1))
    }
}

impl Timers for Pool {
    type Handle = JobHandle;

    fn add(&mut self, delay: Duration, job: impl FnOnce() + Send + 'static) -> JobHandle {
        self.0.execute_after(delay, job)
    }

    fn cancel(&mut self, handle: JobHandle) {
        handle.cancel();
    }
}

pub struct Timer(timer::Timer);

impl Default for Timer {
    fn default() -> Self {
        Self(timer::Timer::new())
    }
}

impl Timers for Timer {
    type Handle = timer::Guard;

    fn add(&mut self, delay: Duration, job: impl FnOnce() + Copy + Send + 'static) -> timer::Guard {
        #[expect(
            clippy::redundant_closure,
            reason = "each call takes a copy, which makes it FnMut"
        )]
        self.0.schedule_with_delay(chrono::Duration::from_std(delay).unwrap(), move || job())
    }

    fn cancel(&mut self, handle: timer::Guard) {
        drop(handle);
    }

    fn detach(handle: timer::Guard) {
        handle.ignore();
    }

    /// Adds go through a channel, in order.
    fn catch_up(&mut self, _: usize) {
        let (sender, reached) = std::sync::mpsc::channel();
        let _guard =
            self.0.schedule_with_delay(chrono::Duration::zero(), move || _ = sender.send(()));
        reached.recv().unwrap();
    }
}

pub struct Tokio(Runtime);

impl Default for Tokio {
    fn default() -> Self {
        Self(Runtime::new().unwrap())
    }
}

impl Timers for Tokio {
    type Handle = tokio::task::JoinHandle<()>;

    fn add(&mut self, delay: Duration, job: impl FnOnce() + Send + 'static) -> Self::Handle {
        let deadline = tokio::time::Instant::now() + delay;
        self.0.spawn(async move {
            tokio::time::sleep_until(deadline).await;
            job();
        })
    }

    fn cancel(&mut self, handle: Self::Handle) {
        handle.abort();
    }

    fn catch_up(&mut self, pending: usize) {
        let metrics = self.0.metrics();
        while metrics.global_queue_depth() > 0 || metrics.num_alive_tasks() > pending {
            std::thread::yield_now();
        }
    }
}

/// The least that an add can do: one clock read, one lock, one small allocation and 128 fresh bytes.
/// It runs nothing.
#[derive(Default)]
pub struct Floor(Arc<parking_lot::Mutex<Vec<Record>>>);

type Record = (Instant, Box<dyn FnOnce() + Send>, [u64; 12]);

impl Timers for Floor {
    type Handle = ();

    fn add(&mut self, delay: Duration, job: impl FnOnce() + Send + 'static) {
        let record: Record = (Instant::now() + delay, Box::new(job), [1; 12]);
        self.0.lock().push(record);
    }

    fn cancel(&mut self, (): ()) {}
}

/// Random, and 1 to 2 hours.
pub fn far_delay(rng: &mut fastrand::Rng) -> Duration {
    Duration::from_nanos(rng.u64(3_600_000_000_000..7_200_000_000_000))
}

/// A closure of 8 bytes.
pub fn small_job(n: u64) -> impl FnOnce() + Copy + Send + 'static {
    move || _ = std::hint::black_box(n)
}
