// SPDX-License-Identifier: GPL-2.0

//! Choices, drawn from a fuzzer's bytes.

use arbitrary::{Arbitrary, Unstructured};

/// One choice in so many is odd. A packet has a dozen fields, and most packets should pass the first check.
const ODD: u8 = 32;

/// Once its bytes are used up, each choice is the first or the usual one.
pub(crate) struct Input<'a>(Unstructured<'a>);

impl<'a> Input<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    pub(crate) fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn any<T: Arbitrary<'a>>(&mut self) -> T {
        self.0.arbitrary().expect("plain values never run out")
    }

    pub(crate) fn up_to(&mut self, most: u32) -> u32 {
        self.0.int_in_range(0..=most).expect("the range has zero")
    }

    pub(crate) fn index(&mut self, len: usize) -> usize {
        self.up_to(len as u32 - 1) as usize
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())]
    }

    pub(crate) fn one_in(&mut self, cases: u8) -> bool {
        self.any::<u8>() % cases == cases - 1
    }

    pub(crate) fn is_odd(&mut self) -> bool {
        self.one_in(ODD)
    }

    /// `usual`, or now and then anything.
    pub(crate) fn mostly<T: Arbitrary<'a>>(&mut self, usual: T) -> T {
        match self.is_odd() {
            true => self.any(),
            false => usual,
        }
    }

    /// One of `usual`, or now and then anything.
    pub(crate) fn mostly_among<T: Arbitrary<'a> + Copy>(&mut self, usual: &[T]) -> T {
        let usual = self.pick(usual);
        self.mostly(usual)
    }

    /// `usual`, or now and then its neighbour or a number at which arithmetic tends to break.
    pub(crate) fn near(&mut self, usual: u32) -> u32 {
        if !self.is_odd() {
            return usual;
        }
        let any = self.any();
        let centre = self.pick(&[usual, usual, 0, 1 << 23, 1 << 31, any]);
        centre.wrapping_add(self.up_to(16)).wrapping_sub(8)
    }

    /// At most `most` bytes.
    pub(crate) fn bytes(&mut self, most: u32) -> &'a [u8] {
        let len = (self.up_to(most) as usize).min(self.0.len());
        self.0.bytes(len).expect("so many are left")
    }

    /// Overwrites up to `most` of `bytes`.
    pub(crate) fn garble(&mut self, bytes: &mut [u8], most: u32) {
        for _ in 0..self.up_to(most).min(bytes.len() as u32) {
            bytes[self.index(bytes.len())] = self.any();
        }
    }
}
