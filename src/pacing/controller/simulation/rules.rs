//! The rules of pacing, as properties of seeded mixes of requests and tasks.

use std::iter::{once, repeat_n};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::Config;
use support::{ms, secs, us};

use super::script::Op::{self, *};
use super::script::Semaphore::{Lock, Result};
use super::script::{Script, steps};
use super::{Policy, Record, Scenario};

const ZERO: Duration = Duration::ZERO;

/// A length between these many microseconds, with each order of magnitude as likely as the next.
fn length(micros: RangeInclusive<u64>) -> impl Strategy<Value = Duration> + Clone {
    let (least, most) = (*micros.start() as f64, *micros.end() as f64);
    let any = (least.ln()..=most.ln()).prop_map(|log| us(log.exp().round() as u64));
    // Round figures too, as they are what resonates with the controller's own.
    (any, prop::bool::ANY).prop_map(|(length, round)| match length.as_millis() as u64 {
        millis @ 10.. if round => ms(millis / 10 * 10),
        millis @ 1.. if round => ms(millis),
        _ => length,
    })
}

fn step(micros: RangeInclusive<u64>) -> impl Strategy<Value = Op> + Clone {
    let kinds: [fn(Duration) -> Op; 4] = [Compute, Block, Read, FanOut];
    (0..kinds.len(), length(micros)).prop_map(move |(kind, length)| kinds[kind](length))
}

fn young_request() -> impl Strategy<Value = Op> {
    prop_oneof![length(300..=2000).prop_map(Compute), length(1000..=8000).prop_map(Block)]
}

fn cores() -> impl Strategy<Value = u32> {
    1..=2u32
}

/// The work that these threads did within `period`, as a fraction of it.
fn share(records: &[Record], period: Range<Duration>) -> f64 {
    let work = records.iter().flat_map(|record| &record.work);
    let done: Duration = work.filter(|(end, _)| period.contains(end)).map(|(_, work)| *work).sum();
    done.div_duration_f64(period.end - period.start)
}

fn latency(record: &Record) -> Duration {
    record.requests.first().map_or(Duration::MAX, |request| request.end - request.start)
}

fn unpaced(scenario: &Scenario) -> Scenario {
    Scenario { is_paced: false, ..scenario.clone() }
}

/// Checks that the first script's request waits at most a quarter longer than with no checkpoints, plus
/// 100 ms.
fn assert_not_held_up_by_pauses(scenario: &Scenario) {
    let without = latency(&unpaced(scenario).run(secs(4))[0]);
    let most = without.mul_f64(1.25) + ms(100);
    let with = latency(&scenario.run(most + secs(1))[0]);
    assert!(with <= most, "{with:?}, against {without:?} with no checkpoints");
}

