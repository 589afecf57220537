//! How long a million tasks can hold up another thread's `spawn`, `cancel` or `stats`.

mod common;

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use common::Target::AtMost;
use common::{in_new_process, in_turn, judge, order_from_parent, section};
use offpeak::{CancelToken, ManualClock, OnDuplicate, Scheduler, TaskBuilder};
use support::samples::Samples;
use support::{ms, secs, us};

const MILLION: u64 = 1_000_000;
const HOUR: Duration = secs(3600);
const ZERO: Duration = Duration::ZERO;

/// The manual clock makes things happen to all tasks at once, and waits until they have.
struct Rig {
    scheduler: Scheduler,
    clock: ManualClock,
    crowd: CancelToken,
}

impl Rig {
    fn add(&self, options: impl Fn(TaskBuilder<'_>, u64) -> TaskBuilder<'_>) {
        for number in 0..MILLION {
            let task = self.scheduler.task(&self.crowd, number.to_string());
            options(task, number).spawn(|_| Ok(())).unwrap();
        }
    }

    fn wall_in(&self, time: Duration) -> SystemTime {
        self.clock.wall() + time
    }
}

type Case = fn(&Rig);

/// Each includes adding the tasks, and the shutdown at the end.
const CASES: [(&str, Case); 10] = [
    ("none: the machine's own noise", |_| thread::sleep(secs(2))),
    ("come due within 1 ms, and run", |rig| {
        rig.add(|task, _| task.after(HOUR + Duration::from_nanos(fastrand::u64(..MILLION))));
        rig.clock.jump(2 * HOUR);
    }),
    ("are held, then reach max_wait", |rig| {
        let _request = rig.scheduler.request();
        rig.add(|task, _| task.after(HOUR).when_idle(ZERO, HOUR));
        rig.clock.advance(2 * HOUR);
    }),
    ("find quiet, each with its own window", |rig| {
        let request = rig.scheduler.request();
        rig.add(|task, number| task.when_idle(Duration::from_nanos(number), HOUR));
        rig.clock.advance(ZERO);
        drop(request);
        rig.clock.jump(secs(1));
    }),
    ("pass their `until`", |rig| {
        let until = rig.wall_in(HOUR);
        rig.add(|task, _| task.when_idle(9 * HOUR, 9 * HOUR).until(until));
        rig.clock.jump(2 * HOUR);
    }),
    ("are unique, and are listed", |rig| {
        rig.add(|task, _| task.after(HOUR).unique(OnDuplicate::Keep));
        assert!(rig.scheduler.tasks().len() >= MILLION as usize);
    }),
    ("are shown on the status page", |rig| {
        rig.add(|task, _| task.after(HOUR));
        assert!(rig.scheduler.status_html().contains("not shown"));
    }),
    ("are cancelled by their token", |rig| {
        rig.add(|task, _| task.after(HOUR));
        rig.crowd.cancel();
    }),
    ("have a child token each, and are cancelled", |rig| {
        for _ in 0..MILLION {
            rig.scheduler.task(&rig.crowd.child(), "a").after(HOUR).spawn(|_| Ok(())).unwrap();
        }
        rig.crowd.cancel();
    }),
    ("follow cron, and the clock is corrected", |rig| {
        for _ in 0..MILLION {
            let task = rig.scheduler.task(&rig.crowd, "a").cron("0 3 * * *").in_zone("UTC");
            task.spawn(|_| Ok(())).unwrap();
        }
        rig.clock.set_wall(rig.clock.wall() - 100 * HOUR);
    }),
];

/// In milliseconds. The other thread's token is a sibling of the crowd's.
fn longest_holdup(case: Case) -> f64 {
    let (clock, root) = (ManualClock::new(), CancelToken::new());
    let scheduler = Scheduler::builder().clock(clock.clone()).build();
    let (rig, own) = (Rig { scheduler, clock, crowd: root.child() }, root.child());
    thread::scope(|scope| {
        let crowd = scope.spawn(|| {
            case(&rig);
            rig.scheduler.shutdown();
        });
        let mut longest = ZERO;
        while !crowd.is_finished() {
            let start = Instant::now();
            let task = rig.scheduler.task(&own, "other").after(900 * HOUR).spawn(|_| Ok(()));
            drop((task.map(|task| task.cancel()), rig.scheduler.stats()));
            longest = longest.max(start.elapsed());
            thread::sleep(us(200));
        }
        longest.div_duration_f64(ms(1))
    })
}

fn main() {
    if let Some(index) = order_from_parent() {
        let (_, case) = CASES[index.parse::<usize>().unwrap()];
        return println!("{:?}", [longest_holdup(case)]);
    }
    if section("holdups", "the longest spawn + cancel + stats, in ms, while a million tasks...") {
        let indices = Vec::from_iter(0..CASES.len());
        let longest = in_turn(3, &indices, |index, _| in_new_process(&index.to_string())[0]);
        for ((name, _), longest) in CASES.iter().zip(longest) {
            judge(name, &Samples(longest), AtMost(10.0));
        }
    }
}
