// SPDX-License-Identifier: GPL-2.0

//! The payloads of consecutive packets, read as one string of bytes.

/// A buffer of received packets, which need not be contiguous in memory.
pub trait Frames {
    /// Returns the bytes from `offset` on that are contiguous. There may be none.
    fn piece(&self, offset: usize) -> &[u8];
}

impl core::fmt::Debug for dyn Frames + '_ {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.write_str("Frames")
    }
}

/// Bytes that lie in payloads of one length, with gaps of one length between them.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a> {
    /// What is contiguous from the next byte on.
    rest: &'a [u8],
    /// The buffer in which more follows, and the offset of the next byte there.
    frames: Option<&'a dyn Frames>,
    offset: usize,
    /// The bytes up to the next gap.
    left: usize,
    payload_len: usize,
    gap: usize,
}

impl<'a> Strided<'a> {
    /// Creates a reader for the payloads from offset `first` of `frames` on. It skips the first
    /// `start` bytes of the string.
    #[inline]
    pub fn new(
        frames: &'a dyn Frames,
        first: usize,
        payload_len: usize,
        gap: usize,
        start: usize,
    ) -> Option<Self> {
        let gaps = start.checked_div(payload_len)?.checked_mul(gap)?;
        Some(Self {
            rest: &[],
            frames: Some(frames),
            offset: first.checked_add(start)?.checked_add(gaps)?,
            left: payload_len.wrapping_sub(start.checked_rem(payload_len)?),
            payload_len,
            gap,
        })
    }

    /// Takes at least one and at most `most` bytes, up to the next gap.
    #[inline]
    pub fn take(&mut self, most: usize) -> Option<&'a [u8]> {
        if self.left == 0 {
            self.rest = self.rest.get(self.gap..).unwrap_or_default();
            (self.offset, self.left) = (self.offset.wrapping_add(self.gap), self.payload_len);
        }
        if self.rest.is_empty() {
            self.rest = self.frames?.piece(self.offset);
        }
        let len = self.left.min(most).min(self.rest.len());
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(len)?;
        (self.offset, self.left) = (self.offset.wrapping_add(len), self.left.wrapping_sub(len));
        (len != 0).then_some(taken)
    }
}

impl<'a> From<&'a [u8]> for Strided<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes,
            frames: None,
            offset: 0,
            left: bytes.len(),
            payload_len: 0,
            gap: 0,
        }
    }
}
