// SPDX-License-Identifier: GPL-2.0

//! Tasklets. Moving to BH workqueues would change this file alone.

use kernel::{prelude::*, types::Opaque};

use super::{
    bindings,
    callback::{Callback, CallbackCell},
};

/// A tasklet. Dropping it sleeps until it is neither scheduled nor running.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub(crate) struct Tasklet<C: Callback> {
    #[pin]
    raw: Opaque<bindings::tasklet_struct>,
    callback: CallbackCell<C>,
}

// SAFETY: A tasklet may be scheduled and killed from any thread, and the callback is thread-safe.
unsafe impl<C: Callback> Send for Tasklet<C> {}
// SAFETY: Several threads may schedule a tasklet at once, and a `Callback` is `Sync`.
unsafe impl<C: Callback> Sync for Tasklet<C> {}

impl<C: Callback> Tasklet<C> {
    pub(crate) fn new(callback: C) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and is the first field of a `Self`, as `run`
            // needs.
            raw <- Opaque::ffi_init(|slot| unsafe { bindings::tasklet_setup(slot, Some(Self::run)) }),
            callback: CallbackCell::new(callback),
        })
    }

    /// Schedules the callback. May be called in any context.
    pub(crate) fn schedule(&self) {
        // SAFETY: The tasklet is initialised and pinned, and `drop` waits for it.
        unsafe { bindings::softib_tasklet_schedule(self.raw.get()) };
    }

    /// # Safety
    ///
    /// `raw` starts a `Self` that has not yet been killed.
    unsafe extern "C" fn run(raw: *mut bindings::tasklet_struct) {
        // SAFETY: The callback is dropped only after `tasklet_kill`, which waits for us.
        let callback = unsafe { &(*raw.cast::<Self>()).callback };
        callback.get().call();
    }
}

#[pinned_drop]
impl<C: Callback> PinnedDrop for Tasklet<C> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The tasklet is initialised, and nobody has a reference to schedule it again.
        unsafe { bindings::tasklet_kill(self.raw.get()) };
    }
}
