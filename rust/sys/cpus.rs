// SPDX-License-Identifier: GPL-2.0

//! Where the caller runs, and may run.

use super::bindings;

/// A CPU that the current task may run on. Successive calls go round all of them.
pub(crate) fn next_allowed() -> u32 {
    // SAFETY: There is no precondition.
    unsafe { bindings::softib_next_allowed_cpu() }
}

/// Whether the caller runs on behalf of a program, and not in an interrupt or a kernel thread.
pub(crate) fn in_program() -> bool {
    // SAFETY: There is no precondition.
    unsafe { bindings::softib_in_program() }
}
