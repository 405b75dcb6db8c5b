// SPDX-License-Identifier: GPL-2.0

//! A QP's access to registered memory: each lkey and rkey is looked up and checked here, before any
//! copy.

use super::{disclose, fault::PageFault, MkeyTable, MkeyTarget, TAG_BITS};
use crate::{
    proto::{
        reason::{Reason, User},
        transport::{
            context::{Keys, Memory},
            Access, AccessError, LocalOp, Protection, Strided,
        },
        wire::{AtomicOp, MrRange},
    },
    sys::{
        owner::{Handle, LocalUse},
        region::{PageIn, Region, RegionError},
    },
};

/// The most bytes that are copied at once under the lock of a key, which keeps interrupts off.
const MAX_LOCKED_COPY_LEN: u32 = 64 << 10;

/// A QP's view of the HCA's MRs and MWs during one step.
///
/// The accessor keeps a reference to the MR that it used last, so that a train looks its key up
/// once.
pub(crate) struct MrAccessor<'a> {
    table: &'a MkeyTable,
    user: User,
    qp: u32,
    pd: u64,
    /// The PD that lkeys must belong to. For a responder with an SRQ, that is the SRQ's PD.
    local_pd: u64,
    last: Option<(u32, LocalUse<MkeyTarget>)>,
    /// The access that found an ODP page unmapped.
    pub(crate) missed: Option<(MrRange, Access)>,
    /// An access whose ODP fault has failed, and which is therefore denied if it is repeated.
    pub(crate) unreachable: Option<MrRange>,
}

fn not_mapped(MrRange { key, address, len }: MrRange) -> Reason {
    Reason::NotMapped { key, address, len }
}

impl<'a> MrAccessor<'a> {
    pub(crate) fn new(table: &'a MkeyTable, user: User, qp: u32, pd: u64, local_pd: u64) -> Self {
        Self {
            table,
            user,
            qp,
            pd,
            local_pd,
            last: None,
            missed: None,
            unreachable: None,
        }
    }

    fn find(&mut self, key: u32) -> Result<&MkeyTarget, Reason> {
        let index = key >> TAG_BITS;
        if self.last.as_ref().is_none_or(|last| last.0 != index) {
            self.last = self
                .table
                .find(index, Handle::get_local)
                .map(|target| (index, target));
        }
        self.last
            .as_ref()
            .map(|last| &*last.1)
            .ok_or(Reason::UnknownKey { key })
    }

    /// Looks `key` up, and calls `action` with its protection, the PD to check against, its memory,
    /// and its offset in that memory. An MW has only an rkey.
    fn with_protection<R, E: From<Reason>>(
        &mut self,
        key: u32,
        access: Access,
        action: impl FnOnce(&Protection, u64, &Region, u64) -> Result<R, E>,
    ) -> Result<R, E> {
        let remote = access.intersects(Access::REMOTE);
        let (qp, pd) = (self.qp, if remote { self.pd } else { self.local_pd });
        match self.find(key)? {
            MkeyTarget::Mr(mr) => action(&mr.protection, pd, &mr.region, 0),
            MkeyTarget::FastMr(fast) => {
                let fast = fast.lock();
                let (protection, region) = fast.valid(key)?;
                action(protection, pd, region, 0)
            }
            MkeyTarget::Mw(window) if remote => {
                let window = window.lock();
                let binding = window.binding_for(key, qp)?;
                binding
                    .with_region(|mr| action(&binding.protection, pd, &mr.region, binding.offset))
            }
            MkeyTarget::Mw(_) => Err(Reason::WrongKindOfKey { key }.into()),
        }
    }

    /// Checks the lkey or rkey of `range` for `access`, and calls `action` with the memory and the
    /// range's offset in it.
    fn with_range<R>(
        &mut self,
        range: MrRange,
        access: Access,
        action: impl FnOnce(&Region, u64) -> Result<R, RegionError>,
    ) -> Result<R, AccessError> {
        let result = self.with_protection(range.key, access, |protection, pd, region, base| {
            let offset = protection.check_access(pd, range, access)?;
            action(region, offset.saturating_add(base)).map_err(|error| match error {
                RegionError::Denied => not_mapped(range).into(),
                RegionError::Absent => AccessError::Absent,
            })
        });
        result.map_err(|error| self.note(error, range, access))
    }

    /// Notes the fault that an access has met, and returns the error for the transport.
    #[cold]
    fn note(&mut self, error: AccessError, range: MrRange, access: Access) -> AccessError {
        match error {
            AccessError::Absent if self.unreachable == Some(range) => not_mapped(range).into(),
            AccessError::Absent => {
                self.missed = Some((range, access));
                AccessError::Absent
            }
            AccessError::Denied(reason) => self.disclose(reason).into(),
        }
    }

    fn disclose(&self, reason: Reason) -> Reason {
        disclose(self.table, self.user, reason)
    }

    /// Returns whether the process is known to have unmapped a part of `range`.
    pub(crate) fn was_unmapped(&mut self, range: MrRange, access: Access) -> bool {
        let verdict = self.with_protection(range.key, access, |protection, pd, region, base| {
            let offset = protection.check_access(pd, range, access)?;
            Ok::<_, Reason>(region.was_unmapped(offset.saturating_add(base), range.len as usize))
        });
        verdict == Ok(true)
    }

