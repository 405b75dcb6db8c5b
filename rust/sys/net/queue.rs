// SPDX-License-Identifier: GPL-2.0

//! A queue of socket buffers that needs no memory of its own.

use core::{
    marker::PhantomData,
    mem::ManuallyDrop,
    ptr::{self, NonNull},
};

use super::Skb;
use crate::sys::bindings;

/// Bytes in `sk_buff::cb`, which is for the use of whoever owns the buffer.
const CONTROL_BLOCK_LEN: usize = 48;

/// Socket buffers in order of arrival, each with a note of type `N`.
///
/// # Invariants
///
/// We own the buffers from `head`, through their `next`, to `tail`, and each has an `N` in its `cb`.
/// `tail` is meaningless while `head` is null.
pub(crate) struct SkbQueue<N: Copy> {
    head: *mut bindings::sk_buff,
    tail: *mut bindings::sk_buff,
    footprint: usize,
    notes: PhantomData<N>,
}

// SAFETY: It owns `Skb`s and `N`s, and both can be sent.
unsafe impl<N: Copy + Send> Send for SkbQueue<N> {}

impl<N: Copy> SkbQueue<N> {
    pub(crate) const fn new() -> Self {
        const { assert!(size_of::<N>() <= CONTROL_BLOCK_LEN) };
        Self {
            head: ptr::null_mut(),
            tail: ptr::null_mut(),
            footprint: 0,
            notes: PhantomData,
        }
    }

    /// The memory that the queued buffers tie up.
    pub(crate) fn footprint(&self) -> usize {
        self.footprint
    }

    pub(crate) fn push(&mut self, skb: Skb, note: N) {
        self.footprint = self.footprint.saturating_add(skb.footprint());
        let raw = skb.into_raw();
        // SAFETY: We own `raw`, and `tail` if there is a head. The note fits, as `new` has checked.
        unsafe {
            (&raw mut (*raw).cb).cast::<N>().write_unaligned(note);
            *bindings::softib_skb_next(raw) = ptr::null_mut();
            match self.head.is_null() {
                true => self.head = raw,
                false => *bindings::softib_skb_next(self.tail) = raw,
            }
        }
        self.tail = raw;
    }

    pub(crate) fn pop(&mut self) -> Option<(Skb, N)> {
        let first = NonNull::new(self.head)?;
        let raw = first.as_ptr();
        // SAFETY: By the invariant we own the buffer, and it has a note. It leaves the list here.
        let (skb, note) = unsafe {
            self.head = bindings::softib_skb_next(raw).replace(ptr::null_mut());
            (Skb::from_raw(first), Self::note(first))
        };
        self.footprint = self.footprint.saturating_sub(skb.footprint());
        Some((skb, note))
    }

    /// Whether `matches` holds for one of the first `limit` buffers.
    pub(crate) fn any(&self, limit: usize, mut matches: impl FnMut(&Skb, N) -> bool) -> bool {
        let next = |raw: &NonNull<_>| {
            // SAFETY: By the invariant we own each buffer of the list.
            NonNull::new(unsafe { *bindings::softib_skb_next(raw.as_ptr()) })
        };
        let buffers = core::iter::successors(NonNull::new(self.head), next);
        (0..limit).zip(buffers).any(|(_, raw)| {
            // SAFETY: We own the buffer, and it has a note. It is only lent, and never dropped as an `Skb`.
            let (skb, note) = unsafe { (ManuallyDrop::new(Skb::from_raw(raw)), Self::note(raw)) };
            matches(&skb, note)
        })
    }

    /// # Safety
    ///
    /// `raw` is a buffer that has been pushed, and is still ours.
    unsafe fn note(raw: NonNull<bindings::sk_buff>) -> N {
        // SAFETY: As the caller promises, so `push` has left an `N` there.
        unsafe { (&raw const (*raw.as_ptr()).cb).cast::<N>().read_unaligned() }
    }

    pub(crate) fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}

impl<N: Copy> Drop for SkbQueue<N> {
    fn drop(&mut self) {
        self.clear();
    }
}
