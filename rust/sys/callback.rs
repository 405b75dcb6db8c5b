// SPDX-License-Identifier: GPL-2.0

//! The callback that tasklets, timers and work items share.

use kernel::types::Opaque;

use super::owner::Handle;

/// The function that a [`Tasklet`](super::tasklet::Tasklet), a [`Timer`](super::timer::Timer) or a
/// [`Work`](super::work::Work) runs.
///
/// A callback borrows nothing, since it still runs if its owner is forgotten.
pub(crate) trait Callback: Send + Sync + 'static {
    fn call(&self);
}

/// A callback that calls a function of an object, unless the object's owner has closed it.
///
/// # Invariants
///
/// `T` is `Send` and `Sync`. Only `new` has these bounds, since for an object that holds its own
/// callback the compiler would try to prove them in circles.
pub(crate) struct Method<T>(Handle<T>, fn(&T));

// SAFETY: By the invariant `T` is thread-safe, and so is its handle.
unsafe impl<T> Send for Method<T> {}
// SAFETY: By the invariant `T` is thread-safe, and so is its handle.
unsafe impl<T> Sync for Method<T> {}

impl<T: Send + Sync> Method<T> {
    pub(crate) fn new(object: Handle<T>, function: fn(&T)) -> Self {
        Self(object, function)
    }
}

impl<T: 'static> Callback for Method<T> {
    fn call(&self) {
        if let Some(object) = self.0.get() {
            (self.1)(&object);
        }
    }
}

/// A callback that the kernel may still run while the destructor of its container has `&mut Self`.
/// That destructor must wait for the last call.
///
/// # Invariants
///
/// The callback is initialised, and is only ever shared until it is dropped.
pub(super) struct CallbackCell<C>(Opaque<C>);

impl<C> CallbackCell<C> {
    pub(super) fn new(callback: C) -> Self {
        Self(Opaque::new(callback))
    }

    pub(super) fn get(&self) -> &C {
        // SAFETY: By the invariant the callback is initialised and shared.
        unsafe { &*self.0.get() }
    }
}

impl<C> Drop for CallbackCell<C> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the callback is initialised, and this is its last use.
        unsafe { self.0.get().drop_in_place() };
    }
}
