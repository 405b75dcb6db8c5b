// SPDX-License-Identifier: GPL-2.0

//! Reading an skb in place, piece by piece.
//!
//! GRO leaves each packet in a page fragment of its own. `skb_seq_read` would keep preemption off
//! between two pieces, and cannot tell which of them user space may change.

use core::{cell::Cell, ops::Deref};

use super::Skb;
use crate::sys::bindings;

/// One piece of an skb: the linear data or a page fragment, of the skb or of one in its
/// `frag_list`.
///
/// # Invariants
///
/// While the skb exists, `part` is that skb or a member of its `frag_list`, and `data` has `len`
/// bytes that do not change. They are those at offset `start` of the skb.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    part: *mut bindings::sk_buff,
    /// The index of the page fragment of `part` that comes next.
    next_frag: u32,
    start: u32,
    len: u32,
    data: *const u8,
}

impl Cursor {
    #[inline]
    pub(super) fn new(skb: &Skb) -> Self {
        let head = skb.head();
        Self {
            part: skb.as_raw(),
            next_frag: 0,
            start: 0,
            len: head.len() as u32,
            data: head.as_ptr(),
        }
    }

    /// Returns the bytes from `offset` to the end of this piece, if `offset` is in it.
    ///
    /// # Safety
    ///
    /// The cursor was made for `_skb`.
    #[inline]
    pub(super) unsafe fn rest<'a>(&self, _skb: &'a Skb, offset: usize) -> Option<&'a [u8]> {
        // SAFETY: The skb is borrowed, so by the invariant these bytes stay as they are.
        let piece = unsafe { core::slice::from_raw_parts(self.data, self.len as usize) };
        let rest = piece.get(offset.wrapping_sub(self.start as usize)..);
        rest.filter(|rest| !rest.is_empty())
    }

    /// Returns the piece that has `offset`. There is none beyond a piece that cannot be read in
    /// place.
    ///
    /// # Safety
    ///
    /// The cursor was made for `skb`.
    pub(super) unsafe fn seek(mut self, skb: &Skb, offset: usize) -> Option<Self> {
        if offset < self.start as usize {
            self = Self::new(skb);
        }
        while offset >= self.start.wrapping_add(self.len) as usize {
            // SAFETY: By the safety requirements the cursor is for `skb`, and so is its successor.
            self = unsafe { self.next(skb) }?;
        }
        Some(self)
    }

    /// # Safety
    ///
    /// The cursor was made for `skb`.
    #[inline]
    unsafe fn next(self, skb: &Skb) -> Option<Self> {
        let start = self.start.wrapping_add(self.len);
        // SAFETY: The skb is borrowed, so by the invariant `part` is valid. Its fragments and the
        // `frag_list` do not change. Without high memory, every page stays mapped.
        unsafe {
            let info = bindings::softib_skb_shinfo(self.part);
            if self.next_frag < (*info).nr_frags.into() {
                let mut len = 0;
                let data = bindings::softib_skb_private_frag(self.part, self.next_frag, &mut len);
                // INVARIANT: The shim returns null for a fragment that user space may change.
                return (!data.is_null()).then_some(Self {
                    next_frag: self.next_frag.wrapping_add(1),
                    start,
                    len,
                    data: data.cast(),
                    ..self
                });
            }
            let part = match self.part == skb.as_raw() {
                true => (*info).frag_list,
                // IP reassembly can nest lists, which are left to `skb_copy_bits`.
                false if (*info).frag_list.is_null() => *bindings::softib_skb_next(self.part),
                false => return None,
            };
            // INVARIANT: Linear data is never shared with user space.
            (!part.is_null()).then(|| Self {
                part,
                next_frag: 0,
                start,
                len: (*part).len.wrapping_sub((*part).data_len),
                data: (*part).data,
            })
        }
    }
}

/// An [`Skb`] that remembers where it was last read, so that reading all of it takes linear time.
///
/// # Invariants
///
/// `cursor` was made for `skb`.
pub(crate) struct SkbReader {
    skb: Skb,
    cursor: Cell<Cursor>,
}

// SAFETY: The cursor points only into the skb, which moves with it.
unsafe impl Send for SkbReader {}

impl SkbReader {
    #[inline]
    pub(crate) fn new(skb: Skb) -> Self {
        Self {
            cursor: Cell::new(Cursor::new(&skb)),
            skb,
        }
    }

    pub(crate) fn into_skb(self) -> Skb {
        self.skb
    }

    /// Does as [`Skb::piece`].
    #[inline]
    pub(crate) fn piece(&self, offset: usize) -> &[u8] {
        // SAFETY: By the invariant, the cursor is for the skb.
        unsafe { self.cursor.get().rest(&self.skb, offset) }.unwrap_or_else(|| self.seek(offset))
    }

    fn seek(&self, offset: usize) -> &[u8] {
        // SAFETY: By the invariant the cursor is for the skb, and so is the one that it leads to.
        let rest = unsafe {
            let found = self.cursor.get().seek(&self.skb, offset);
            found.and_then(|cursor| {
                self.cursor.set(cursor);
                cursor.rest(&self.skb, offset)
            })
        };
        rest.unwrap_or_default()
    }
}

impl Deref for SkbReader {
    type Target = Skb;

    fn deref(&self) -> &Skb {
        &self.skb
    }
}
