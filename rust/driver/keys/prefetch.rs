// SPDX-License-Identifier: GPL-2.0

//! Bringing in the pages of on-demand regions ahead of their use.

use kernel::{
    new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
};

use super::{KeyTable, Keyed, TAG_BITS};
use crate::{
    driver::Accounted,
    proto::{fifo::Fifo, transport::Access, wire::Range},
    sys::{
        callback::Callback,
        owner::Handle,
        region::{PageIn, Region},
        work::{new_work, Place, Work},
    },
};

/// The ranges that may wait. It is only advice, so more are dropped.
const BACKLOG: usize = 256;
/// Deregistering a region waits for no more than this to come in.
const STRIDE: u32 = 2 << 20;

#[pin_data]
pub(in crate::driver) struct Prefetcher {
    #[pin]
    work: Work<Backlog>,
}

struct Backlog {
    table: Arc<KeyTable>,
    waiting: Pin<KBox<SpinLock<Fifo<Advice, Accounted>>>>,
}

#[derive(Clone, Copy)]
struct Advice {
    domain: u64,
    range: Range,
    how: PageIn,
}

impl Prefetcher {
    pub(in crate::driver) fn new(table: Arc<KeyTable>) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            let waiting = KBox::pin_init(new_spinlock!(Fifo::new(BACKLOG)?), GFP_KERNEL)?;
            Ok(try_pin_init!(Self {
                work <- new_work!(Place::Thread, Backlog { table, waiting }),
            }))
        })
    }

    /// Checks every range, and then brings them in: at once if `wait`, and otherwise in a worker.
    pub(in crate::driver) fn advise(
        &self,
        domain: u64,
        ranges: impl Iterator<Item = Range> + Clone,
        how: PageIn,
        wait: bool,
    ) -> Result {
        let Backlog { table, waiting } = self.work.callback();
        let mut advice = ranges.map(|range| Advice { domain, range, how });
        advice
            .clone()
            .try_for_each(|advice| advice.with_region(table, |_, _| Ok(())))?;
        if wait {
            return advice.try_for_each(|advice| advice.follow(table));
        }
        let _ = advice.try_for_each(|advice| waiting.lock().push(advice));
        self.work.queue();
        Ok(())
    }
}

impl Advice {
    fn follow(self, table: &KeyTable) -> Result {
        (0..self.range.len)
            .step_by(STRIDE as usize)
            .try_for_each(|done| {
                let range = self.range.slice(done, STRIDE);
                Self { range, ..self }.with_region(table, |region, offset| {
                    region.page_in(offset, range.len.into(), self.how)
                })
            })
    }

    /// Shows `action` the region and the range's offset there. The errors are `ibv_advise_mr`'s.
    fn with_region(&self, table: &KeyTable, action: impl FnOnce(&Region, u64) -> Result) -> Result {
        let Self { domain, range, how } = *self;
        let keyed = table
            .find(range.key >> TAG_BITS, Handle::get)
            .ok_or(ENOENT)?;
        let fixed = match &*keyed {
            Keyed::Fixed(fixed) if fixed.grant.key == range.key => fixed,
            _ => return Err(ENOENT),
        };
        if !fixed.region.is_on_demand() {
            return Err(EINVAL);
        }
        let access = match how {
            PageIn::ForWriting => Access::LOCAL_WRITE,
            PageIn::ForReading | PageIn::IfMapped => Access::LOCAL_READ,
        };
        fixed
            .grant
            .permits(domain, range.key, access)
            .map_err(|_| EPERM)?;
        let offset = fixed
            .grant
            .admit(domain, range, access)
            .map_err(|_| EFAULT)?;
        action(&fixed.region, offset)
    }
}

impl Callback for Backlog {
    fn call(&self) {
        let next = || self.waiting.lock().pop();
        while let Some(advice) = next() {
            // Nobody waits for the outcome, and an access would meet the same error.
            let _ = advice.follow(&self.table);
        }
    }
}