fn config() -> Config {
    let config = support::seeded();
    Config { cases: config.cases / 8, max_shrink_iters: 0, ..config }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_step_starts_beside_a_young_request_even_with_others_left_open(
        tasks in prop::collection::vec(step(200..=20_000), 1..4),
        request in young_request(),
        open in 0..10usize,
        rate in 20.0..200.0,
        (seed, cores) in (any::<u32>(), cores()),
    ) {
        let client = Script::client(seed.into(), rate, &[request]);
        let others = tasks.iter().copied().map(Script::task).chain(repeat_n(Script::stalled_request(), open));
        let records = Scenario::new(cores, once(client).chain(others)).run(ms(900));
        prop_assert!(records[1].passes.len() > 1);
        for pass in records.iter().flat_map(|record| &record.passes) {
            let is_young = |request: &Range<Duration>| request.start < *pass && *pass < request.end;
            prop_assert!(!records[0].requests.iter().any(is_young), "a step at {pass:?}");
        }
    }

    #[test]
    fn a_request_that_waits_holds_work_back_for_patience_or_with_endless_patience_for_ever(
        patience in length(5000..=500_000),
        step in step(200..=5000),
    ) {
        let mut scenario = Scenario::new(1, [Script::stalled_request(), Script::task(step)]);
        scenario.policy.patience = patience;
        let first = scenario.run(ms(600))[1].passes[0];
        prop_assert!((patience..=patience + ms(10)).contains(&first), "{first:?}");
        scenario.policy.patience = Duration::MAX;
        prop_assert_eq!(scenario.run(secs(2))[1].passes.len(), 0);
    }

    #[test]
    fn an_old_request_holds_work_back_while_it_computes_or_reads(
        tasks in prop::collection::vec(step(200..=5000), 1..3),
        query in prop_oneof![length(300..=5000).prop_map(Compute), length(300..=3000).prop_map(Read)],
        waits_first in prop_oneof![Just(ZERO), length(60_000..=200_000)],
        (open, cores) in (0..2usize, cores()),
    ) {
        // Work that fans out raises false alarms, after which it takes a while to notice a true one: up
        // to a second, if another task is in mid-step at each probe.
        let fans_out = tasks.iter().any(|step| matches!(step, FanOut(_)));
        let waits_first = if fans_out && tasks.len() > 1 { ZERO } else { waits_first };
        let queries = (ms(600).as_micros() / query.length().as_micros()) as usize;
        let request = Script::request(once(Block(waits_first)).chain(repeat_n(query, queries)));
        let others = tasks.iter().copied().map(Script::task).chain(repeat_n(Script::stalled_request(), open));
        let records = Scenario::new(cores, once(request.from(ms(100))).chain(others)).run(ms(1300));

        let noticed = ms(100) + waits_first + if fans_out { ms(250) } else { ms(70) };
        let end = records[0].requests[0].end;
        let work = share(&records[1..=tasks.len()], noticed..end);
        prop_assert!(work < 0.02, "the work got {work}");
        prop_assert!(share(&records[1..=tasks.len()], end..ms(1300)) > 0.3);
    }

    #[test]
    fn open_requests_that_wait_leave_work_nearly_all_of_its_speed(
        tasks in prop::collection::vec(step(200..=50_000), 1..4),
        (open, has_meter, cores) in (1..10usize, any::<bool>(), cores()),
    ) {
        let scripts = tasks.iter().copied().map(Script::task).chain(repeat_n(Script::stalled_request(), open));
        let scenario = Scenario { has_meter, ..Scenario::new(cores, scripts) };
        let speed = |scenario: &Scenario| share(&scenario.run(secs(2))[..tasks.len()], ms(100)..secs(2));
        let kept = speed(&scenario) / speed(&unpaced(&scenario));
        let fans_out = tasks.iter().any(|step| matches!(step, FanOut(_)));
        prop_assert!(kept > if fans_out { 0.8 } else { 0.88 }, "it kept {kept}");
    }

    #[test]
    fn a_request_that_waits_for_the_work_is_not_held_up_by_its_pauses(
        (step, total) in (step(200..=100_000), length(50_000..=1_000_000)),
        beside in prop::option::of(length(200..=50_000).prop_map(Compute)),
        (awaits_lock, has_meter, cores) in (any::<bool>(), any::<bool>(), cores()),
    ) {
        let awaited = if awaits_lock { Lock } else { Result };
        let work = once(Acquire(Lock)).chain(steps(step, total)).chain([Release(awaited)]);
        let request = Script::request([Acquire(awaited), Compute(us(300))]).from(ms(1));
        let scripts = [request, Script::once(work)].into_iter().chain(beside.map(Script::task));
        assert_not_held_up_by_pauses(&Scenario { has_meter, ..Scenario::new(cores, scripts) });
    }

    #[test]
    fn a_request_that_checkpoints_is_not_held_up_by_itself(
        (step, total) in (step(200..=100_000), length(50_000..=1_000_000)),
        cores in cores(),
    ) {
        assert_not_held_up_by_pauses(&Scenario::new(cores, [Script::request(steps(step, total))]));
    }

    #[test]
    fn requests_that_pile_up_behind_the_work_do_not_hold_it_back(
        (step, total) in (step(200..=10_000), length(300_000..=1_000_000)),
        (gap, cores) in (length(5000..=40_000), cores()),
    ) {
        let request = Script::request([Acquire(Lock), Compute(us(300)), Release(Lock)]);
        let requests = (1..100).map(|index| request.clone().from(gap * index));
        let work = Script::once(once(Acquire(Lock)).chain(steps(step, total)).chain([Release(Lock)]));
        assert_not_held_up_by_pauses(&Scenario::new(cores, requests.chain([work])));
    }

    #[test]
    fn beside_an_open_request_and_a_busy_thread_work_gets_half_after_max_pause(
        step in prop_oneof![length(200..=50_000).prop_map(Compute), length(200..=50_000).prop_map(Block)],
        cores in cores(),
    ) {
        let busy = Script::forever([Compute(secs(10))]);
        let records = Scenario::new(cores, [Script::stalled_request(), busy, Script::task(step)]).run(secs(4));
        prop_assert_eq!(share(&records[2..], ZERO..secs(1)), 0.0);
        let work = share(&records[2..], ms(1200)..secs(4));
        prop_assert!((0.43..0.57).contains(&work), "the work got {work}");
    }

    #[test]
    fn long_requests_that_overlap_leave_work_only_its_minimum_share(
        (request, step) in (length(100_000..=250_000), length(200..=5000)),
    ) {
        let scripts = once(Script::task(Compute(step))).chain(Script::saturation(Compute(request)));
        let work = share(&Scenario::new(1, scripts).run(secs(5))[..1], secs(2)..secs(5));
        prop_assert!((0.07..0.15).contains(&work), "the work got {work}");
    }

    #[test]
    fn the_quiet_after_a_request_that_waited_follows_the_steps(
        step in length(20..=30_000),
        resume_after in prop::option::of(length(100..=40_000)),
        has_backlog in any::<bool>(),
    ) {
        let task = Script::forever([Checkpoint, Acquire(Lock), Compute(step), Release(Lock)]);
        let request = Script::request([Acquire(Lock), Compute(us(300)), Release(Lock)]);
        let mut scenario = Scenario::new(1, [task, request.from(step * 9 / 2)]);
        (scenario.policy.resume_after, scenario.has_backlog) = (resume_after, has_backlog);
        let records = scenario.run(step * 5 + ms(50));
        let by_steps = if step < us(200) { ZERO } else { (step * 10).min(ms(10)) };
        let quiet = records[0].pauses[0].end - records[1].requests[0].end;
        prop_assert_eq!(quiet, resume_after.unwrap_or(by_steps));
    }

    #[test]
    fn requests_that_come_and_go_within_a_step_cause_no_pause_unless_resume_after_is_set(
        step in length(5000..=50_000),
        request in length(10..=900),
    ) {
        let client = Script::forever([Block(step - request), Begin, Block(request), End]);
        let mut scenario = Scenario::new(2, [Script::task(Compute(step)), client.from(step / 2)]);
        prop_assert_eq!(scenario.run(ms(500))[0].pauses.len(), 0);
        scenario.policy.resume_after = Some(step);
        prop_assert!(share(&scenario.run(ms(900))[..1], ms(200)..ms(900)) < 0.1);
    }

    #[test]
    fn waits_for_quiet_take_little_of_the_time_while_due_tasks_have_no_worker(
        (step, tasks) in (length(1000..=5000), 1..4usize),
        seed in any::<u32>(),
    ) {
        let task = Script::forever([Checkpoint, Acquire(Lock), Compute(step), Release(Lock)]);
        let client = Script::client(seed.into(), 200.0, &[Acquire(Lock), Compute(us(300)), Release(Lock)]);
        let work = |has_backlog| {
            let scripts = repeat_n(task.clone(), tasks).chain([client.clone()]);
            let records = Scenario { has_backlog, ..Scenario::new(1, scripts) }.run(secs(2));
            share(&records[..tasks], ms(500)..secs(2))
        };
        let (without, with) = (work(false), work(true));
        prop_assert!(without < 0.6, "{without} and {with}");
        prop_assert!(with > 0.67, "{without} and {with}");
    }

    #[test]
    fn work_that_asks_should_yield_lets_an_old_request_have_its_lock(
        step in length(50..=3000),
        beside in prop::option::of(step(200..=5000)),
        (has_meter, cores) in (any::<bool>(), cores()),
    ) {
        let batch = [Compute(step), SkipUnlessAskedToYield(3), Release(Lock), Checkpoint, Acquire(Lock)];
        let work = Script::once(once(Acquire(Lock)).chain(repeat_n(batch, 10_000).flatten()));
        let queries = repeat_n([Block(ms(11)), Acquire(Lock), Release(Lock)], 10).flatten();
        let request = Script::request(once(Block(ms(100))).chain(queries));
        let scripts = [request, work].into_iter().chain(beside.map(Script::task));
        let records = Scenario { has_meter, ..Scenario::new(cores, scripts) }.run(ms(450));
        let each_wait = latency(&records[0]).saturating_sub(ms(210)) / 10;
        prop_assert!(each_wait <= ms(6) + 3 * step, "{each_wait:?}");
    }

    #[test]
    fn at_saturation_any_work_waits_for_max_pause_and_then_gets_its_share(
        (step, tasks) in (step(200..=100_000), prop_oneof![1..4usize, 4..65usize]),
        min_share in prop_oneof![Just(0.1), 0.1..0.5f64],
        (request, cores) in (young_request(), cores()),
    ) {
        // A step of over a ninth of `max_pause` is more than the share by itself.
        let step = if let FanOut(length) = step { FanOut(length / 2) } else { step };
        // The kernel gives one thread no more than a quarter of a core that three others want.
        let min_share = if let Compute(_) = request { min_share.min(0.2) } else { min_share };
        let scripts = repeat_n(Script::task(step).from(ms(10)), tasks).chain(Script::saturation(request));
        let scenario = Scenario { policy: Policy { min_share, ..Policy::default() }, ..Scenario::new(cores, scripts) };
        let records = &scenario.run(secs(9))[..tasks];
        let mut resumed = Vec::from_iter(records.iter().flat_map(|task| &task.pauses).map(|pause| pause.end));
        resumed.sort();
        prop_assert_eq!(resumed[0], ms(1010));

        // Helpers that compete with requests for the cores get less done than their step is charged.
        let is_crowded = matches!((step, request), (FanOut(_), Compute(_)));
        let work = share(records, secs(1)..secs(9)) / min_share;
        prop_assert!(work < 1.4, "{work} of the share");
        prop_assert!(work > if is_crowded { 0.18 } else { 0.9 }, "{work} of the share");
    }

    #[test]
    fn paused_threads_do_not_wake_for_each_request_of_a_saturated_server(
        (request, tasks) in (length(30..=300), 1..20usize),
    ) {
        let server = Script::forever([Begin, Compute(request), End]);
        let records = Scenario::new(1, once(server).chain(repeat_n(Script::task(Compute(us(100))), tasks))).run(ms(300));
        let sleeps: u32 = records.iter().map(|record| record.sleeps).sum();
        prop_assert!(sleeps < 250, "{sleeps} sleeps");
    }

    #[test]
    fn with_no_share_work_gets_one_step_for_each_max_pause(
        (step, tasks) in (step(200..=20_000), 1..20usize),
        request in young_request(),
    ) {
        let scripts = repeat_n(Script::task(step).from(ms(10)), tasks).chain(Script::saturation(request));
        let mut scenario = Scenario::new(2, scripts);
        scenario.policy = Policy { min_share: 0.0, max_pause: ms(500), ..Policy::default() };
        let records = scenario.run(ms(2400));
        prop_assert_eq!(records[..tasks].iter().map(|task| task.work.len()).sum::<usize>(), 4);
    }

    #[test]
    fn at_saturation_each_of_two_tasks_gets_its_part_whatever_the_other_does(
        steps in [step(200..=5000), step(200..=300_000)],
        (request, cores) in (length(1000..=8000).prop_map(Block), Just(2)),
    ) {
        let tasks = steps.map(|step| Script::task(step).from(ms(10)));
        let records = Scenario::new(cores, tasks.into_iter().chain(Script::saturation(request))).run(secs(13));
        let [first, second] = [0, 1].map(|index| share(&records[index..=index], secs(1)..secs(13)));
        prop_assert!(first > 0.03, "{first} and {second}");
        prop_assert!(second > 0.03, "{first} and {second}");
        prop_assert!(first + second < 0.19, "{first} and {second}");
    }

    #[test]
    fn at_saturation_tasks_that_wait_for_each_other_still_move(
        (stages, step) in (2..5usize, step(100..=10_000)),
        (request, cores) in (length(1000..=8000).prop_map(Block), cores()),
    ) {
        let tasks = Script::pipeline(stages, step).map(|task| task.from(ms(10)));
        let records = Scenario::new(cores, tasks.chain(Script::saturation(request))).run(secs(9));
        let work = share(&records[..stages], secs(1)..secs(9));
        // A step that blocks and then waits for another stage looks like one long wait, which is free.
        let most = if let Compute(_) = step { 0.15 } else { 0.25 };
        let expected = if stages == 2 { 0.02..most } else { 0.005..most };
        prop_assert!(expected.contains(&work), "the work got {work}");
    }

    #[test]
    fn at_saturation_tasks_that_block_for_ever_leave_the_share_to_the_others(
        (blocked, step) in (1..4usize, step(200..=10_000)),
        request in length(1000..=8000).prop_map(Block),
    ) {
        let parents = repeat_n(Script::task(Acquire(Result)).from(ms(10)), blocked);
        let scripts = once(Script::task(step).from(ms(20))).chain(parents).chain(Script::saturation(request));
        let work = share(&Scenario::new(2, scripts).run(secs(7))[..1], secs(3)..secs(7));
        prop_assert!((0.09..0.12).contains(&work), "the work got {work}");
    }
}
