// SPDX-License-Identifier: GPL-2.0

//! The driver: joins the protocol to the kernel, in safe code.
//!
//! The parts are declared from the bottom up. Each imports only those before it, which `make lint`
//! checks. Whatever a part must call in a higher one is a trait that it defines itself.

#![forbid(unsafe_code)]

// Helpers.
mod environment;
mod failures;
mod per_cpu;

mod bulk_cpus;
mod quota;
mod ring;

// The WQE and CQE layouts, and counters.
mod abi;
mod counters;

// The verbs objects that no packet is addressed to.
mod cq;
mod pd;

mod mr;
mod srq;
mod traffic;

// The link interface.
mod link;

// Its two implementations.
mod fabric;
mod roce;

mod any_link;

// Captures and fault rules, which wrap the link interface.
mod tap;

pub(crate) mod hca;

pub(crate) mod qp;

// What users and the kernel call.
mod control;
mod verbs;

pub(crate) mod link_types;

#[cfg(CONFIG_CONFIGFS_FS)]
pub(crate) mod configfs;
pub(crate) mod exclusion;
