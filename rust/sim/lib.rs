// SPDX-License-Identifier: GPL-2.0

//! Runs the module's own protocol code on a seeded virtual network, with a virtual clock.
//!
//! An [`Endpoint`] is one queue pair, which a test can step by hand. A [`Simulation`] joins two by
//! a [`Network`] and runs their tasks in random order. A [`Scenario`] adds applications that post a
//! random workload and check what comes of it. A [`Subnet`] is a fabric that a test manages by
//! hand, and a [`Managed`] one has the embedded manager. A network may lead through one that is
//! [`Switched`], and cables may be [`Timed`]. A [`Bottleneck`] is a router that many connections
//! share. [`Machines`] join several managed fabrics by tunnels.

mod application;
mod bottleneck;
pub mod client;
mod credit_loops;
mod endpoint;
mod frame;
mod host;
mod machines;
mod managed;
mod memory;
mod monitor;
mod network;
pub mod routes;
mod scenario;
mod seeds;
mod sharing;
mod simulation;
mod subnet;
mod switched;
mod timed;
mod tree;
mod workload;

pub use bottleneck::Bottleneck;
pub use credit_loops::deadlocked_ports;
pub use endpoint::{Endpoint, Settings, TASKS};
pub use frame::{Crc, Frame, Pieces};
pub use host::{Heap, Host, PostedReceive, PostedSend};
pub use machines::{End, Interruption, Machines};
pub use managed::{Bench, Managed, Mishap};
pub use memory::{Regions, Touch, ALL_ACCESS};
pub use monitor::Monitor;
pub use network::{Network, Weather};
pub use scenario::Scenario;
pub use seeds::{for_each_seed, Random};
pub use simulation::Simulation;
pub use subnet::Subnet;
pub use switched::Switched;
pub use timed::Timed;
pub use tree::{add_stub, Tree};

/// In nanoseconds, the unit of the clock.
pub const MICROSECOND: u64 = 1_000;
/// In nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;
/// In nanoseconds.
pub const SECOND: u64 = 1_000_000_000;
