//! The ways for work to give way: offpeak's, and those that people write without it. The demo uses them
//! too.

use std::thread;
use std::time::Instant;

use offpeak::{Context, TaskResult};
use serde::{Deserialize, Serialize};
use support::{ms, secs};

/// How the work gives way.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pacing {
    NoWork,
    Unpaced,
    Nice,
    /// 40 ms on, and 40 ms off.
    DutyCycle,
    /// Jobs of 100 ms, each of which waits up to a second for 20 ms of quiet, and runs to its end.
    WaitForIdle,
    Checkpoint,
    /// `checkpoint` and `lower_priority`.
    Lowered,
}

impl Pacing {
    /// Does `step` again and again, until the task is cancelled.
    pub fn work(self, ctx: &Context, step: impl Fn()) -> TaskResult {
        let run_for = |length| {
            let start = Instant::now();
            while start.elapsed() < length {
                step();
            }
        };
        if matches!(self, Self::Nice | Self::Lowered) {
            ctx.lower_priority();
        }
        while !ctx.is_cancelled() {
            match self {
                Self::NoWork | Self::Unpaced | Self::Nice => step(),
                Self::DutyCycle => {
                    run_for(ms(40));
                    thread::sleep(ms(40));
                }
                Self::WaitForIdle => {
                    let _ = ctx.scheduler().wait_for_idle(ctx.cancel_token(), ms(20), secs(1));
                    run_for(ms(100));
                }
                Self::Checkpoint | Self::Lowered => {
                    ctx.checkpoint()?;
                    step();
                }
            }
        }
        Ok(())
    }
}
