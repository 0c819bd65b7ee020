//! The shared store, with real processes and real files.

#[path = "../support/mod.rs"]
mod support;

mod damage;
mod deaths;
mod files;
mod kills;
mod processes;
mod stops;
