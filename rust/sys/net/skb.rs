// SPDX-License-Identifier: GPL-2.0

//! Socket buffers (skbs).

use core::{mem::ManuallyDrop, ops::Range, ptr::NonNull};

use kernel::prelude::*;

use super::{pieces::Cursor, Fragment};
use crate::sys::bindings;

const GSO_UDP: u32 = bindings::SKB_GSO_UDP_L4 as u32;
const UDP: u8 = bindings::SOFTIB_IPPROTO_UDP as u8;
const UDP_HEADER_LEN: usize = 8;
const UDP_CHECKSUM_OFFSET: u16 = 6;

/// An owned `struct sk_buff` whose data starts with the IP header or the LRH.
///
/// # Invariants
///
/// We own the `sk_buff`, which is on no list. Its data may be shared with clones, and never
/// changes.
pub(crate) struct Skb(NonNull<bindings::sk_buff>);

// SAFETY: An `sk_buff` is not tied to a thread.
unsafe impl Send for Skb {}

impl Skb {
    /// # Safety
    ///
    /// The caller gives up an skb that meets the type's invariants.
    pub(super) unsafe fn from_raw(raw: NonNull<bindings::sk_buff>) -> Self {
        Self(raw)
    }

    pub(super) fn into_raw(self) -> *mut bindings::sk_buff {
        ManuallyDrop::new(self).as_raw()
    }

    pub(super) fn as_raw(&self) -> *mut bindings::sk_buff {
        self.0.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        // SAFETY: We own the skb.
        unsafe { (*self.as_raw()).len as usize }
    }

    /// Returns the memory that the skb ties up: its `truesize`.
    pub(crate) fn footprint(&self) -> usize {
        // SAFETY: We own the skb.
        unsafe { (*self.as_raw()).truesize as usize }
    }

    /// Returns the UDP payload length of each packet but the last, if this is a GSO skb.
    pub(crate) fn segment_len(&self) -> Option<usize> {
        // SAFETY: We own the skb, and these fields do not change while it is shared.
        let (size, kind) = unsafe {
            let info = bindings::softib_skb_shinfo(self.as_raw());
            ((*info).gso_size, (*info).gso_type)
        };
        (size != 0 && kind & GSO_UDP != 0).then_some(size.into())
    }

    /// Returns a clone of the skb, which shares its data.
    pub(crate) fn try_clone(&self) -> Option<Self> {
        let flags = bindings::GFP_ATOMIC | bindings::__GFP_NOWARN;
        // SAFETY: We own the skb. INVARIANT: The clone is new and ours.
        NonNull::new(unsafe { bindings::skb_clone(self.as_raw(), flags) }).map(Self)
    }

    /// Frees the skb as one that was dropped, which `dropwatch` shows. Dropping it consumes it.
    pub(crate) fn discard(self) {
        // SAFETY: We own the skb, and give it up.
        unsafe { bindings::softib_kfree_skb(self.into_raw()) };
    }

    /// Fills `into` from `offset`, if the skb has that many bytes there.
    pub(crate) fn copy(&self, offset: usize, into: &mut [u8]) -> Option<()> {
        let span = self.span(offset, into.len())?;
        // SAFETY: We own the skb, and `into` has room for the span.
        let result = unsafe {
            bindings::skb_copy_bits(
                self.as_raw(),
                span.start as c_int,
                into.as_mut_ptr().cast(),
                into.len() as c_int,
            )
        };
        (result == 0).then_some(())
    }

    /// Returns the bytes from `offset` on that are contiguous in memory that nobody can change.
    #[inline]
    pub(crate) fn piece(&self, offset: usize) -> &[u8] {
        let head = Cursor::new(self);
        // SAFETY: Both cursors are for this skb.
        let rest = unsafe {
            head.rest(self, offset)
                .or_else(|| head.seek(self, offset)?.rest(self, offset))
        };
        rest.unwrap_or_default()
    }

    /// Returns the `N` bytes at `offset`, if the skb has that many there.
    #[inline]
    pub(crate) fn bytes<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.piece(offset).first_chunk().copied().or_else(|| {
            let mut bytes = [0; N];
            self.copy(offset, &mut bytes).map(|()| bytes)
        })
    }

    /// Returns the linear data, which includes at least the IP header, or the LRH and any GRH.
    #[inline]
    pub(crate) fn head(&self) -> &[u8] {
        let raw = self.as_raw();
        // SAFETY: We own the skb, whose linear data has this length and does not change.
        unsafe {
            core::slice::from_raw_parts(
                (*raw).data,
                (*raw).len.wrapping_sub((*raw).data_len) as usize,
            )
        }
    }

    /// Returns the offset of the UDP header, if that follows straight after an IP header.
    #[inline]
    pub(super) fn udp_offset(&self) -> Option<usize> {
        match *self.head() {
            [first @ 0x40..=0x4f, _, _, _, _, _, _, _, _, UDP, ..] => {
                Some(usize::from(first & 0xf) << 2)
            }
            [0x60..=0x6f, _, _, _, _, _, UDP, ..] => Some(40),
            _ => None,
        }
    }

    fn span(&self, offset: usize, len: usize) -> Option<Range<u32>> {
        let end = offset.checked_add(len).filter(|&end| end <= self.len())?;
        Some(offset as u32..end as u32)
    }
}

impl Drop for Skb {
    fn drop(&mut self) {
        // SAFETY: We own the skb.
        unsafe { bindings::softib_consume_skb(self.as_raw()) };
    }
}

