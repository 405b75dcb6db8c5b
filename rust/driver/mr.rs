// SPDX-License-Identifier: GPL-2.0

//! Memory regions, and a queue pair's view of them.

use kernel::{prelude::*, sync::Arc};

use super::hca::MAX_OBJECTS;
use crate::{
    proto::{
        transport::{world::Memory, Access, Fault, Grant},
        wire::{AtomicOp, Range},
    },
    sys::{
        owner::{Handle, Owner, Use},
        random,
        region::Region,
        table::{Context, Entry, Table},
        verbs::Numbered,
    },
};

/// A key is an index in the table, followed by a random tag of this many bits.
const TAG_BITS: u32 = 8;

pub(super) type MrTable = Table<Handle<Registered>>;

pub(super) struct Registered {
    grant: Grant,
    region: Region,
}

/// A memory region. Dropping it waits for the bursts that are using it.
pub(crate) struct Mr {
    _entry: Entry<Handle<Registered>>,
    registered: Owner<Registered>,
}

impl Mr {
    pub(super) fn new(
        table: &Arc<MrTable>,
        domain: u64,
        region: Region,
        start: u64,
        len: u64,
        access: Access,
    ) -> Result<Self> {
        let mut entry = table.reserve(1..=MAX_OBJECTS, Context::MaySleep)?;
        let key = (entry.index() << TAG_BITS) | u32::from(u8::from_ne_bytes(random::bytes()));
        let grant = Grant {
            key,
            domain,
            start,
            len,
            access,
        };
        let registered =
            Owner::new::<_, core::convert::Infallible>(|_| Registered { grant, region })?;
        entry.publish(registered.handle(), Context::MaySleep)?;
        Ok(Self {
            _entry: entry,
            registered,
        })
    }
}

impl Numbered for Mr {
    fn number(&self) -> u32 {
        self.registered.grant.key
    }
}

/// The regions of one protection domain, for one step of a task. It holds on to the region that it
/// used last, so that a burst looks its key up once.
pub(super) struct Regions<'a> {
    table: &'a MrTable,
    domain: u64,
    last: Option<Use<Registered>>,
}

impl<'a> Regions<'a> {
    pub(super) fn new(table: &'a MrTable, domain: u64) -> Self {
        Self {
            table,
            domain,
            last: None,
        }
    }

    /// The region that `range` is in, and its offset there.
    fn resolve(&mut self, range: Range, access: Access) -> Result<(&Region, u64), Fault> {
        if self
            .last
            .as_ref()
            .is_none_or(|last| last.grant.key != range.key)
        {
            self.last = self.table.find(range.key >> TAG_BITS, Handle::get);
        }
        let Registered { grant, region } = self.last.as_deref().ok_or(Fault)?;
        Ok((region, grant.admit(self.domain, range, access)?))
    }
}

impl Memory for Regions<'_> {
    fn check(&mut self, range: Range, access: Access) -> Result<(), Fault> {
        self.resolve(range, access).map(|_| ())
    }

    fn gather(&mut self, range: Range, access: Access, into: &mut [u8]) -> Result<(), Fault> {
        let (region, offset) = self.resolve(range, access)?;
        region.read(offset, into)
    }

    fn scatter(&mut self, range: Range, access: Access, from: &[u8]) -> Result<(), Fault> {
        let (region, offset) = self.resolve(range, access)?;
        region.write(offset, from)
    }

    fn atomic(&mut self, range: Range, op: AtomicOp) -> Result<u64, Fault> {
        let (region, offset) = self.resolve(range, Access::REMOTE_ATOMIC)?;
        region.atomic(offset, op)
    }
}
