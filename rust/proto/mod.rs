// SPDX-License-Identifier: GPL-2.0

//! The protocol: no `unsafe`, no I/O and no clock, so that the same files run in the kernel and in
//! the simulator.

#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

pub mod check;
pub mod congestion;
pub mod counter;
pub mod fabric;
pub mod fifo;
pub mod inject;
pub mod limits;
pub mod list;
pub mod permutation;
mod random;
pub mod reason;
pub mod ring;
pub mod scheduling;
pub mod sm;
pub mod time;
pub mod transport;
pub mod wire;
