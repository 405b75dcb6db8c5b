// SPDX-License-Identifier: GPL-2.0

//! The part of `softibctl` that needs no kernel: topologies, and the files that users write.

pub mod config;
pub mod netfile;
pub mod profile;
pub mod text;
pub mod topology;
pub mod units;
