//! Long runs on the real clock, behind real servers. They measure the whole process, so run them one
//! at a time: CONTRIBUTING.md has the command.

#![cfg(target_os = "linux")]

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use offpeak::{
    CancelToken, Context, OnDuplicate, Outcome, Retry, Scheduler, TaskHandle, TaskResult,
};
use support::process::{resident, thread_names};
use support::traffic::Load;
use support::{PATIENCE, ms, secs, us};

/// Both servers, which call `work` for each request. The threads end after `stop`.
fn serve(
    scheduler: &Scheduler,
    stop: &CancelToken,
    page_size: usize,
    work: impl Fn() + Clone + Send + Sync + 'static,
) -> [(SocketAddr, JoinHandle<()>); 2] {
    let page = move || {
        work();
        "x".repeat(page_size)
    };
    let (handler, stop_rouille) = (page.clone(), stop.clone());
    let handler = offpeak::rouille::wrap(scheduler, move |_| rouille::Response::text(handler()));
    let rouille = rouille::Server::new("127.0.0.1:0", handler).unwrap();

    let listener = support::http::listener();
    let address = listener.local_addr().unwrap();
    let requests = offpeak::tiny_http::incoming(
        scheduler,
        tiny_http::Server::from_listener(listener, None).unwrap(),
        stop,
    );
    let respond = move |request: offpeak::tiny_http::TrackedRequest| {
        _ = request.respond(tiny_http::Response::from_string(page()))
    };
    [
        (
            rouille.server_addr(),
            thread::spawn(move || {
                assert!(offpeak::rouille::serve(rouille, &stop_rouille, PATIENCE))
            }),
        ),
        (address, thread::spawn(|| requests.for_each(respond))),
    ]
}

/// What became of one closure, as the closure itself saw it.
#[derive(Default)]
struct Account {
    calls: AtomicU64,
    inside: AtomicU64,
}

/// A task of a random kind, due within a few milliseconds. The closure holds a clone of `account`.
fn add(
    scheduler: &Scheduler,
    token: &CancelToken,
    rng: &mut Rng,
    account: Arc<Account>,
) -> Option<TaskHandle> {
    let (fails, paced) = (rng.u8(..) < 20, rng.u8(..) < 20);
    let job = move |ctx: &Context| -> TaskResult {
        assert_eq!(account.inside.fetch_add(1, SeqCst), 0, "two runs overlap");
        account.calls.fetch_add(1, SeqCst);
        let paused = if paced { ctx.checkpoint() } else { Ok(()) };
        account.inside.fetch_sub(1, SeqCst);
        paused?;
        if fails { Err("no".into()) } else { Ok(()) }
    };
    let (task, delay) = (scheduler.task(token, "task"), us(rng.u64(..3000)));
    let added = match rng.u32(..1000) {
        0 => scheduler.schedule(token, "own", delay, delay, job),
        1..100 => task.every(delay + us(1)).times(3).jitter(delay).spawn(job),
        100..150 => task.when_idle(us(200), delay).spawn(job),
        150..200 => task.lane(["a", "b"][rng.usize(..2)]).skip_if_late(delay).spawn(job),
        200..250 => task.retry(Retry::attempts(2).backoff(delay, delay)).spawn(job),
        250..300 => task.after(delay).unique(OnDuplicate::Replace).spawn(job),
        300..400 => task.at(SystemTime::now() + delay).spawn(job),
        _ => task.after(delay).spawn(job),
    };
    added.ok()
}

/// Adds, steers and cancels a thousand tasks, and checks each against its own account. Returns the
/// operations made, the tasks accepted and the calls of their closures.
fn batch(scheduler: &Scheduler, root: &CancelToken, rng: &mut Rng) -> [u64; 3] {
    let tokens = [root.child(), root.child()];
    let (mut tasks, mut operations) = (Vec::new(), 0);
    for _ in 0..1000 {
        let account = Arc::<Account>::default();
        let token = &tokens[rng.usize(..2)];
        tasks.push((add(scheduler, token, rng, account.clone()).unwrap(), account));
        let (task, _) = &tasks[rng.usize(..tasks.len())];
        let calls: &[fn(&TaskHandle) -> bool] = match rng.u8(..8) {
            0 | 1 => &[TaskHandle::cancel],
            2 => &[TaskHandle::pause, TaskHandle::resume],
            3 => &[TaskHandle::run_now],
            _ => &[],
        };
        calls.iter().for_each(|call| _ = call(task));
        operations += 1 + calls.len() as u64;
    }
    tokens[0].cancel();
    let mut calls = 0;
    for (task, account) in &tasks {
        let outcome = task.wait_timeout(PATIENCE).expect("a task is stranded");
        let (info, called) = (task.info(), account.calls.load(SeqCst));
        assert_eq!((info.runs + info.retries, Arc::strong_count(account)), (called, 1), "{info:?}");
        assert!(info.runs <= 3);
        assert!(called > 0 || matches!(outcome, Outcome::Cancelled | Outcome::Skipped));
        assert!(!matches!(outcome, Outcome::Panicked(_)), "{outcome}");
        calls += called;
    }
    [operations, tasks.len() as u64, calls]
}

