// SPDX-License-Identifier: GPL-2.0

//! A timer that is re-armed often. The `kernel` crate's `HrTimer` is started once, through a handle
//! whose replacement cancels it and waits.

use kernel::{prelude::*, types::Opaque};

use super::{
    bindings,
    callback::{Callback, CallbackCell},
    compat::HRTIMER_NORESTART,
};

const MODE: bindings::hrtimer_mode = bindings::hrtimer_mode_HRTIMER_MODE_ABS_SOFT;
/// The timer slack, which lets nearby timers share an interrupt.
const SLACK_NS: u64 = 10_000;

/// Returns the time on the monotonic clock, in nanoseconds.
pub(crate) fn now() -> u64 {
    // SAFETY: There is no precondition outside of NMIs.
    unsafe { bindings::ktime_get() as u64 }
}

/// Returns the wall-clock time, in nanoseconds since 1970.
pub(crate) fn wall_clock() -> u64 {
    // SAFETY: There is no precondition outside of NMIs.
    unsafe { bindings::ktime_get_real() as u64 }
}

/// Spins for `microseconds`. Any context may call this.
pub(crate) fn spin(microseconds: u8) {
    // SAFETY: `udelay` takes any time below a millisecond.
    unsafe { bindings::softib_udelay(microseconds.into()) };
}

/// A one-shot high-resolution timer. Dropping it waits for a running callback.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub(crate) struct Timer<C: Callback> {
    #[pin]
    raw: Opaque<bindings::hrtimer>,
    callback: CallbackCell<C>,
}

// SAFETY: A timer may be started and cancelled from any thread, and the callback is thread-safe.
unsafe impl<C: Callback> Send for Timer<C> {}
// SAFETY: The hrtimer core serialises concurrent starts of a timer, and a `Callback` is `Sync`.
unsafe impl<C: Callback> Sync for Timer<C> {}

impl<C: Callback> Timer<C> {
    pub(crate) fn new(callback: C) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and is the first field of a `Self`, as `run`
            // needs.
            raw <- Opaque::ffi_init(|slot| unsafe {
                bindings::hrtimer_setup(slot, Some(Self::run), bindings::CLOCK_MONOTONIC as i32, MODE)
            }),
            callback: CallbackCell::new(callback),
        })
    }

    /// Arms the timer for `deadline` on the clock of [`now`], replacing any earlier deadline.
    pub(crate) fn set(&self, deadline: u64) {
        let deadline = i64::try_from(deadline).unwrap_or(i64::MAX);
        // SAFETY: The timer is initialised and pinned, and `drop` cancels it.
        unsafe { bindings::hrtimer_start_range_ns(self.raw.get(), deadline, SLACK_NS, MODE) };
    }

    /// # Safety
    ///
    /// `raw` starts a `Self` that has not yet been cancelled.
    unsafe extern "C" fn run(raw: *mut bindings::hrtimer) -> bindings::hrtimer_restart {
        // SAFETY: The callback is dropped only after `hrtimer_cancel`, which waits for us.
        let callback = unsafe { &(*raw.cast::<Self>()).callback };
        callback.get().call();
        HRTIMER_NORESTART
    }
}

#[pinned_drop]
impl<C: Callback> PinnedDrop for Timer<C> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The timer is initialised, and nobody has a reference to start it again.
        unsafe { bindings::hrtimer_cancel(self.raw.get()) };
    }
}
