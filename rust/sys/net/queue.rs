// SPDX-License-Identifier: GPL-2.0

//! A queue of skbs: `struct sk_buff_head`.

use core::{marker::PhantomData, mem::ManuallyDrop, ptr::NonNull};

use kernel::{prelude::*, types::Opaque};

use super::Skb;
use crate::sys::bindings;

/// The size of `sk_buff::cb`, which the owner of an skb may use.
const CONTROL_BLOCK_LEN: usize = 48;

/// A FIFO of skbs, each with a note of type `N`. Only creating it allocates memory.
///
/// # Invariants
///
/// `head` is an initialised list, whose lock is never used. We own the skbs on it, and each has an
/// `N` in its `cb`.
pub(crate) struct SkbQueue<N: Copy> {
    head: Pin<KBox<Opaque<bindings::sk_buff_head>>>,
    footprint: usize,
    notes: PhantomData<N>,
}

// SAFETY: The queue owns `Skb`s and `N`s, and both are `Send`.
unsafe impl<N: Copy + Send> Send for SkbQueue<N> {}

impl<N: Copy> SkbQueue<N> {
    pub(crate) fn new() -> Result<Self> {
        const { assert!(size_of::<N>() <= CONTROL_BLOCK_LEN) };
        // SAFETY: `slot` is writable and pinned.
        let head = Opaque::ffi_init(|slot| unsafe { bindings::softib_skb_queue_head_init(slot) });
        Ok(Self {
            head: KBox::pin_init(head, GFP_KERNEL_ACCOUNT)?,
            footprint: 0,
            notes: PhantomData,
        })
    }

    /// Returns the total `truesize` of the queued skbs.
    pub(crate) fn footprint(&self) -> usize {
        self.footprint
    }

    pub(crate) fn push(&mut self, skb: Skb, note: N) {
        let raw = self.adopt(skb, note);
        // SAFETY: The list is initialised, and we own `raw`, which is on no list.
        unsafe { bindings::softib_skb_queue_tail(self.head.get(), raw) };
    }

    pub(crate) fn push_front(&mut self, skb: Skb, note: N) {
        let raw = self.adopt(skb, note);
        // SAFETY: The list is initialised, and we own `raw`, which is on no list.
        unsafe { bindings::softib_skb_queue_head(self.head.get(), raw) };
    }

    /// Counts an skb that is about to join the list, and gives it its note.
    fn adopt(&mut self, skb: Skb, note: N) -> *mut bindings::sk_buff {
        self.footprint = self.footprint.saturating_add(skb.footprint());
        let raw = skb.into_raw();
        // SAFETY: We own `raw`. The note fits, as `new` has checked.
        unsafe { (&raw mut (*raw).cb).cast::<N>().write_unaligned(note) };
        raw
    }

    pub(crate) fn pop(&mut self) -> Option<(Skb, N)> {
        // SAFETY: By the invariant the list is initialised, and `&mut self` keeps others off it.
        let first = NonNull::new(unsafe { bindings::softib_skb_dequeue(self.head.get()) })?;
        // SAFETY: By the invariant we own the skb, and it has a note. It has just left the list.
        let (skb, note) = unsafe { (Skb::from_raw(first), Self::note(first)) };
        self.footprint = self.footprint.saturating_sub(skb.footprint());
        Some((skb, note))
    }

    /// Returns whether `matches` holds for any of the first `limit` skbs.
    pub(crate) fn any(&self, limit: usize, mut matches: impl FnMut(&Skb, N) -> bool) -> bool {
        let head = self.head.get();
        let next = |raw: &NonNull<_>| {
            // SAFETY: The list is initialised and cannot change, and `raw` is one of its skbs.
            NonNull::new(unsafe { bindings::softib_skb_peek_next(raw.as_ptr(), head) })
        };
        // SAFETY: The list is initialised.
        let first = NonNull::new(unsafe { bindings::softib_skb_peek(head) });
        (0..limit)
            .zip(core::iter::successors(first, next))
            .any(|(_, raw)| {
                // SAFETY: We own the skb, and it has a note. It is only borrowed, and never dropped as
                // an `Skb`.
                let (skb, note) =
                    unsafe { (ManuallyDrop::new(Skb::from_raw(raw)), Self::note(raw)) };
                matches(&skb, note)
            })
    }

    /// # Safety
    ///
    /// `raw` is an skb that has been pushed, and is still ours.
    unsafe fn note(raw: NonNull<bindings::sk_buff>) -> N {
        // SAFETY: By the safety requirements the skb is ours, and `adopt` has left an `N` in its
        // `cb`.
        unsafe { (&raw const (*raw.as_ptr()).cb).cast::<N>().read_unaligned() }
    }
}

impl<N: Copy> Drop for SkbQueue<N> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
