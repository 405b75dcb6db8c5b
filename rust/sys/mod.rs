// SPDX-License-Identifier: GPL-2.0

//! The kernel's C interfaces, wrapped so that safe code cannot misuse them. All of the module's
//! `unsafe` code is here.
//!
//! As in the `kernel` crate, the types do not track whether the caller may sleep. Whatever sleeps
//! says so in its documentation.

pub(crate) mod atomic;
mod bindings;
pub(crate) mod callback;
pub(crate) mod compat;
pub(crate) mod cpus;
pub(crate) mod crc;
pub(crate) mod deadline;
mod hazard;
pub(crate) mod lock;
pub(crate) mod misc;
pub(crate) mod net;
pub(crate) mod notifier;
pub(crate) mod owner;
pub(crate) mod parameter;
pub(crate) mod plain;
pub(crate) mod process;
pub(crate) mod random;
pub(crate) mod rcu_list;
pub(crate) mod reclaim;
pub(crate) mod region;
pub(crate) mod shared;
pub(crate) mod table;
pub(crate) mod tasklet;
pub(crate) mod timer;
pub(crate) mod trace;
pub(crate) mod uapi;
pub(crate) mod verbs;
pub(crate) mod work;
