// SPDX-License-Identifier: GPL-2.0

//! The fuzz targets. Each is a function over bytes, which panics if an invariant breaks.
//!
//! `libfuzzer/` wraps them for cargo-fuzz, and `tests/` gives each a quick pass of seeded bytes.

mod input;
mod management;
mod queue_pair;
mod topology;
mod tunnel;

pub use management::{agents, queries, sweeps, tables};
pub use queue_pair::{packets, requests, rules};
pub use topology::topologies;
pub use tunnel::tunnels;
