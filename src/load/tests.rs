//! The manual clock keeps every request young in a scheduler, so ages are tested here.

use std::sync::Arc;

use proptest::prelude::*;
use support::{ms, us};

use super::*;
use crate::ManualClock;
use crate::clock::Clock;

const PATIENCE: Duration = ms(50);

struct Rig {
    clock: ManualClock,
    activity: Arc<Activity>,
}

impl Rig {
    fn new(patience: Duration) -> Self {
        let clock = ManualClock::new();
        let env = Arc::new(Environment::new(Clock::new(Some(clock.clone()))));
        let activity = Arc::new(Activity::new(env, patience));
        Self { clock, activity }
    }

    fn request(&self, kind: Kind) -> RequestGuard {
        RequestGuard::new(self.activity.clone(), kind)
    }

    fn snapshot_after(&self, time: Duration) -> Snapshot {
        self.clock.jump(time);
        self.activity.snapshot(self.activity.env.clock.now()).0
    }

    /// Whether there are young and old requests.
    fn ages_after(&self, time: Duration) -> (bool, bool) {
        let snapshot = self.snapshot_after(time);
        (snapshot.has_young, snapshot.old.is_some())
    }

    fn old_request(&self) -> RequestGuard {
        let request = self.request(Kind::Full);
        self.snapshot_after(PATIENCE);
        self.snapshot_after(PATIENCE);
        request
    }
}

#[test]
fn only_the_last_end_broadcasts_and_only_to_those_who_asked() {
    let Rig { activity, .. } = Rig::new(PATIENCE);
    let listeners = Waiters::ALL.map(|waiters| activity.event(waiters).listen());
    let notified = || listeners.each_ref().map(|listener| listener.is_notified());
    assert!(!activity.notify_at_zero(Waiters::Workers));
    activity.request_started();
    activity.request_started();
    assert!(activity.notify_at_zero(Waiters::Sleepers));
    activity.request_ended();
    assert_eq!(notified(), [false, false, false]);
    activity.request_ended();
    assert_eq!(notified(), [true, false, false]);
}

#[test]
fn pacers_are_woken_by_the_end_of_a_young_request_beside_an_old_one() {
    for (kind, dated) in [(Kind::Full, false), (Kind::Full, true), (Kind::Light, false)] {
        let rig = Rig::new(PATIENCE);
        let (_old, young) = (rig.old_request(), rig.request(kind));
        if dated {
            rig.snapshot_after(ms(1));
        }
        let listeners = Waiters::ALL.map(|waiters| rig.activity.event(waiters).listen());
        rig.activity.notify_pacers_at_end();
        assert!(rig.activity.notify_at_zero(Waiters::Sleepers));
        drop(young);
        assert_eq!(listeners.map(|listener| listener.is_notified()), [false, false, true]);
    }
}

#[test]
fn a_request_is_old_once_patience_has_passed_since_it_was_first_seen() {
    for kind in [Kind::Full, Kind::Light] {
        let rig = Rig::new(PATIENCE);
        let request = rig.request(kind);
        assert_eq!(rig.snapshot_after(ms(7)).ages_change_at, Some(Time::ZERO + ms(57)));
        assert_eq!(rig.ages_after(PATIENCE - us(1)), (true, false));
        assert_eq!(rig.ages_after(us(1)), (false, true));
        drop(request);
        assert_eq!(rig.ages_after(us(1)), (false, false));
    }
}

#[test]
fn endless_patience_keeps_requests_young_and_asks_for_no_further_look() {
    let rig = Rig::new(Duration::MAX);
    let _request = rig.old_request();
    assert_eq!(rig.snapshot_after(ms(1)).ages_change_at, Some(Time::NEVER));
    assert_eq!(rig.ages_after(ms(1_000_000)), (true, false));
}

#[test]
fn an_end_with_no_guard_ends_a_young_request_if_there_is_one() {
    for dated in [false, true] {
        let rig = Rig::new(PATIENCE);
        std::mem::forget(rig.old_request());
        rig.activity.request_started();
        if dated {
            rig.snapshot_after(ms(1));
        }
        rig.activity.request_ended();
        assert_eq!(rig.ages_after(ms(1)), (false, true));
        assert_eq!(rig.snapshot_after(ms(1)).last_old_end, None);
        rig.activity.request_ended();
        assert_eq!(rig.activity.in_flight(), 0);
    }
}

#[test]
fn a_snapshot_says_when_the_old_requests_became_old_and_when_one_last_ended() {
    let rig = Rig::new(PATIENCE);
    let [_first, _second, _third, fourth] = [(); 4].map(|()| rig.old_request());
    drop(fourth);
    let Snapshot { old, last_old_end, .. } = rig.snapshot_after(ms(1));
    let OldRequests { first, before_latest, latest } = old.unwrap();
    let times = [Some(first), before_latest, Some(latest), last_old_end];
    assert_eq!(times, [100, 200, 300, 400].map(|millis| Some(Time::ZERO + ms(millis))));
}

