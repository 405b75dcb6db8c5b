// SPDX-License-Identifier: GPL-2.0

//! All that differs between the kernel series. Each has a file here that gives the same items, and
//! Kbuild picks one.

#[cfg(not(linux_7_2))]
mod latest;
#[cfg(linux_7_2)]
mod linux_7_2;

#[cfg(not(linux_7_2))]
pub(crate) use latest::*;
#[cfg(linux_7_2)]
pub(crate) use linux_7_2::*;
