// SPDX-License-Identifier: GPL-2.0

//! Fields of MADs and their attributes, which are packed to the bit.

use core::marker::PhantomData;

use super::Lid;

/// What a [`Field`] can hold.
pub trait Scalar: Copy {
    /// Makes a value from the low bits of `bits`.
    fn from_bits(bits: u64) -> Self;
    /// Returns the value in the low bits of a word.
    fn into_bits(self) -> u64;
}

macro_rules! integer_scalars {
    ($($integer:ty),*) => {$(
        impl Scalar for $integer {
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }

            fn into_bits(self) -> u64 {
                self.into()
            }
        }
    )*};
}

integer_scalars!(u8, u16, u32, u64);

impl Scalar for bool {
    fn from_bits(bits: u64) -> Self {
        bits != 0
    }

    fn into_bits(self) -> u64 {
        self.into()
    }
}

impl Scalar for Lid {
    fn from_bits(bits: u64) -> Self {
        Self(bits as u16)
    }

    fn into_bits(self) -> u64 {
        self.0.into()
    }
}

/// A big-endian field that spans at most eight bytes. It reads as zero in a structure that is too
/// short for it.
#[derive(Clone, Copy)]
pub struct Field<T> {
    start: usize,
    end: usize,
    shift: u32,
    mask: u64,
    value: PhantomData<T>,
}

impl<T: Scalar> Field<T> {
    /// Defines a field by its offset and width in bits, as the specification's tables give them.
    pub const fn at(offset: usize, width: u32) -> Self {
        let end = offset.wrapping_add(width as usize);
        Self {
            start: offset / 8,
            end: end.div_ceil(8),
            shift: (end.wrapping_neg() % 8) as u32,
            mask: u64::MAX.wrapping_shr(width.wrapping_neg()),
            value: PhantomData,
        }
    }

    /// Reads the field from `bytes`.
    #[inline]
    pub fn get(self, bytes: &[u8]) -> T {
        T::from_bits(self.word(bytes).wrapping_shr(self.shift) & self.mask)
    }

    /// Writes `value`, truncated to the field's width.
    #[inline]
    pub fn set(self, bytes: &mut [u8], value: T) {
        let others = self.word(bytes) & !self.mask.wrapping_shl(self.shift);
        let word = others | (value.into_bits() & self.mask).wrapping_shl(self.shift);
        let span = bytes.get_mut(self.start..self.end).unwrap_or_default();
        for (byte, new) in span.iter_mut().rev().zip(word.to_le_bytes()) {
            *byte = new;
        }
    }

    /// Writes `value`, or all ones if that does not fit the field.
    pub fn set_saturating(self, bytes: &mut [u8], value: u64) {
        self.set(bytes, T::from_bits(value.min(self.mask)));
    }

    /// Copies the field between two structures, and returns whether that changed `to`.
    pub fn copy(self, from: &[u8], to: &mut [u8]) -> bool {
        let (old, new) = (self.get(to), self.get(from));
        self.set(to, new);
        old.into_bits() != new.into_bits()
    }

    /// Returns the index of the aligned big-endian word of eight bytes in which the field starts.
    #[inline]
    pub fn word_index(self) -> usize {
        self.start / 8
    }

    /// Reads the field from that word, which must hold all of it.
    #[inline]
    pub fn of_word(self, word: u64) -> T {
        T::from_bits(word.wrapping_shr(self.shift_in_word()) & self.mask)
    }

    /// Returns that word with `value` in the field.
    #[inline]
    pub fn into_word(self, word: u64, value: T) -> u64 {
        let shift = self.shift_in_word();
        (word & !self.mask.wrapping_shl(shift))
            | (value.into_bits() & self.mask).wrapping_shl(shift)
    }

    #[inline]
    fn shift_in_word(self) -> u32 {
        self.shift | ((self.end.wrapping_neg() % 8) << 3) as u32
    }

    #[inline]
    fn word(self, bytes: &[u8]) -> u64 {
        let span = bytes.get(self.start..self.end).unwrap_or_default();
        span.iter()
            .fold(0, |word, &byte| (word << 8) | u64::from(byte))
    }
}
