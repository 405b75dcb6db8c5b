// SPDX-License-Identifier: GPL-2.0

//! What a key can name: a memory region, a region for fast registration, or a memory window.

mod fast;
mod fault;
mod prefetch;
mod view;
mod window;

use core::{convert::Infallible, ops::RangeInclusive};

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use self::{fast::Fast, window::Window};
pub(super) use self::{prefetch::Prefetcher, view::View};
use super::quota::Share;
use crate::{
    proto::transport::Grant,
    sys::{
        compat::{new_spinlock_irq, SpinLockIrq},
        lock::{new_bh_lock, BhLock},
        owner::{Handle, Owner, Vacancy},
        random,
        region::Region,
        table::{Context, Entry, Table},
        verbs::{MemoryRegion, Numbered, WindowKind},
    },
};

/// A key is an index in the table, followed by a tag of this many bits. Both are drawn at random.
const TAG_BITS: u32 = 8;
/// Programs use a key of all zeros or all ones for "none".
const INDICES: RangeInclusive<u32> = 1..=(u32::MAX >> TAG_BITS) - 1;

pub(super) type KeyTable = Table<Handle<Keyed>>;

/// A key that can change is locked for each access, so that none outlasts an invalidation.
pub(super) enum Keyed {
    Fixed(Fixed),
    Fast(Pin<KBox<SpinLockIrq<Fast>>>),
    Window(Pin<KBox<BhLock<Window>>>),
}

pub(super) struct Fixed {
    grant: Grant,
    region: Region,
    /// The windows that are bound to it.
    windows: Atomic<u32>,
}

/// A region or a window, as the RDMA core holds it. Dropping it waits for the bursts that use it.
pub(crate) struct Key {
    first_key: u32,
    _entry: Entry<Handle<Keyed>>,
    keyed: Owner<Keyed>,
    _share: Share,
}

impl Key {
    /// A memory region. The key of `grant` is replaced.
    pub(super) fn region(
        table: &Arc<KeyTable>,
        grant: Grant,
        region: Region,
        share: Share,
    ) -> Result<Self> {
        Self::new(table, share, |key| {
            Ok(Keyed::Fixed(Fixed {
                grant: Grant { key, ..grant },
                region,
                windows: Atomic::new(0),
            }))
        })
    }

    pub(super) fn fast(
        table: &Arc<KeyTable>,
        domain: u64,
        region: Region,
        share: Share,
    ) -> Result<Self> {
        let fast = new_spinlock_irq!(Fast::new(domain, region));
        Self::new(table, share, |_| {
            KBox::pin_init(fast, GFP_KERNEL_ACCOUNT).map(Keyed::Fast)
        })
    }

    pub(super) fn window(
        table: &Arc<KeyTable>,
        domain: u64,
        kind: WindowKind,
        share: Share,
    ) -> Result<Self> {
        let window = new_bh_lock!(Window::new(domain, kind));
        Self::new(table, share, |_| {
            KBox::pin_init(window, GFP_KERNEL_ACCOUNT).map(Keyed::Window)
        })
    }

    fn new(
        table: &Arc<KeyTable>,
        share: Share,
        create: impl FnOnce(u32) -> Result<Keyed>,
    ) -> Result<Self> {
        let vacancy = Vacancy::new()?;
        let entry = table.insert(INDICES, vacancy.handle(), Context::MaySleep)?;
        let first_key = (entry.index() << TAG_BITS) | u32::from(random::byte());
        let keyed = vacancy.fill::<Infallible>(create(first_key)?)?;
        Ok(Self {
            first_key,
            _entry: entry,
            keyed,
            _share: share,
        })
    }
}

impl Numbered for Key {
    fn number(&self) -> u32 {
        self.first_key
    }
}

impl MemoryRegion for Key {
    fn has_windows(&self) -> bool {
        matches!(&*self.keyed, Keyed::Fixed(fixed) if fixed.windows.load(Relaxed) != 0)
    }

    fn remap(&self, map: impl FnOnce(&mut Region) -> Result<c_int>) -> Result<c_int> {
        match &*self.keyed {
            Keyed::Fast(fast) => map(fast.lock().unmap()),
            _ => Err(EINVAL),
        }
    }
}
