// SPDX-License-Identifier: GPL-2.0

//! Memory that packets read on any CPU while the management code changes it.
//!
//! As in a switch chip, ports and tables consist of registers. Each is read and written whole, and
//! a packet that passes during a change may see some registers old and others new.

use core::ops::Deref;

use crate::proto::{
    fifo::Storage,
    wire::{Field, Scalar},
};

/// An atomic word that starts as zero. No access orders any other.
pub trait Register {
    /// Creates a register.
    fn zero() -> Self;
    /// Reads the register.
    fn get(&self) -> u64;
    /// Writes the register.
    fn set(&self, value: u64);
    /// Adds to the register, which wraps.
    fn add(&self, amount: u64);
    /// Replaces the value by what `change` makes of it, and returns the old one.
    fn update(&self, change: impl Fn(u64) -> u64) -> u64;
}

/// A place that is filled at most once, while others may be reading it.
pub trait Once<T>: Default {
    /// Returns the value, if there is one yet.
    fn value(&self) -> Option<&T>;
    /// Stores `value`, unless there is one already.
    fn fill(&self, value: T);
}

/// The environment's means of sharing memory between CPUs.
pub trait Sharing: Storage {
    /// Its atomic word.
    type Register: Register;
    /// Its counted reference.
    type Shared<T>: Deref<Target = T> + Clone;
    /// Its place for a value that comes later.
    type Once<T>: Once<T>;

    /// Moves `value` behind a counted reference.
    fn share<T>(value: T) -> Result<Self::Shared<T>, Self::Error>;

    /// Allocates `len` registers without sleeping.
    fn registers_at_once(len: usize) -> Option<Self::Array<Self::Register>>;
}

/// A big-endian structure in `N` registers. Its writers must exclude each other.
pub(super) struct Registers<R, const N: usize>([R; N]);

impl<R: Register, const N: usize> Registers<R, N> {
    pub(super) fn new() -> Self {
        Self(core::array::from_fn(|_| R::zero()))
    }

    #[inline(always)]
    pub(super) fn get<T: Scalar>(&self, field: Field<T>) -> T {
        field.of_word(self.0.get(field.word_index()).map_or(0, R::get))
    }

    pub(super) fn set<T: Scalar>(&self, field: Field<T>, value: T) {
        if let Some(register) = self.0.get(field.word_index()) {
            register.set(field.into_word(register.get(), value));
        }
    }

    /// Adds to a field, which stops at its maximum. This needs no exclusion.
    pub(super) fn add_saturating(&self, field: Field<u16>, amount: u64) {
        let amount = u16::try_from(amount).unwrap_or(u16::MAX);
        self.update(field, |old| old.saturating_add(amount));
    }

    /// Changes a field whose register has writers that do not exclude each other.
    pub(super) fn update<T: Scalar>(&self, field: Field<T>, change: impl Fn(T) -> T) {
        if let Some(register) = self.0.get(field.word_index()) {
            register.update(|word| field.into_word(word, change(field.of_word(word))));
        }
    }

    /// Returns the structure's bytes, followed by zeros.
    pub(super) fn read<const LEN: usize>(&self) -> [u8; LEN] {
        let mut bytes = [0; LEN];
        let words = bytes
            .chunks_exact_mut(8)
            .filter_map(<[u8]>::first_chunk_mut);
        words
            .zip(&self.0)
            .for_each(|(word, register)| *word = register.get().to_be_bytes());
        bytes
    }

    /// Replaces the structure by the first of `bytes`.
    pub(super) fn write(&self, bytes: &[u8]) {
        let words = bytes.chunks_exact(8).filter_map(<[u8]>::first_chunk);
        words
            .zip(&self.0)
            .for_each(|(word, register)| register.set(u64::from_be_bytes(*word)));
    }
}
