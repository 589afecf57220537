//! Requests and work on the real clock. The tests put wide bounds on these figures, and the `pacing`
//! benchmark prints them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use offpeak::{CancelToken, Cancelled, Context, Outcome, Pacer, Scheduler, TaskResult};
use rayon::prelude::*;
use support::library::{self, Library};
use support::traffic::arrivals;
use support::work::compute;
use support::{ms, secs, us};

/// Whether the work calls `checkpoint`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Paced {
    No,
    Yes,
}

impl Paced {
    pub fn checkpoint(self, pacer: &Pacer) -> Result<(), Cancelled> {
        if self == Self::Yes { pacer.checkpoint() } else { Ok(()) }
    }

    /// Computes for `total`, in steps of 0.5 ms.
    pub fn work(self, pacer: &Pacer, total: Duration) -> Result<(), Cancelled> {
        for _ in 0..total.as_micros() / 500 {
            self.checkpoint(pacer)?;
            compute(us(500));
        }
        Ok(())
    }
}

pub fn time(call: impl FnOnce()) -> Duration {
    let start = Instant::now();
    call();
    start.elapsed()
}

/// What of the work's a request needs.
#[derive(Clone, Copy, Debug)]
pub enum Awaited {
    Mutex,
    /// The mutex, and so does another request every 10 ms.
    MutexInACrowd,
    Transaction,
    ThreadPool,
    /// It calls `run_now` and `wait`.
    Result,
    /// Its own thread does the work.
    Itself,
}

/// How long a request takes that waits for 0.4 s of work.
pub fn request_that_waits(awaited: Awaited, paced: Paced) -> Duration {
    const WORK: Duration = ms(400);
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let (pacer, (started, has_started)) = (scheduler.pacer(&cancel), mpsc::channel());
    let work = || {
        started.send(()).unwrap();
        paced.work(&pacer, WORK).unwrap();
    };
    let request = |handler: &dyn Fn()| {
        let _request = scheduler.request();
        time(handler)
    };
    let beside = |work: &(dyn Fn() + Sync), handler: &dyn Fn()| {
        thread::scope(|scope| {
            scope.spawn(work);
            has_started.recv().unwrap();
            request(handler)
        })
    };
    let mutex = Mutex::new(());
    let work_under_mutex = || {
        let _locked = mutex.lock().unwrap();
        work();
    };
    match awaited {
        Awaited::Mutex => beside(&work_under_mutex, &|| drop(mutex.lock())),
        Awaited::MutexInACrowd => beside(&work_under_mutex, &|| {
            thread::scope(|scope| {
                while mutex.try_lock().is_err() {
                    scope.spawn(|| request(&|| drop(mutex.lock())));
                    thread::sleep(ms(10));
                }
            });
        }),
        Awaited::Transaction => {
            let library = Library::create();
            let (theirs, ours) = (library.connect(), library.connect());
            theirs.lock().unwrap().busy_timeout(secs(60)).unwrap();
            let work_in_transaction = || {
                ours.lock().unwrap().execute_batch("BEGIN IMMEDIATE").unwrap();
                work();
                ours.lock().unwrap().execute_batch("COMMIT").unwrap();
            };
            beside(&work_in_transaction, &|| library::reindex(&theirs, 0, 1).unwrap())
        }
        Awaited::ThreadPool => {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
            let fill_pool = || _ = pool.broadcast(|_| work());
            beside(&fill_pool, &|| {
                pool.install(|| (0..4).into_par_iter().for_each(|_| compute(us(100))))
            })
        }
        Awaited::Result => {
            let task = scheduler.task(&cancel, "export").after(Duration::MAX);
            let task = task.spawn(move |ctx| Ok(paced.work(&ctx.pacer(), WORK)?)).unwrap();
            request(&|| {
                task.run_now();
                assert_eq!(task.wait(), Outcome::Completed);
            })
        }
        Awaited::Itself => request(&work),
    }
}

/// What a step does, or a request.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Compute(Duration),
    /// As when it waits for a disk, or for something remote.
    Block(Duration),
    /// Two scoped threads compute for this long each.
    FanOut(Duration),
}

