// SPDX-License-Identifier: GPL-2.0

//! The driver: joins the protocol to the kernel, in safe code.

#![forbid(unsafe_code)]

mod abi;
mod control;
mod counters;
mod cq;
pub(crate) mod exclusion;
mod hca;
mod keys;
mod multicast;
mod per_cpu;
mod qp;
pub(crate) mod registry;
mod ring;
pub(crate) mod roce;
mod srq;

use kernel::{alloc::AllocError, prelude::*};

use crate::proto::fifo::Storage;

/// Memory for the protocol's queues, charged to the caller's cgroup. Freeing it may sleep.
struct Accounted;

impl Storage for Accounted {
    type Array<T> = KVVec<T>;
    type Error = AllocError;

    fn array<T: Clone>(value: T, len: usize) -> Result<KVVec<T>, AllocError> {
        KVVec::from_elem(value, len, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)
    }
}
