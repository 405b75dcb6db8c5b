// SPDX-License-Identifier: GPL-2.0

//! The parts of softib that also build outside the kernel, for the simulator and for unit tests.

#![cfg_attr(not(test), no_std)]

pub mod proto;
