// SPDX-License-Identifier: GPL-2.0

//! A work item that its owner can wait for. The `kernel` crate's work item keeps its owner alive
//! instead, and could outlast the module.

use core::ptr::NonNull;

use kernel::{alloc::Flags, prelude::*, sync::LockClassKey, types::Opaque, workqueue::Queue};

use super::{
    bindings,
    callback::{Callback, CallbackCell},
    compat::{local_interrupt_disable, raw_lock_class},
};

const ANY: u32 = bindings::wq_misc_consts_WORK_CPU_UNBOUND;

/// The context in which a [`Work`] runs.
///
/// An item keeps to one workqueue, since the kernel would let it run on two at once, and wait for
/// only one.
pub(crate) enum WorkContext {
    /// In a worker thread, where the callback may sleep.
    Thread,
    /// In a worker thread of high priority, which need not wait for a program that polls.
    UrgentThread,
    /// In a softirq of the CPU that queues the item.
    Softirq,
    /// In a softirq of the given CPU, while that CPU is online.
    SoftirqOf(u32),
}

/// An unbound `struct workqueue_struct`. Dropping it sleeps until it is empty.
///
/// # Invariants
///
/// We own the queue.
pub(crate) struct Workqueue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any thread may use or destroy a queue.
unsafe impl Send for Workqueue {}
// SAFETY: Several threads may queue work on a workqueue at once.
unsafe impl Sync for Workqueue {}

impl Workqueue {
    pub(crate) fn new(name: &CStr) -> Result<Self> {
        // SAFETY: The name is a string, which is copied. INVARIANT: The queue is new.
        let queue = unsafe { bindings::softib_alloc_workqueue(name.as_char_ptr()) };
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }

    /// Queues `job` to run once. Only the workqueue's destructor waits for it.
    pub(crate) fn spawn(&self, flags: Flags, job: impl FnOnce() + Send + 'static) -> Result {
        // SAFETY: By the invariant the queue is valid for as long as we are borrowed.
        Ok(unsafe { Queue::from_raw(self.0.as_ptr()) }.try_spawn(flags, job)?)
    }
}

impl Drop for Workqueue {
    fn drop(&mut self) {
        // SAFETY: By the invariant the workqueue is ours, and nobody has a reference to add to it.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// A `struct work_struct` whose callback never runs twice at once. Dropping it sleeps until it is
/// neither queued nor running.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub(crate) struct Work<C: Callback> {
    #[pin]
    raw: Opaque<bindings::work_struct>,
    place: WorkContext,
    callback: CallbackCell<C>,
}

// SAFETY: Work may be queued and cancelled from any thread, and the callback is thread-safe.
unsafe impl<C: Callback> Send for Work<C> {}
// SAFETY: Several threads may queue a work item at once, and a `Callback` is `Sync`.
unsafe impl<C: Callback> Sync for Work<C> {}

/// Creates the initialiser of a [`Work`], with a lock class of its own.
macro_rules! new_work {
    ($place:expr, $callback:expr) => {
        $crate::sys::work::Work::new(
            $place,
            $callback,
            kernel::optional_name!(),
            kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_work;

impl<C: Callback> Work<C> {
    pub(crate) fn new(
        place: WorkContext,
        callback: C,
        name: &'static CStr,
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and is the first field of a `Self`, as `run`
            // needs.
            raw <- Opaque::ffi_init(|slot| unsafe {
                bindings::init_work_with_key(slot, Some(Self::run), false, name.as_char_ptr(), raw_lock_class(&class))
            }),
            place,
            callback: CallbackCell::new(callback),
        })
    }

    /// Queues the callback. May be called in any context.
    pub(crate) fn queue(&self) {
        self.queue_on(match self.place {
            WorkContext::SoftirqOf(cpu) => cpu,
            _ => ANY,
        });
    }

    /// Queues the callback, and asks for `cpu` if it runs in a softirq. May be called in any
    /// context.
    ///
    /// `cpu` has no effect if the item is already queued or running somewhere.
    pub(crate) fn queue_on(&self, cpu: u32) {
        // With interrupts off, `cpu` cannot go offline between the check and the queueing: that
        // stops the machine, which has to wait for us, and then drains the CPU's work.
        let _irqs_off = local_interrupt_disable();
        // SAFETY: The system's workqueues exist before any module, and the CPU number is in range.
        // The item is initialised and pinned, and `drop` waits for it.
        unsafe {
            let (cpu, queue) = match &self.place {
                WorkContext::Thread => (ANY, bindings::system_dfl_wq),
                WorkContext::UrgentThread => (ANY, bindings::system_highpri_wq),
                _ if cpu < kernel::cpu::nr_cpu_ids() && bindings::softib_cpu_online(cpu) => {
                    (cpu, bindings::system_bh_wq)
                }
                WorkContext::Softirq | WorkContext::SoftirqOf(_) => (ANY, bindings::system_bh_wq),
            };
            bindings::queue_work_on(cpu as c_int, queue, self.raw.get());
        }
    }

    pub(crate) fn callback(&self) -> &C {
        self.callback.get()
    }

    /// # Safety
    ///
    /// `raw` starts a `Self` that has not yet been cancelled.
    unsafe extern "C" fn run(raw: *mut bindings::work_struct) {
        // SAFETY: The callback is dropped only after `cancel_work_sync`, which waits for us.
        let callback = unsafe { &(*raw.cast::<Self>()).callback };
        callback.get().call();
    }
}

#[pinned_drop]
impl<C: Callback> PinnedDrop for Work<C> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The item is initialised, and nobody has a reference to queue it again.
        unsafe { bindings::cancel_work_sync(self.raw.get()) };
    }
}
