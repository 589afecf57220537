//! Stand-ins for work of a known size.

use std::time::{Duration, Instant};

use crate::us;

/// Computes for `length`, not counting the time in which another thread has the core. It makes no
/// system call, which would give the kernel a chance to switch threads.
pub fn compute(length: Duration) {
    let (mut done, mut last) = (Duration::ZERO, Instant::now());
    while done < length {
        let now = Instant::now();
        done += (now - last).min(us(10));
        last = now;
    }
}
