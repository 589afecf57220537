//! What simulated threads do: requests and tasks of each kind.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter};

use support::traffic::arrivals;

use crate::pacing::controller::ThreadKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Semaphore {
    Lock,
    /// Released when some work is done.
    Result,
    /// The items in the channel after this stage of a pipeline.
    Items(usize),
    /// The room in that channel.
    Room(usize),
}

impl Semaphore {
    pub(super) fn initial(self) -> (u32, VecDeque<ThreadKey>) {
        (u32::from(matches!(self, Self::Lock | Self::Room(_))), VecDeque::new())
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Op {
    Compute(Duration),
    /// Waits for something remote, or sleeps.
    Block(Duration),
    /// Waits for a disk.
    Read(Duration),
    /// Waits while other threads compute for this long each.
    FanOut(Duration),
    /// A request starts.
    Begin,
    End,
    Acquire(Semaphore),
    Release(Semaphore),
    Checkpoint,
    /// Skips so many ops, unless `should_yield` is true.
    SkipUnlessAskedToYield(usize),
}

impl Op {
    /// Its nominal length.
    pub(super) fn length(self) -> Duration {
        match self {
            Self::Compute(time) | Self::Block(time) | Self::Read(time) | Self::FanOut(time) => time,
            _ => Duration::ZERO,
        }
    }
}

#[derive(Clone)]
pub(super) struct Script {
    pub(super) start: Duration,
    ops: Arc<[Op]>,
    repeats: bool,
}

impl Script {
    pub(super) fn once(ops: impl IntoIterator<Item = Op>) -> Self {
        Self { start: Duration::ZERO, ops: ops.into_iter().collect(), repeats: false }
    }

    pub(super) fn forever(ops: impl IntoIterator<Item = Op>) -> Self {
        Self { repeats: true, ..Self::once(ops) }
    }

    pub(super) fn from(self, start: Duration) -> Self {
        Self { start, ..self }
    }

    pub(super) fn op(&self, position: usize) -> Option<Op> {
        self.ops.get(if self.repeats { position % self.ops.len() } else { position }).copied()
    }

    /// Endless work with a checkpoint before each step.
    pub(super) fn task(step: Op) -> Self {
        Self::forever([Op::Checkpoint, step])
    }

    /// Tasks that each pass their results on to the next, through a channel with room for one.
    pub(super) fn pipeline(stages: usize, step: Op) -> impl Iterator<Item = Self> {
        use Semaphore::{Items, Room};
        (0..stages).map(move |stage| {
            let mut ops = vec![Op::Checkpoint];
            if stage > 0 {
                ops.extend([Op::Acquire(Items(stage - 1)), Op::Release(Room(stage - 1))]);
            }
            ops.push(step);
            if stage + 1 < stages {
                ops.extend([Op::Acquire(Room(stage)), Op::Release(Items(stage))]);
            }
            Self::forever(ops)
        })
    }

    pub(super) fn request(ops: impl IntoIterator<Item = Op>) -> Self {
        Self::once(iter::once(Op::Begin).chain(ops).chain([Op::End]))
    }

    /// A request whose client has stopped reading.
    pub(super) fn stalled_request() -> Self {
        Self::request([Op::Block(Duration::MAX)])
    }

    /// A client that sends so many requests a second, at random, but one at a time.
    pub(super) fn client(seed: u64, rate: f64, request: &[Op]) -> Self {
        let times =
            Vec::from_iter(iter::once(Duration::ZERO).chain(arrivals(seed, rate)).take(500));
        let gaps = times.windows(2).map(|pair| Op::Block(pair[1] - pair[0]));
        Self::forever(gaps.flat_map(|gap| [&[gap, Op::Begin], request, &[Op::End]].concat()))
    }

    /// Clients that keep a young request in flight at every moment.
    pub(super) fn saturation(request: Op) -> impl Iterator<Item = Self> {
        (0..3).map(move |index| {
            Self::forever([Op::Begin, request, Op::End]).from(request.length() * index / 3)
        })
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {:?}: {:?}", self.start, &self.ops[..self.ops.len().min(8)])
    }
}

/// Steps with a checkpoint before each, that add up to about `total`.
pub(super) fn steps(step: Op, total: Duration) -> impl Iterator<Item = Op> {
    let count = total.div_duration_f64(step.length()).ceil() as usize;
    iter::repeat_n([Op::Checkpoint, step], count).flatten()
}