impl Step {
    /// Returns how long it takes on idle cores.
    pub fn run(self) -> Duration {
        let (Self::Compute(length) | Self::Block(length) | Self::FanOut(length)) = self;
        match self {
            Self::Compute(_) => compute(length),
            Self::Block(_) => thread::sleep(length),
            Self::FanOut(_) => thread::scope(|scope| {
                scope.spawn(|| compute(length));
                scope.spawn(|| compute(length));
            }),
        }
        let has_one_core = || thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
        if matches!(self, Self::FanOut(_)) && has_one_core() { 2 * length } else { length }
    }
}

/// Endless background work.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// So many tasks.
    Tasks(usize, Step),
    /// A producer and a consumer, with a channel that has no room.
    Pipeline(Step),
    /// A task that starts a child of twenty steps, and waits for its handle.
    Parent(Step),
    /// The same, but it waits on a channel, which the scheduler cannot see.
    ParentOnChannel(Step),
    /// A task each of whose steps is a child with no checkpoint.
    Children(Step),
    /// Batches of sixteen steps on a pool of eight threads, which checkpoint.
    Pool(Step),
}

/// The steps that have been done, by their length.
#[derive(Clone, Default)]
pub struct Done(Arc<AtomicU64>);

impl Done {
    pub fn step(&self, ctx: &Context, step: Step) -> TaskResult {
        ctx.checkpoint()?;
        self.run(step);
        Ok(())
    }

    fn run(&self, step: Step) {
        self.0.fetch_add(step.run().as_micros() as u64, Relaxed);
    }

    pub fn total(&self) -> Duration {
        us(self.0.load(Relaxed))
    }
}

/// What a task does again and again.
type Body = Box<dyn FnMut(&Context, &Done) -> TaskResult + Send>;

impl Work {
    pub fn start(self, scheduler: &Scheduler) -> Done {
        let done = Done::default();
        let repeat = |mut body: Body| {
            let done = done.clone();
            let endless = move |ctx: &Context| loop {
                body(ctx, &done)?;
            };
            scheduler.task(&CancelToken::new(), "work").spawn(endless).unwrap();
        };
        match self {
            Self::Tasks(tasks, step) => {
                (0..tasks).for_each(|_| repeat(Box::new(move |ctx, done| done.step(ctx, step))));
            }
            Self::Children(step) => repeat(Box::new(move |ctx, done| {
                ctx.checkpoint()?;
                let done = done.clone();
                let child = ctx.scheduler().task(ctx.cancel_token(), "child").spawn(move |_| {
                    done.run(step);
                    Ok(())
                });
                child?.wait();
                Ok(())
            })),
            Self::Pool(step) => {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(8).build().unwrap();
                repeat(Box::new(move |ctx, done| {
                    pool.install(|| (0..16).into_par_iter().try_for_each(|_| done.step(ctx, step)))
                }));
            }
            Self::Pipeline(step) => {
                let (sender, receiver) = mpsc::sync_channel(0);
                repeat(Box::new(move |ctx, done| {
                    done.step(ctx, step)?;
                    Ok(sender.send(())?)
                }));
                repeat(Box::new(move |ctx, done| {
                    receiver.recv()?;
                    done.step(ctx, step)
                }));
            }
            Self::Parent(step) | Self::ParentOnChannel(step) => {
                repeat(Box::new(move |ctx, done| {
                    ctx.checkpoint()?;
                    let (done, (alive, ended)) = (done.clone(), mpsc::channel::<()>());
                    let child =
                        ctx.scheduler().task(ctx.cancel_token(), "child").spawn(move |ctx| {
                            let _alive = alive;
                            (0..20).try_for_each(|_| done.step(ctx, step))
                        })?;
                    match self {
                        Self::Parent(_) => _ = child.wait(),
                        _ => _ = ended.recv(),
                    }
                    Ok(())
                }))
            }
        }
        done
    }
}

/// What came of saturating a scheduler.
#[derive(Debug)]
pub struct Saturated {
    /// The fraction of the time that each work got.
    pub shares: Vec<f64>,
    /// Requests in a second.
    #[allow(dead_code, reason = "only the benchmark reads it")]
    pub throughput: f64,
}