    /// Returns the ODP fault that brings in the pages of `range`.
    pub(crate) fn fault(&mut self, range: MrRange, access: Access) -> Result<PageFault, Reason> {
        let writes = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        self.with_protection(range.key, access, |protection, pd, region, base| {
            let offset = protection.check_access(pd, range, access)?;
            Ok(PageFault {
                pages: region.on_demand().ok_or(not_mapped(range))?.clone(),
                offset: offset.saturating_add(base),
                len: range.len,
                room: protection.len.saturating_sub(offset),
                how: match access.intersects(writes) {
                    true => PageIn::ForWriting,
                    false => PageIn::ForReading,
                },
            })
        })
    }

    /// Copies `from`, in the memory of `copy_source`, to `to`. Any error at the source is reported
    /// as [`AccessError::Absent`], so that the sender falls back to packets.
    pub(crate) fn copy_from(
        &mut self,
        to: MrRange,
        access: Access,
        copy_source: &mut MrAccessor<'_>,
        from: MrRange,
        source_access: Access,
    ) -> Result<(), AccessError> {
        let most = match (copy_source.takes_lock(from.key), self.takes_lock(to.key)) {
            (false, false) => to.len,
            // The locks of two keys have no order, so such a copy is left to the packet path.
            (true, true) => return Err(AccessError::Absent),
            _ => MAX_LOCKED_COPY_LEN,
        };
        let mut done = 0;
        while done < to.len {
            let (to, from) = (to.slice(done, most), from.slice(done, most));
            let outcome = copy_source.with_range(from, source_access, |source, start| {
                let mut read = Ok(());
                let placed = self.with_range(to, access, |region, offset| {
                    let copied = region.copy_from(offset, source, start, to.len as usize);
                    read = copied.map(drop);
                    copied.unwrap_or(Ok(()))
                });
                read.map(|()| placed)
            });
            // The packet path reports whatever is wrong with the source.
            outcome.unwrap_or(Err(AccessError::Absent))?;
            done = done.saturating_add(most);
        }
        Ok(())
    }

    fn takes_lock(&mut self, key: u32) -> bool {
        !matches!(self.find(key), Ok(MkeyTarget::Mr(mr)) if !mr.region.is_on_demand())
    }

    fn apply(&mut self, change: &LocalOp) -> Result<(), Reason> {
        let Self { table, qp, pd, .. } = *self;
        match *change {
            LocalOp::Register {
                key,
                start,
                len,
                access,
            } => match self.find(key)? {
                MkeyTarget::FastMr(fast) => fast.lock().register(Protection {
                    key,
                    pd,
                    start,
                    len,
                    access,
                }),
                _ => Err(Reason::WrongKindOfKey { key }),
            },
            LocalOp::Bind(bind) => match self.find(bind.mw_rkey)? {
                MkeyTarget::Mw(window) => window.lock().bind(table, pd, qp, &bind),
                _ => Err(Reason::WrongKindOfKey { key: bind.mw_rkey }),
            },
            LocalOp::Invalidate(key) => self.revoke(key, None),
        }
    }

    fn revoke(&mut self, key: u32, peer_of: Option<u32>) -> Result<(), Reason> {
        let pd = self.pd;
        match self.find(key)? {
            MkeyTarget::Mr(_) => Err(Reason::WrongKindOfKey { key }),
            MkeyTarget::FastMr(fast) => fast.lock().invalidate(pd, key),
            MkeyTarget::Mw(window) => window.lock().invalidate(pd, key, peer_of),
        }
    }
}

impl Memory for MrAccessor<'_> {
    fn check(&mut self, range: MrRange, access: Access) -> Result<(), Reason> {
        let checked = self.with_protection(range.key, access, |protection, pd, _, _| {
            protection.check_access(pd, range, access).map(drop)
        });
        checked.map_err(|reason| self.disclose(reason))
    }

    fn gather(
        &mut self,
        range: MrRange,
        access: Access,
        into: &mut [u8],
    ) -> Result<(), AccessError> {
        self.with_range(range, access, |region, offset| region.read(offset, into))
    }

    fn scatter(
        &mut self,
        range: MrRange,
        access: Access,
        from: Strided<'_>,
    ) -> Result<(), AccessError> {
        self.with_range(range, access, |region, offset| {
            let mut from = from;
            region.write(offset, range.len as usize, |most| from.take(most))
        })
    }

    fn atomic(&mut self, range: MrRange, op: AtomicOp) -> Result<u64, AccessError> {
        self.with_range(range, Access::REMOTE_ATOMIC, |region, offset| match op {
            AtomicOp::CompareSwap { compare, swap } => region.compare_swap(offset, compare, swap),
            AtomicOp::FetchAdd(addend) => region.fetch_add(offset, addend),
        })
    }

    fn store(&mut self, range: MrRange, value: [u8; 8]) -> Result<(), AccessError> {
        self.with_range(range, Access::REMOTE_WRITE, |region, offset| {
            region.store(offset, value)
        })
    }
}

impl Keys for MrAccessor<'_> {
    fn change(&mut self, change: &LocalOp) -> Result<(), Reason> {
        self.apply(change).map_err(|reason| self.disclose(reason))
    }

    fn invalidate(&mut self, key: u32) -> Result<(), Reason> {
        self.revoke(key, Some(self.qp))
            .map_err(|reason| self.disclose(reason))
    }

    fn check_key(&mut self, key: u32, access: Access) -> Result<(), Reason> {
        let checked = self.with_protection(key, access, |protection, pd, _, _| {
            protection.check_key(pd, key, access)
        });
        checked.map_err(|reason| self.disclose(reason))
    }
}
