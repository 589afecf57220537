//! The plain data that the API takes and returns.

pub(crate) mod error;
pub(crate) mod events;
pub(crate) mod gauges;
pub(crate) mod info;
pub(crate) mod name;
pub(crate) mod stats;
