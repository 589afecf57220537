//! When tasks are due. These rules take the time as an argument and return a decision or a deadline: nothing here
//! locks, sleeps, starts a thread or reads a clock.

#[cfg(feature = "cron")]
pub(crate) mod cron;
pub(crate) mod options;
pub(crate) mod plan;
pub(crate) mod repeat;
pub(crate) mod requirements;
pub(crate) mod retry;
