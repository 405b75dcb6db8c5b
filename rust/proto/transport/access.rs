// SPDX-License-Identifier: GPL-2.0

//! Who may touch which memory.

use core::ops::BitOr;

use super::Bind;
use crate::proto::wire::Range;

/// Kinds of access, with the bit values of the verbs API. Local reading is always allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(u32);

/// Why memory was not reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The key, range, protection domain or kind of access is not allowed.
    Denied,
    /// A page has to be brought in first, after which the environment runs the task again. Part
    /// of the range may have been copied.
    Absent,
}

/// What a key allows.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    /// The whole key, with its tag.
    pub key: u32,
    /// The protection domain whose queue pairs may use it.
    pub domain: u64,
    /// The address of the first byte.
    pub start: u64,
    /// The number of bytes.
    pub len: u64,
    /// The kinds of access.
    pub access: Access,
}

impl Access {
    /// Gathering a message.
    pub const LOCAL_READ: Self = Self(0);
    /// Scattering a message or a response.
    pub const LOCAL_WRITE: Self = Self(1);
    /// A peer's RDMA WRITE.
    pub const REMOTE_WRITE: Self = Self(2);
    /// A peer's RDMA READ.
    pub const REMOTE_READ: Self = Self(4);
    /// A peer's atomic operation.
    pub const REMOTE_ATOMIC: Self = Self(8);

    /// Binding a memory window to the region.
    pub const BIND: Self = Self(0x10);
    /// A peer's FLUSH to persistence.
    pub const PERSIST: Self = Self(0x200);
    /// Every kind that a peer can ask for.
    pub const REMOTE: Self = Self(0x30e);

    /// What a FLUSH with these placement bits needs.
    pub const fn for_flush(placement: u8) -> Self {
        Self((placement as u32) << 8)
    }

    /// The kinds that are set in a verb's access flags, which may hold other flags too.
    pub const fn from_flags(flags: u32) -> Self {
        Self(flags & 0x31f)
    }

    /// As a verb's access flags.
    pub const fn flags(self) -> u32 {
        self.0
    }

    /// Whether any kind is in both sets.
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether every kind in `other` is in this set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Grant {
    /// Checks an access by a queue pair of `domain`, and returns its offset in the region.
    pub fn admit(&self, domain: u64, range: Range, access: Access) -> Result<u64, Fault> {
        self.permits(domain, range.key, access)?;
        self.offset_of(range.address, range.len.into())
    }

    /// Checks all of an access but its range.
    pub fn permits(&self, domain: u64, key: u32, access: Access) -> Result<(), Fault> {
        let allowed = key == self.key && domain == self.domain && self.access.contains(access);
        allowed.then_some(()).ok_or(Fault::Denied)
    }

    /// Checks a window onto this region. Returns what the window grants under `key`, and its offset.
    pub fn window(&self, domain: u64, bind: &Bind, key: u32) -> Result<(Self, u64), Fault> {
        let needed = match bind
            .access
            .intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
        {
            true => Access::BIND | Access::LOCAL_WRITE,
            false => Access::BIND,
        };
        let lasting = Access(bind.access.0 & Access::PERSIST.0);
        self.permits(domain, bind.region_key, needed | lasting)?;
        let grant = Self {
            key,
            domain,
            start: if bind.zero_based { 0 } else { bind.address },
            len: bind.len,
            access: Access(bind.access.0 & Access::REMOTE.0),
        };
        Ok((grant, self.offset_of(bind.address, bind.len)?))
    }

    fn offset_of(&self, address: u64, len: u64) -> Result<u64, Fault> {
        let offset = address.checked_sub(self.start).ok_or(Fault::Denied)?;
        let end = offset.checked_add(len).ok_or(Fault::Denied)?;
        (end <= self.len).then_some(offset).ok_or(Fault::Denied)
    }
}
