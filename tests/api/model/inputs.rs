//! The random tasks and operations. All times are whole seconds.

use offpeak::OnDuplicate::{self, Keep, Replace};
use proptest::prelude::*;
use proptest::{collection, option, sample};

const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug)]
pub enum First {
    Default,
    After(i64),
    /// From the wall clock's present time.
    At(i64),
}

/// What one try does.
#[derive(Clone, Copy, Debug)]
pub struct Try {
    pub takes: i64,
    pub fails: bool,
    pub again_in: Option<i64>,
    pub stops: bool,
    pub defers: Option<i64>,
    pub no_retry: bool,
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub name: &'static str,
    pub token: usize,
    pub first: First,
    /// The period, and whether it is a fixed delay.
    pub every: Option<(i64, bool)>,
    pub times: Option<u32>,
    pub until: Option<i64>,
    pub when_idle: Option<(i64, i64)>,
    pub skip_if_late: Option<i64>,
    pub lane: Option<&'static str>,
    pub attempts: u32,
    pub unique: Option<OnDuplicate>,
    /// How long ago the last run was, if there was one.
    pub catch_up: Option<Option<i64>>,
    pub max_delay: Option<i64>,
    pub timeout: Option<i64>,
    /// Used in turn.
    pub tries: Vec<Try>,
}

#[derive(Clone, Debug)]
pub enum Op {
    Spawn(Box<Spec>),
    Cancel(usize),
    CancelToken(usize),
    Pause(usize),
    Resume(usize),
    RunNow(usize),
    RequestStarts,
    RequestEnds,
    Advance(i64),
    Jump(i64),
    StepWall(i64),
    Finish,
}

prop_compose! {
    fn one_try()(
        takes in prop_oneof![Just(0), 0..7i64],
        fails: bool,
        again_in in option::weighted(0.15, 1..9i64),
        stops in prop::bool::weighted(0.05),
        defers in option::weighted(0.2, 1..9i64),
        no_retry in prop::bool::weighted(0.1),
    ) -> Try {
        Try { takes, fails, again_in, stops, defers, no_retry }
    }
}

fn first() -> impl Strategy<Value = First> {
    prop_oneof![
        Just(First::Default),
        (0..9i64).prop_map(First::After),
        (-9..9i64).prop_map(First::At)
    ]
}

prop_compose! {
    pub fn spec()(
        (name, token) in (sample::select(&NAMES[..]), 0..3usize),
        first in first(),
        every in option::of((1..7i64, prop::bool::weighted(0.3))),
        (times, until) in (option::weighted(0.3, 0..5u32), option::weighted(0.3, 0..40i64)),
        when_idle in option::weighted(0.4, (0..5i64, 0..12i64)),
        skip_if_late in option::weighted(0.3, 0..8i64),
        lane in option::weighted(0.3, sample::select(&NAMES[..])),
        (attempts, timeout) in (1..4u32, option::weighted(0.2, 1..5i64)),
        unique in option::weighted(0.6, sample::select(vec![Keep, Replace, Replace])),
        (catch_up, max_delay) in (option::of(option::of(-3..9i64)), option::of(0..9i64)),
        mut tries in collection::vec(one_try(), 1..4),
    ) -> Spec {
        // If a jump passed both the end of a try and its timeout, they would race.
        tries.iter_mut().filter(|it| timeout.is_some() && it.takes > 0).for_each(|it| it.takes = 9999);
        let catch_up = catch_up.filter(|_| every.is_some() && matches!(first, First::Default));
        let max_delay = max_delay.filter(|_| unique == Some(Replace));
        Spec {
            name, token, first, every, times, until, when_idle, skip_if_late, lane, attempts, unique,
            catch_up, max_delay, timeout, tries,
        }
    }
}

pub fn op() -> impl Strategy<Value = Op> {
    let task = || 0..99usize;
    prop_oneof![
        10 => spec().prop_map(|spec| Op::Spawn(Box::new(spec))),
        2 => task().prop_map(Op::Cancel),
        1 => (0..3usize).prop_map(Op::CancelToken),
        2 => task().prop_map(Op::Pause),
        3 => task().prop_map(Op::Resume),
        3 => task().prop_map(Op::RunNow),
        3 => Just(Op::RequestStarts),
        5 => Just(Op::RequestEnds),
        12 => (1..9i64).prop_map(Op::Advance),
        2 => (1..20i64).prop_map(Op::Jump),
        1 => prop_oneof![4 => (-20..20i64).prop_map(Op::StepWall), 1 => Just(Op::Finish)],
    ]
}
