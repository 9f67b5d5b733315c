//! `/metrics` for Prometheus, and `/debug/pprof/heap` for pprof and its scrapers.
//!
//! [`serve`] answers both on a port of its own, as `HEAPTALLY_HTTP=9464` does
//! with no code. [`metrics`] and [`pprof`] mount them in your own server.
//!
//! ```
//! heaptally::install!();
//!
//! # fn main() -> std::io::Result<()> {
//! let server = heaptally::http::serve(0)?;
//! println!("go tool pprof http://{}/debug/pprof/heap", server.address());
//! server.stop();
//! # Ok(())
//! # }
//! ```

mod accept;
mod clients;
mod routes;
mod server;

pub use routes::{Response, heap_profile, metrics, pprof};
pub use server::{Server, serve, serve_on};