#[test]
fn requests_are_timed_only_on_demand_and_only_while_that_is_cheap() {
    let rig = Rig::new(Duration::MAX);
    let time_one = |length| {
        let request = rig.request(Kind::Full);
        let during = rig.snapshot_after(length).undated_time;
        drop(request);
        let after = rig.snapshot_after(ms(1));
        assert_eq!(during, after.undated_time);
        (after.last_length, after.undated_time)
    };
    assert_eq!(time_one(ms(1)), (ms(0), ms(0)));
    rig.activity.set_timed(true);
    assert_eq!(time_one(ms(2)), (ms(2), ms(2)));
    assert_eq!(time_one(us(2)), (us(2), us(2002)));
    assert_eq!(time_one(us(2998)), (us(2998), ms(5)));
    assert_eq!(time_one(us(1)), (us(1), us(5001)));
    assert_eq!(time_one(ms(4)).1, us(5001));
}

#[test]
fn a_request_that_is_dated_counts_until_then_and_has_no_length() {
    let rig = Rig::new(PATIENCE);
    rig.activity.set_timed(true);
    let request = rig.request(Kind::Full);
    rig.snapshot_after(ms(7));
    rig.clock.jump(ms(5));
    drop(request);
    let Snapshot { undated_time, last_length, .. } = rig.snapshot_after(ms(1));
    assert_eq!((undated_time, last_length), (ms(7), Duration::ZERO));
}

#[test]
fn a_request_that_is_dated_before_it_starts_the_stopwatch_does_not_leave_it_running() {
    let rig = Rig::new(PATIENCE);
    let _request = rig.old_request();
    rig.activity.set_timed(true);
    // The second half of the request's start, by a thread that had lost the core.
    rig.activity.full.stopwatch.start(&rig.activity.env.clock);
    assert_eq!(rig.snapshot_after(ms(5)).undated_time, Duration::ZERO);
}

#[test]
fn thousands_of_open_requests_are_counted_exactly_while_the_epoch_wraps() {
    let rig = Rig::new(PATIENCE);
    let mut requests = Vec::from_iter((0..3000).map(|_| rig.old_request()));
    fastrand::Rng::with_seed(1).shuffle(&mut requests);
    while let Some(request) = requests.pop() {
        assert_eq!(rig.activity.in_flight(), requests.len() + 1);
        assert_eq!(rig.ages_after(ms(1)), (false, true));
        drop(request);
    }
    assert!(!rig.activity.traffic().busy);
}

#[derive(Clone, Debug)]
enum Step {
    Guard,
    Drop(usize),
    Started,
    Ended,
    Wait(u64),
}

fn steps(with_pairs: bool) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        2 => Just(Step::Guard),
        2 => any::<usize>().prop_map(Step::Drop),
        u32::from(with_pairs) => Just(Step::Started),
        u32::from(with_pairs) => Just(Step::Ended),
        3 => (0..30u64).prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 0..100)
}

proptest! {
    #![proptest_config(support::seeded())]

    #[test]
    fn counts_and_ages_agree_with_a_list(steps in any::<bool>().prop_flat_map(steps)) {
        let rig = Rig::new(PATIENCE);
        let has_pairs = steps.iter().any(|step| matches!(step, Step::Started));
        let (mut guards, mut pairs) = (Vec::new(), 0);
        for step in steps {
            match step {
                Step::Guard => guards.push((rig.request(Kind::Full), rig.clock.elapsed())),
                Step::Drop(index) if !guards.is_empty() => _ = guards.remove(index % guards.len()),
                Step::Started => {
                    rig.activity.request_started();
                    pairs += 1;
                }
                Step::Ended if pairs > 0 => {
                    rig.activity.request_ended();
                    pairs -= 1;
                }
                Step::Wait(millis) => (0..millis).for_each(|_| _ = rig.snapshot_after(ms(1))),
                Step::Drop(_) | Step::Ended => {}
            }
            prop_assert_eq!(rig.activity.in_flight(), guards.len() + pairs);
            prop_assert_eq!(rig.activity.traffic().busy, guards.len() + pairs > 0);
            if !has_pairs {
                let (young, old) = rig.ages_after(Duration::ZERO);
                let ages = || guards.iter().map(|(_, start)| rig.clock.elapsed() - *start);
                let (earliest, latest) = (PATIENCE, PATIENCE + ms(7));
                prop_assert!(young || ages().all(|age| age >= earliest));
                prop_assert!(!young || ages().any(|age| age < latest));
                prop_assert!(old || ages().all(|age| age < latest));
                prop_assert!(!old || ages().any(|age| age >= earliest));
            }
        }
    }
}
