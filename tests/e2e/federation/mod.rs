//! Several clusters behind a router.

mod balance;
mod basics;
mod faults;
mod support;

pub(crate) use support::Federation;
