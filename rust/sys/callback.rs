// SPDX-License-Identifier: GPL-2.0

//! Deferred work, whatever runs it.

/// What a [`Tasklet`](super::tasklet::Tasklet), a [`Timer`](super::timer::Timer) or a
/// [`Work`](super::work::Work) does. It borrows nothing, since it still runs if its owner is forgotten.
pub(crate) trait Callback: Send + Sync + 'static {
    fn call(&self);
}
