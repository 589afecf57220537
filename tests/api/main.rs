//! The documented rules, through the public API: on the manual clock, and on loopback servers.

mod both_clocks;
mod cancel;
mod catch_up;
#[cfg(target_os = "linux")]
mod children;
mod clock;
#[cfg(feature = "cron")]
mod cron;
mod defer;
mod finish;
mod held_by;
mod helpers;
mod holds;
mod idle;
mod limits;
mod model;
mod pacing;
mod progress;
mod reentry;
mod repeat;
mod replace;
mod retry;
mod rig;
mod schedule;
mod seeing;
#[cfg(all(feature = "rouille", feature = "tiny_http"))]
mod servers;
mod shutdown;
#[cfg(feature = "status")]
mod status;
mod steering;
mod throttle;
mod timeout;
mod timers;
mod unique;
mod waits;
