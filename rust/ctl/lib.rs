// SPDX-License-Identifier: GPL-2.0

//! The part of `softibctl` that needs no kernel: topologies and their files.

pub mod netfile;
pub mod topology;
