//! Adapters, which keep a request counted for as long as its response takes. They use only the public
//! API.

mod body;
mod counted;
#[cfg(feature = "rouille")]
pub mod rouille;
#[cfg(any(feature = "rouille", feature = "tiny_http"))]
mod supervisor;
#[cfg(feature = "tiny_http")]
pub mod tiny_http;

pub use body::GuardedBody;
pub use counted::Counted;