/// An [`Skb`] that may go to the network stack.
///
/// # Invariants
///
/// The linear data starts with IP and UDP headers that match the skb's length.
pub(crate) struct UdpSkb(Skb);

impl From<UdpSkb> for Skb {
    fn from(udp: UdpSkb) -> Self {
        udp.0
    }
}

/// An [`Skb`] that is being built.
///
/// # Invariants
///
/// Nobody else has seen the skb, and it has `fragments` page fragments.
pub(crate) struct SkbBuilder {
    skb: Skb,
    fragments: u32,
}

impl SkbBuilder {
    /// Allocates an skb whose linear data is `headers` and then `payload`. The transport header is
    /// taken to be the last eight bytes of `headers`, as it is for UDP.
    #[inline]
    pub(crate) fn new(headers: &[u8], payload: &[u8]) -> Option<Self> {
        let len = u16::try_from(headers.len().saturating_add(payload.len())).ok()?;
        // SAFETY: There is no precondition.
        let raw = NonNull::new(unsafe {
            bindings::softib_alloc_skb(bindings::SOFTIB_HEADROOM.saturating_add(len.into()))
        })?;
        // SAFETY: The skb is new, and has room for the headroom and both parts.
        unsafe {
            bindings::softib_skb_start(
                raw.as_ptr(),
                headers.len().saturating_sub(UDP_HEADER_LEN) as c_int,
            );
            for part in [headers, payload] {
                bindings::softib_skb_put_data(
                    raw.as_ptr(),
                    part.as_ptr().cast(),
                    part.len() as u32,
                );
            }
        }
        Some(Self {
            skb: Skb(raw),
            fragments: 0,
        })
    }

    /// Appends `span` of `fragment`, by reference.
    pub(crate) fn append(&mut self, fragment: &Fragment, span: Range<usize>) -> Option<()> {
        if self.fragments >= bindings::CONFIG_MAX_SKB_FRAGS {
            return None;
        }
        let (page, offset) = fragment.as_frag(&span)?;
        // SAFETY: The skb is ours alone and has a free slot. It takes over the page reference.
        unsafe {
            bindings::softib_skb_add_frag(
                self.skb.as_raw(),
                self.fragments as c_int,
                page,
                offset as c_int,
                span.len() as c_int,
            );
        }
        self.fragments = self.fragments.wrapping_add(1);
        Some(())
    }

    /// Finishes an skb that never goes to the network stack.
    pub(crate) fn finish(self) -> Skb {
        self.skb
    }

    /// Finishes a UDP skb whose payload is segments of `segment_len` bytes, of which the last may
    /// be shorter. More than one segment makes it a GSO skb, whose packets get a UDP checksum.
    /// A single packet gets one only if it `wants_checksum`.
    ///
    /// Returns `None` unless the skb starts with IP and UDP headers that match its length.
    #[inline]
    pub(crate) fn finish_udp(self, segment_len: u16, wants_checksum: bool) -> Option<UdpSkb> {
        let (skb, raw) = (&self.skb, self.skb.as_raw());
        let udp = skb.udp_offset().filter(|udp| matches!(udp, 20 | 40))?;
        let &[.., high, low, _, _] = skb.head().get(udp..)?.first_chunk::<UDP_HEADER_LEN>()?;
        let udp_len = u16::from_be_bytes([high, low]);
        if udp.wrapping_add(udp_len.into()) != skb.len() || segment_len == 0 {
            return None;
        }
        let segments = udp_len
            .saturating_sub(UDP_HEADER_LEN as u16)
            .div_ceil(segment_len);
        if segments > 1 || wants_checksum {
            let (seed, udp) = (pseudo_header_sum(skb.head(), udp_len.into())?, udp as u16);
            // SAFETY: The skb is ours alone, and the UDP header is within its linear data.
            unsafe {
                let checksum = (*raw)
                    .data
                    .add(udp.wrapping_add(UDP_CHECKSUM_OFFSET).into());
                checksum.cast::<u16>().write_unaligned(seed);
                bindings::skb_partial_csum_set(raw, udp, UDP_CHECKSUM_OFFSET).then_some(())?;
            }
        }
        if segments > 1 {
            // SAFETY: The skb is ours alone.
            unsafe {
                let info = bindings::softib_skb_shinfo(raw);
                (*info).gso_size = segment_len;
                (*info).gso_segs = segments;
                (*info).gso_type = GSO_UDP;
            }
        }
        Some(UdpSkb(self.skb))
    }
}

/// Returns the checksum of the UDP pseudo-header, for a packet that starts with the IP header `ip`.
fn pseudo_header_sum(ip: &[u8], udp_len: u32) -> Option<u16> {
    if let [0x40..=0x4f, ..] = ip {
        let address = |at| Some(u32::from_ne_bytes(*ip.get(at..)?.first_chunk()?));
        // SAFETY: There is no precondition.
        return Some(unsafe {
            bindings::softib_udp4_pseudo_csum(udp_len, address(12)?, address(16)?)
        });
    }
    let address = |at| Some(super::ipv6(&(*ip.get(at..)?.first_chunk::<16>()?).into()));
    // SAFETY: Both addresses are valid during the call.
    Some(unsafe { bindings::softib_udp6_pseudo_csum(udp_len, &address(8)?, &address(24)?) })
}

/// Shows `dropwatch` the drop of a `packet` that is in no skb of ours, by discarding a copy.
#[cold]
pub(crate) fn show_drop(packet: &[u8]) {
    if let Some(copy) = SkbBuilder::new(&[], packet) {
        copy.finish().discard();
    }
}
