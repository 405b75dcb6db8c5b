// SPDX-License-Identifier: GPL-2.0

//! Values that any context may use, but that only their owner destroys.
//!
//! With an `Arc`, whoever drops the last reference runs the destructor, perhaps in a softirq and
//! perhaps long after the verb that destroyed the object has returned. Here, dropping the [`Owner`]
//! refuses new users, waits for the current ones, and then destroys the value on the spot.

use core::{ops::Deref, ptr::NonNull};

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc, Completion,
    },
    types::Opaque,
};

use super::{atomic::fetch_update, compat::raw_try_init, hazard::Hazard};

const OPEN: u32 = 1;
/// There may be users that only a [`Hazard`] shows.
const HAS_HAZARDS: u32 = 2;
const USER: u32 = 4;

/// # Invariants
///
/// `state` is [`OPEN`] while the owner admits users, plus [`USER`] for each [`Use`], plus
/// [`HAS_HAZARDS`] from the first [`LocalUse`] until the owner closes. `value` is initialised while
/// the owner exists, which outlasts every user, and `OPEN` is set only once.
#[pin_data]
struct Shared<T> {
    state: Atomic<u32>,
    #[pin]
    drained: Completion,
    #[pin]
    value: Opaque<T>,
}

// SAFETY: Any thread may get a `&T` or, as the owner, drop the `T`. The rest is thread-safe.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: Several threads may hold a `&T` at once, and any one may drop the `T` as its owner, which
// `T: Send + Sync` allows. `state` and `drained` are thread-safe.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

/// An allocation for a `T` that is not yet initialised. Its handles work once it has been filled.
pub(crate) struct UninitOwner<T>(Arc<Shared<T>>);

/// The owner of a pinned `T`. Dropping it sleeps.
pub(crate) struct Owner<T>(Arc<Shared<T>>);

/// A weak reference to a `T`, which works while the [`Owner`] exists. May be dropped in any
/// context.
pub(crate) struct Handle<T>(Arc<Shared<T>>);

/// A guard that gives access to a `T`. Dropping the owner waits for it, so hold it only briefly.
///
/// # Invariants
///
/// The guard is counted in the `state` of the pointee, which the owner therefore keeps allocated.
pub(crate) struct Use<T>(NonNull<Shared<T>>);

/// Does as a [`Use`], for a value that many CPUs use at once. It writes to no memory of the value.
///
/// # Invariants
///
/// The owner of `shared` waits for `_guard`, and keeps `shared` allocated meanwhile.
pub(crate) struct LocalUse<T> {
    shared: NonNull<Shared<T>>,
    _guard: Result<Hazard, Use<T>>,
}

impl<T> UninitOwner<T> {
    pub(crate) fn new() -> Result<Self> {
        let shared = pin_init!(Shared {
            state: Atomic::new(0),
            drained <- Completion::new(),
            value <- Opaque::ffi_init(|_| {}),
        });
        Arc::pin_init::<core::convert::Infallible>(shared, GFP_KERNEL_ACCOUNT).map(Self)
    }

    pub(crate) fn handle(&self) -> Handle<T> {
        Handle(self.0.clone())
    }

    pub(crate) fn fill<E>(self, init: impl PinInit<T, E>) -> Result<Owner<T>, E> {
        // SAFETY: Nobody reads the slot while `state` is zero. It never moves, and it is dropped in
        // place by the owner that we return only on success.
        unsafe { raw_try_init(self.0.value.get(), init) }?;
        // INVARIANT: The value has just been initialised.
        self.0.state.store(OPEN, Release);
        Ok(Owner(self.0))
    }
}

impl<T> Owner<T> {
    /// Creates a value that may keep handles to itself.
    pub(crate) fn new<I: PinInit<T>>(init: impl FnOnce(Handle<T>) -> I) -> Result<Self> {
        let uninit = UninitOwner::new()?;
        let init = init(uninit.handle());
        Ok(uninit.fill(init)?)
    }

    /// Refuses new users, and sleeps until the current ones have finished.
    pub(crate) fn close(&self) {
        let users = |state| state & !(OPEN | HAS_HAZARDS);
        let state = fetch_update(&self.0.state, |state| Some(users(state))).unwrap_or_default();
        if state & HAS_HAZARDS != 0 {
            Hazard::wait_for(NonNull::from(&*self.0).addr().get());
        }
        if users(state) != 0 {
            self.0.drained.wait_for_completion();
        }
    }

    pub(crate) fn handle(&self) -> Handle<T> {
        Handle(self.0.clone())
    }

    pub(crate) fn has_handle(&self, handle: &Handle<T>) -> bool {
        Arc::ptr_eq(&self.0, &handle.0)
    }
}

impl<T> Deref for Owner<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: The value is initialised until we are dropped.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        self.close();
        // SAFETY: The value is initialised, and `state` is zero for good, so nobody else reaches
        // it.
        unsafe { self.0.value.get().drop_in_place() };
    }
}

impl<T> Handle<T> {
    /// Returns access to the value, unless its owner has been closed or dropped, or does not exist
    /// yet.
    pub(crate) fn get(&self) -> Option<Use<T>> {
        let count = |state: u32| state.checked_add(USER).filter(|_| state & OPEN != 0);
        // INVARIANT: The update counts this use in `state`.
        fetch_update(&self.0.state, count).map(|_| Use(NonNull::from(&*self.0)))
    }

    /// Does as [`Self::get`], but counts the user only if this CPU has no hazard pointer left.
    #[inline]
    pub(crate) fn get_local(&self) -> Option<LocalUse<T>> {
        let shared = NonNull::from(&*self.0);
        let Some(hazard) = Hazard::new(shared.addr().get()) else {
            let _guard = Err(self.get()?);
            return Some(LocalUse { shared, _guard });
        };
        let mut state = self.0.state.load(Acquire);
        while state & (OPEN | HAS_HAZARDS) == OPEN {
            let marked = self.0.state.cmpxchg(state, state | HAS_HAZARDS, Full);
            state = marked.map_or_else(|current| current, |old| old | HAS_HAZARDS);
        }
        // INVARIANT: The owner had not closed after the hazard was published. Both sides have a
        // full barrier, so when it does, it finds `HAS_HAZARDS` and then the hazard.
        (state & OPEN != 0).then_some(LocalUse {
            shared,
            _guard: Ok(hazard),
        })
    }
}

impl<T> Deref for LocalUse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the invariant the owner waits for us, so the value is initialised.
        unsafe { &*self.shared.as_ref().value.get() }
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Use<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: We are counted in `state`, so the pointee is allocated and its value initialised.
        unsafe { &*self.0.as_ref().value.get() }
    }
}

impl<T> Drop for Use<T> {
    fn drop(&mut self) {
        let shared = self.0.as_ptr();
        // SAFETY: We are still counted, so the pointee is allocated.
        if unsafe { (*shared).state.fetch_add(USER.wrapping_neg(), Full) } == USER {
            // SAFETY: We were the last user after `OPEN` was cleared, so the owner waits for this
            // completion. A completion may be freed by its waiter as soon as that wakes.
            unsafe { (*shared).drained.complete_all() };
        }
    }
}