/// Keeps four young requests in flight, and measures for `length` from the end of `max_pause`.
pub fn saturate(
    scheduler: Scheduler,
    request: Step,
    works: &[Work],
    length: Duration,
) -> Saturated {
    let (stop, answered) = (CancelToken::new(), AtomicU64::new(0));
    let mut clients = Vec::from_iter((0..4).map(|_| scheduler.request()));
    thread::scope(|scope| {
        for mut in_flight in clients.drain(..) {
            let (scheduler, stop, answered) = (&scheduler, &stop, &answered);
            scope.spawn(move || {
                while !stop.is_cancelled() {
                    request.run();
                    drop(std::mem::replace(&mut in_flight, scheduler.request()));
                    answered.fetch_add(1, Relaxed);
                }
            });
        }
        let works = Vec::from_iter(works.iter().map(|work| work.start(&scheduler)));
        thread::sleep(ms(950));
        let (before, answered_before) =
            (Vec::from_iter(works.iter().map(Done::total)), answered.load(Relaxed));
        let length = time(|| thread::sleep(length));
        let share =
            |(work, before): (&Done, Duration)| (work.total() - before).div_duration_f64(length);
        let shares = works.iter().zip(before).map(share).collect();
        let throughput = (answered.load(Relaxed) - answered_before) as f64 / length.as_secs_f64();
        stop.cancel();
        scheduler.shutdown();
        Saturated { shares, throughput }
    })
}

/// The fraction of `length` that `work` gets under a throttle, with no requests.
pub fn throttled(share: f64, work: Work, length: Duration) -> f64 {
    let scheduler = Scheduler::new();
    let _throttle = scheduler.throttle(share);
    let done = work.start(&scheduler);
    let length = time(|| thread::sleep(length));
    done.total().div_duration_f64(length)
}

/// Does `during` beside 200 requests a second, of 0.3 ms each.
pub fn under_light_traffic<T>(scheduler: &Scheduler, during: impl FnOnce() -> T) -> T {
    let (stop, start) = (CancelToken::new(), Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| {
            for due in arrivals(1, 200.0) {
                if stop.wait_timeout(due.saturating_sub(start.elapsed())) {
                    return;
                }
                let _request = scheduler.request();
                compute(us(300));
            }
        });
        let result = during();
        stop.cancel();
        result
    })
}

/// The longest gap between the runs of a 100 ms timer, while 300 tasks of 5 ms each, in so many `steps`,
/// take all of the workers under light traffic.
pub fn timer_gap(steps: u32, paced: Paced) -> Duration {
    let (scheduler, cancel, (sender, runs)) =
        (Scheduler::new(), CancelToken::new(), mpsc::channel());
    let timer = scheduler.task(&cancel, "timer").after(Duration::ZERO).every(ms(100));
    timer.spawn(move |_| Ok(sender.send(Instant::now())?)).unwrap();
    let mut times = vec![runs.recv().unwrap()];
    let task = move |ctx: &Context| {
        for _ in 0..steps {
            paced.checkpoint(&ctx.pacer())?;
            compute(ms(5) / steps);
        }
        Ok(())
    };
    under_light_traffic(&scheduler, || {
        let tasks = Vec::from_iter(
            (0..300).map(|_| scheduler.task(&cancel, "thumbnail").spawn(task).unwrap()),
        );
        assert!(tasks.iter().all(|task| task.wait() == Outcome::Completed));
    });
    times.extend(runs.try_iter().chain(runs.recv()));
    times.sort();
    scheduler.shutdown();
    times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
}

/// Does `during` beside a thread that computes and never checkpoints.
pub fn beside_a_busy_thread<T>(during: impl FnOnce() -> T) -> T {
    let stop = CancelToken::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.is_cancelled() {
                compute(us(100));
            }
        });
        let result = during();
        stop.cancel();
        result
    })
}

/// How long half a second of work takes, in steps of this length.
pub fn half_a_second_of_work(scheduler: &Scheduler, step: Duration, paced: Paced) -> Duration {
    let pacer = scheduler.pacer(&CancelToken::new());
    time(|| {
        for _ in 0..ms(500).as_micros() / step.as_micros() {
            paced.checkpoint(&pacer).unwrap();
            compute(step);
        }
    })
}
