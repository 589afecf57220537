//! Calls into users' code that must not unwind into ours: destructors, `Display` and the logger.
//!
//! None of these may be called under a lock, because that code can call back in.

use std::any::Any;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{iter, mem};

/// Ends a chain of sources that runs in a circle.
const LONGEST_CHAIN: usize = 100;

/// Runs `call`, and turns a panic into its message.
#[inline]
pub(crate) fn catch<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).map_err(message_of)
}

#[cold]
fn message_of(payload: Box<dyn Any + Send>) -> String {
    let message = match (payload.downcast_ref::<&str>(), payload.downcast_ref::<String>()) {
        (Some(text), _) => (*text).to_owned(),
        (_, Some(text)) => text.clone(),
        _ => "a panic whose payload is not text".to_owned(),
    };
    // A payload's destructor can panic with another such payload, without end.
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        mem::forget(second);
    }
    message
}

/// Spells out an error with its chain of sources, and drops it.
pub(crate) fn describe(error: Box<dyn Error + Send + Sync>) -> String {
    let text = catch(|| {
        let chain = iter::successors(Some(&*error as &dyn Error), |&link| link.source());
        let links: Vec<_> = chain.take(LONGEST_CHAIN).map(ToString::to_string).collect();
        links.join(": ")
    });
    let _ = catch(|| drop(error));
    text.unwrap_or_else(|panic| format!("an error that panicked when displayed: {panic}"))
}

/// Logs under the target `offpeak`, and survives a logger that panics. The level is the name of a
/// [`log::Level`], or `level = ` and an expression.
macro_rules! log_safely {
    ($level:ident, $($message:tt)+) => {
        $crate::util::contain::log_safely!(level = log::Level::$level, $($message)+)
    };
    (level = $level:expr, $($message:tt)+) => {
        if $level <= log::max_level() {
            let _ = $crate::util::contain::catch(|| log::log!(target: "offpeak", $level, $($message)+));
        }
    };
}
pub(crate) use log_safely;

/// Escapes control characters, so that users' text cannot forge a line in a log.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}
