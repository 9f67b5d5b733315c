//! The process's side of the control socket. `crate::control` is the other side.
//!
//! A [`listener`] or `watch::attach` accepts a connection. [`session`] answers its requests, in the format of [`wire`].
//! [`freeze`] answers the one for a frozen copy of the process.

mod freeze;
pub(crate) mod listener;
pub(super) mod session;
pub(crate) mod wire;
