// SPDX-License-Identifier: GPL-2.0

//! Objects by number: an XArray that is read under RCU and hands out its own indices.

use core::{cell::UnsafeCell, marker::PhantomData, ops::RangeInclusive};

use kernel::{
    alloc::Flags,
    error::to_result,
    prelude::*,
    sync::{rcu, Arc},
    types::Opaque,
};

use super::{
    bindings, random,
    reclaim::{Reclaimable, Reclaimer},
};

/// A table of `T`. A removed value is dropped after a grace period, in a softirq, so its destructor
/// must not sleep. Dropping the table may sleep.
///
/// # Invariants
///
/// Each index of `array` is empty, or holds a `KBox<Reclaimable<T>>` that an [`Entry`] owns.
#[pin_data(PinnedDrop)]
pub(crate) struct Table<T: Send + Sync + 'static> {
    #[pin]
    array: Opaque<bindings::xarray>,
    /// The index where the next search starts, so that none is reused soon. Guarded by the
    /// `xa_lock`.
    next: UnsafeCell<u32>,
    numbering: Numbering,
    reclaimer: Arc<Reclaimer>,
    values: PhantomData<T>,
}

// SAFETY: The XArray has its own lock, which also guards `next`, and the values are thread-safe.
unsafe impl<T: Send + Sync> Send for Table<T> {}
// SAFETY: Writers take the `xa_lock`, which also guards `next`, readers use RCU, and the values are
// `Send` and `Sync`.
unsafe impl<T: Send + Sync> Sync for Table<T> {}

/// The owner of one index of a [`Table`]. Dropping it frees the index, and is allowed in any
/// context.
pub(crate) struct Entry<T: Send + Sync + 'static> {
    table: Arc<Table<T>>,
    index: u32,
}

/// The order in which a [`Table`] picks its indices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Numbering {
    InTurn,
    /// No index tells anything about another. A value may then cost two nodes of the array.
    AtRandom,
}

/// The context of a caller that allocates, which decides the GFP flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Context {
    MaySleep,
    Atomic,
}

impl Context {
    pub(crate) fn flags(self) -> Flags {
        match self {
            Self::MaySleep => GFP_KERNEL_ACCOUNT,
            Self::Atomic => GFP_ATOMIC,
        }
    }

    fn gfp(self) -> bindings::gfp_t {
        match self {
            Self::MaySleep => bindings::GFP_KERNEL_ACCOUNT,
            Self::Atomic => bindings::GFP_ATOMIC,
        }
    }
}

impl<T: Send + Sync> Table<T> {
    pub(crate) fn new(numbering: Numbering, reclaimer: &Arc<Reclaimer>) -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            // SAFETY: `slot` is valid for writes.
            array <- Opaque::ffi_init(|slot| unsafe { bindings::xa_init_flags(slot, bindings::SOFTIB_XA_FLAGS) }),
            next: UnsafeCell::new(0),
            numbering,
            reclaimer: reclaimer.clone(),
            values: PhantomData,
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// Puts `value` at a free index in `range`. Fails with `EBUSY` if there is none.
    pub(crate) fn insert(
        self: &Arc<Self>,
        range: RangeInclusive<u32>,
        value: T,
        context: Context,
    ) -> Result<Entry<T>> {
        let limit = bindings::xa_limit {
            min: *range.start(),
            max: *range.end(),
        };
        let node = KBox::into_raw(KBox::new(Reclaimable::new(value), context.flags())?);
        let mut index = 0;
        let mut drawn = (self.numbering == Numbering::AtRandom).then(|| random::within(range));
        let next = drawn.as_mut().map_or(self.next.get(), core::ptr::from_mut);
        // SAFETY: We hold the lock, as the call and `next` require.
        // INVARIANT: The entry owns the node.
        let stored = to_result(self.locked(|array| unsafe {
            bindings::__xa_alloc_cyclic(array, &mut index, node.cast(), limit, next, context.gfp())
        }));
        // SAFETY: On failure the node never entered the array, and is still ours.
        stored.inspect_err(|_| drop(unsafe { KBox::from_raw(node) }))?;
        Ok(Entry {
            table: self.clone(),
            index,
        })
    }

    /// Calls `visit` on the value at `index`, inside an RCU read-side section.
    pub(crate) fn find<R>(&self, index: u32, visit: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        visit(self.get(index, &rcu::read_lock())?)
    }

    /// Returns the value at `index`, for the length of an RCU read-side section.
    #[inline]
    pub(crate) fn get<'a>(&'a self, index: u32, _rcu: &'a rcu::Guard) -> Option<&'a T> {
        // SAFETY: The array is initialised. It gives null for an empty index.
        let node = unsafe { bindings::xa_load(self.array.get(), index as usize) };
        // SAFETY: By the invariant `node` is null or a valid node, which is freed only after a
        // grace period.
        Some(&unsafe { node.cast::<Reclaimable<T>>().as_ref() }?.value)
    }

    /// Returns an iterator over the results of `visit` for each value, in index order.
    pub(crate) fn each<'a, R>(
        &'a self,
        visit: impl Fn(&T) -> Option<R> + 'a,
    ) -> impl Iterator<Item = R> + 'a {
        let next = |index: &u32| self.next_index(index.checked_add(1)?);
        core::iter::successors(self.next_index(0), next)
            .filter_map(move |index| self.find(index, &visit))
    }

    /// Returns the first index from `start` on that currently has a value.
    fn next_index(&self, start: u32) -> Option<u32> {
        let mut index = start as usize;
        // SAFETY: The array is initialised, and the call takes the RCU lock itself.
        let node = unsafe {
            bindings::xa_find(
                self.array.get(),
                &mut index,
                u32::MAX as usize,
                bindings::SOFTIB_XA_PRESENT,
            )
        };
        (!node.is_null()).then_some(index as u32)
    }

    fn locked<R>(&self, action: impl FnOnce(*mut bindings::xarray) -> R) -> R {
        let array = self.array.get();
        // SAFETY: The array is initialised.
        let flags = unsafe { bindings::softib_xa_lock_irqsave(array) };
        let result = action(array);
        // SAFETY: We took the lock above, and got `flags` then.
        unsafe { bindings::softib_xa_unlock_irqrestore(array, flags) };
        result
    }
}

#[pinned_drop]
impl<T: Send + Sync + 'static> PinnedDrop for Table<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The array is initialised, and empty, since every entry keeps the table alive.
        unsafe { bindings::xa_destroy(self.array.get()) };
    }
}

impl<T: Send + Sync> Entry<T> {
    pub(crate) fn index(&self) -> u32 {
        self.index
    }
}

impl<T: Send + Sync> Drop for Entry<T> {
    fn drop(&mut self) {
        let index = self.index as usize;
        // SAFETY: `locked` calls this with the lock held.
        let erase = |array| unsafe { bindings::__xa_erase(array, index) };
        let old = self.table.locked(erase);
        // SAFETY: By the table's invariant this entry owned the node at its index, which has just
        // been erased.
        unsafe { self.table.reclaimer.retire::<T>(old.cast()) };
    }
}
