// SPDX-License-Identifier: GPL-2.0

//! The caller's execution context and CPUs.

use kernel::cpu::CpuId;

use super::{bindings, lock::BottomHalvesOff};

/// Returns the current CPU, and another that the current task may run on if there is one.
/// Successive calls cycle through the others.
pub(crate) fn current_and_another() -> [u32; 2] {
    let _off = BottomHalvesOff::new();
    let current = CpuId::current().as_u32();
    // SAFETY: The call keeps its place in a per-CPU variable, and we cannot leave this CPU.
    let mut allowed = (0..2).map(|_| unsafe { bindings::softib_next_allowed_cpu() });
    [
        current,
        allowed.find(|&cpu| cpu != current).unwrap_or(current),
    ]
}

/// Returns whether the caller runs on behalf of a user program, and not in an interrupt or a kernel
/// thread.
pub(crate) fn in_program() -> bool {
    // SAFETY: There is no precondition.
    unsafe { bindings::softib_in_program() }
}

/// Returns whether packets wait in the network stack's backlog queue of `cpu`.
pub(crate) fn has_backlog(cpu: u32) -> bool {
    // SAFETY: The number is below `nr_cpu_ids`, so the CPU has its per-CPU variables.
    CpuId::from_u32(cpu).is_some() && unsafe { bindings::softib_backlog_is_scheduled(cpu) }
}

/// Returns how many received packets `cpu` has processed: `softnet_data::processed`.
pub(crate) fn packets_processed(cpu: u32) -> u32 {
    // SAFETY: The number is below `nr_cpu_ids`, so the CPU has its per-CPU variables.
    CpuId::from_u32(cpu).map_or(0, |_| unsafe { bindings::softib_softnet_processed(cpu) })
}