#[test]
#[ignore = "takes a minute"]
fn ten_million_operations_under_traffic_are_each_accounted_for() {
    // Short pauses, because the traffic never stops and each batch waits for its paced tasks.
    let scheduler = Scheduler::builder().max_pause(ms(2)).build();
    let (root, stop) = (CancelToken::new(), CancelToken::new());
    let servers = serve(&scheduler, &stop, 500, || {});
    let loads = servers.each_ref().map(|(address, _)| Load::start(*address, "/", 1));

    let (mut totals, mut sizes) = ([0; 3], Vec::new());
    while totals[0] < 10_000_000 {
        let worker = |seed| {
            let (scheduler, root, mut rng) = (&scheduler, &root, Rng::with_seed(seed + totals[0]));
            move || Vec::from_iter((0..100).map(|_| batch(scheduler, root, &mut rng)))
        };
        let batches = thread::scope(|scope| {
            [0, 1, 2].map(|seed| scope.spawn(worker(seed))).map(|thread| thread.join().unwrap())
        });
        for batch in batches.concat() {
            totals = [0, 1, 2].map(|index| totals[index] + batch[index]);
        }
        assert!(scheduler.stats().threads <= 64 + 16, "64 workers, and a few from `schedule`");
        sizes.push((resident() >> 10, thread_names().len()));
    }
    stop.cancel();
    servers.into_iter().for_each(|(_, thread)| thread.join().unwrap());
    scheduler.wait();

    let (stats, answered) = (scheduler.stats(), loads.map(|load| load.answered()));
    println!(
        "operations, tasks, calls: {totals:?}; requests: {answered:?}\nKiB and threads: {sizes:?}"
    );
    assert_eq!((stats.added, stats.finished, stats.starts), (totals[1], totals[1], totals[2]));
    assert_eq!((stats.in_flight, stats.live, stats.threads), (0, 0, 0));
    // By half-time the heap has grown to size, and any earlier test's servers have let their threads go.
    let warm = &sizes[sizes.len() / 2..];
    assert!(warm.iter().all(|&(kib, threads)| kib < warm[0].0 + warm[0].0 / 4 && threads < 120));
}

#[test]
#[ignore = "takes two minutes"]
fn a_thousand_shutdowns_under_traffic_cut_no_response_and_leave_no_closure() {
    for round in 0..1000 {
        let (scheduler, cancel, mut rng) =
            (Scheduler::new(), CancelToken::new(), Rng::with_seed(round));
        let (account, handled) = (Arc::<Account>::default(), Arc::new(AtomicU64::new(0)));
        let work = {
            let (scheduler, cancel) = (scheduler.clone(), cancel.clone());
            let (held, handled) = (Arc::downgrade(&account), handled.clone());
            move || {
                handled.fetch_add(1, SeqCst);
                let held = held.upgrade();
                let step = move |ctx: &Context| {
                    let _held = &held;
                    Ok(ctx.checkpoint()?)
                };
                let _ = scheduler.task(&cancel, "from a request").every(us(500)).spawn(step);
            }
        };
        let servers = serve(&scheduler, &cancel, 20_000, work);
        let loads = servers.each_ref().map(|(address, _)| Load::start(*address, "/", 2));
        let others = Vec::from_iter(
            (0..20)
                .map(|_| add(&scheduler, &CancelToken::new(), &mut rng, Arc::default()).unwrap()),
        );
        loads.iter().for_each(|load| load.expect(rng.u64(1..10)));

        cancel.cancel();
        servers.into_iter().for_each(|(_, thread)| thread.join().unwrap());
        assert!(scheduler.drain(Duration::ZERO));
        assert_eq!(scheduler.shutdown_timeout(secs(30)), Ok(()));
        assert_eq!(Arc::strong_count(&account), 1, "round {round}");
        assert!(others.iter().all(|task| task.info().outcome.is_some()));

        // Every request that reached a handler has been answered in full.
        let start = std::time::Instant::now();
        while loads.iter().map(Load::answered).sum::<u64>() < handled.load(SeqCst) {
            assert!(start.elapsed() < PATIENCE, "a response was cut short in round {round}");
            thread::yield_now();
        }
    }
}
