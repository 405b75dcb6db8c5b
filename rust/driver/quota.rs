// SPDX-License-Identifier: GPL-2.0

//! A limit on the number of objects of one kind.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// How many more objects there may be.
pub(super) struct Quota(Arc<Atomic<u32>>);

/// One object's share of a [`Quota`], which it gives back when dropped.
pub(super) struct Share(Arc<Atomic<u32>>);

impl Quota {
    pub(super) fn new(objects: u32) -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(objects), GFP_KERNEL)?))
    }

    /// Fails with `EBUSY` if there is none left.
    pub(super) fn take(&self) -> Result<Share> {
        let mut left = self.0.load(Relaxed);
        while let Err(current) = self
            .0
            .cmpxchg(left, left.checked_sub(1).ok_or(EBUSY)?, Relaxed)
        {
            left = current;
        }
        Ok(Share(self.0.clone()))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.add(1, Relaxed);
    }
}
