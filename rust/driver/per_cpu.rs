// SPDX-License-Identifier: GPL-2.0

//! Per-CPU values.

use kernel::{cpu::CpuId, prelude::*};

/// A value for each CPU. A thread may migrate at any time, so this spreads contention but is no
/// lock.
pub(super) struct PerCpu<T>(Pin<KBox<[CacheAligned<T>]>>);

#[pin_data]
#[repr(align(64))]
struct CacheAligned<T> {
    #[pin]
    value: T,
}

impl<T> PerCpu<T> {
    pub(super) fn new<I: PinInit<T>>(mut init: impl FnMut() -> I) -> Result<Self> {
        let cpus = kernel::cpu::nr_cpu_ids() as usize;
        let each = |_| {
            let value = init();
            try_pin_init!(CacheAligned { value <- value })
        };
        Ok(Self(KBox::pin_slice(each, cpus, GFP_KERNEL)?))
    }

    /// Returns the value of the CPU that the caller was on just now.
    pub(super) fn local(&self) -> Option<&T> {
        self.of(CpuId::current().as_u32())
    }

    pub(super) fn of(&self, cpu: u32) -> Option<&T> {
        self.0.get(cpu as usize).map(|slot| &slot.value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|slot| &slot.value)
    }
}
