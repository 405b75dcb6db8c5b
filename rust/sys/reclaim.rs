// SPDX-License-Identifier: GPL-2.0

//! Freeing after an RCU grace period, without waiting for one.

use kernel::{prelude::*, sync::Arc, types::Opaque};

use super::{bindings, compat::rcu_barrier};

/// A guard that keeps the module's code loaded for the RCU callbacks that were queued through it.
///
/// Dropping it sleeps until they have run, so a module should have only one.
pub(crate) struct Reclaimer(());

/// A value that a [`Reclaimer`] can free.
#[repr(C)]
pub(super) struct Reclaimable<T> {
    head: Opaque<bindings::callback_head>,
    pub(super) value: T,
}

impl<T> Reclaimable<T> {
    pub(super) fn new(value: T) -> Self {
        let head = Opaque::uninit();
        Self { head, value }
    }
}

impl Reclaimer {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self(()), GFP_KERNEL)?)
    }

    /// Sleeps until all that has been retired so far has been dropped.
    pub(crate) fn flush(&self) {
        rcu_barrier();
    }

    /// Drops `node` after a grace period, in a softirq.
    ///
    /// # Safety
    ///
    /// `node` is a `KBox` that the caller gives up, and that only current RCU readers can still
    /// reach.
    pub(super) unsafe fn retire<T: Send + 'static>(&self, node: *mut Reclaimable<T>) {
        /// # Safety
        ///
        /// `head` starts a `KBox<Reclaimable<T>>` that nobody else can reach.
        unsafe extern "C" fn free<T>(head: *mut bindings::callback_head) {
            // SAFETY: By the safety requirements `head` starts a `KBox<Reclaimable<T>>` that is
            // ours alone.
            drop(unsafe { KBox::from_raw(head.cast::<Reclaimable<T>>()) });
        }

        // SAFETY: The head starts the node, and after the grace period no reader is left. Our
        // destructor waits for the callback.
        unsafe { bindings::call_rcu(node.cast(), Some(free::<T>)) };
    }
}

impl Drop for Reclaimer {
    fn drop(&mut self) {
        self.flush();
    }
}
