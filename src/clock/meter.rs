//! Who had the CPU during a stretch of time.

use std::sync::LazyLock;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use cpu_time::{ProcessTime, ThreadTime};

use crate::rules::pacing::Usage;

static CORES: LazyLock<u32> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |cores| cores.get() as u32));

pub(crate) struct Meter {
    thread: ThreadId,
    at: Instant,
    own_cpu: Duration,
    all_cpu: Duration,
}

impl Meter {
    pub(super) fn start() -> Option<Self> {
        Some(Self {
            thread: thread::current().id(),
            at: Instant::now(),
            all_cpu: ProcessTime::try_now().ok()?.as_duration(),
            own_cpu: ThreadTime::try_now().ok()?.as_duration(),
        })
    }

    /// `None` on another thread than the one that started it.
    pub(crate) fn read(self) -> Option<Usage> {
        let end = Self::start().filter(|end| end.thread == self.thread)?;
        let own_cpu = end.own_cpu.saturating_sub(self.own_cpu);
        let other_cpu = end.all_cpu.saturating_sub(self.all_cpu + own_cpu) / *CORES;
        Some(Usage { length: end.at - self.at, own_cpu, other_cpu })
    }
}
