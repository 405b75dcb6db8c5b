// SPDX-License-Identifier: GPL-2.0

//! The components of a record, by which a request to subnet administration says what it means.

use core::marker::PhantomData;

use super::{Field, Gid, Scalar};

/// The width in bits of each component of a record.
#[derive(Clone, Copy)]
pub struct Layout(pub &'static [u16]);

/// A field with a bit of its own in a request's mask.
#[derive(Clone, Copy)]
pub struct Component<T> {
    /// That bit.
    pub bit: u64,
    offset: usize,
    width: u32,
    value: PhantomData<T>,
}

/// A record of which only some components count.
#[derive(Clone, Copy)]
pub struct Template<'a> {
    /// Their bits.
    pub mask: u64,
    /// The record.
    pub record: &'a [u8],
}

impl Layout {
    /// The component at `index`.
    pub const fn component<T>(self, index: u32) -> Component<T> {
        let (mut rest, mut offset, mut width, mut seen) = (self.0, 0usize, 0, 0u32);
        while let ([next, after @ ..], true) = (rest, seen <= index) {
            offset = offset.wrapping_add(width as usize);
            (rest, width, seen) = (after, *next as u32, seen.wrapping_add(1));
        }
        Component {
            bit: 1 << index,
            offset,
            width,
            value: PhantomData,
        }
    }
}

impl<T: Scalar> Component<T> {
    /// Reads it.
    pub fn get(self, record: &[u8]) -> T {
        Field::at(self.offset, self.width).get(record)
    }

    /// Writes it.
    pub fn set(self, record: &mut [u8], value: T) {
        Field::at(self.offset, self.width).set(record, value);
    }

    /// Its value in `template`, if it counts there.
    pub fn given(self, template: Template<'_>) -> Option<T> {
        template.has(self.bit).then(|| self.get(template.record))
    }
}

impl Component<Gid> {
    /// Reads it.
    pub fn get(self, record: &[u8]) -> Gid {
        let octets = record
            .get(self.offset / 8..)
            .and_then(<[u8]>::first_chunk::<16>);
        octets.map_or(Gid::UNSPECIFIED, |&octets| octets.into())
    }

    /// Writes it.
    pub fn set(self, record: &mut [u8], value: Gid) {
        if let Some(octets) = record
            .get_mut(self.offset / 8..)
            .and_then(<[u8]>::first_chunk_mut)
        {
            *octets = value.octets();
        }
    }

    /// Its value in `template`, if it counts there.
    pub fn given(self, template: Template<'_>) -> Option<Gid> {
        template.has(self.bit).then(|| self.get(template.record))
    }
}

impl Template<'_> {
    /// Whether all the components with these bits count.
    pub fn has(self, bits: u64) -> bool {
        self.mask & bits == bits
    }

    /// The same record, in which at most these components count.
    pub fn only(self, bits: u64) -> Self {
        Self {
            mask: self.mask & bits,
            ..self
        }
    }

    /// Whether `record` is equal to it in each component that counts.
    pub fn matches(self, layout: Layout, record: &[u8]) -> bool {
        let agrees = |bit: usize| {
            let byte = |record: &[u8]| record.get(bit / 8).map(|byte| byte & (0x80 >> (bit % 8)));
            byte(self.record) == byte(record)
        };
        let (mut end, mut mask) = (0usize, self.mask);
        layout.0.iter().all(|&width| {
            let (start, counts) = (end, mask & 1 != 0);
            (end, mask) = (end.saturating_add(width.into()), mask >> 1);
            !counts || (start..end).all(agrees)
        })
    }
}
