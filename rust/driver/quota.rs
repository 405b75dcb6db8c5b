// SPDX-License-Identifier: GPL-2.0

//! Limits on the numbers of objects.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use crate::{
    proto::{
        limits::Limits,
        reason::{Attribute, Reason},
    },
    sys::atomic::fetch_update,
};

/// The number of objects of one kind that may still be created.
pub(super) struct Quota {
    left: Arc<Atomic<u32>>,
    most: u32,
}

/// One object's share of a [`Quota`], which it gives back when dropped.
pub(super) struct Share(Arc<Atomic<u32>>);

/// The quotas of one HCA. AHs need none, since the range of their numbers limits them.
pub(crate) struct Quotas {
    pub(super) pds: Quota,
    pub(super) mrs: Quota,
    pub(super) mws: Quota,
    pub(super) cqs: Quota,
    pub(super) srqs: Quota,
    pub(super) qps: Quota,
}

impl Quotas {
    pub(super) fn new(limits: &Limits) -> Result<Self> {
        Ok(Self {
            pds: Quota::new(limits.max_pd)?,
            mrs: Quota::new(limits.max_mr)?,
            mws: Quota::new(limits.max_mw)?,
            cqs: Quota::new(limits.max_cq)?,
            srqs: Quota::new(limits.max_srq)?,
            qps: Quota::new(limits.max_qp)?,
        })
    }
}

impl Quota {
    pub(super) fn new(most: u32) -> Result<Self> {
        let left = Arc::new(Atomic::new(most), GFP_KERNEL)?;
        Ok(Self { left, most })
    }

    /// Takes a share for a new object, if one is left.
    pub(super) fn try_take(&self) -> Option<Share> {
        fetch_update(&self.left, |left| left.checked_sub(1)).map(|_| Share(self.left.clone()))
    }

    /// Takes a share of the quota that `query_device` reports as `attribute`.
    pub(super) fn take(&self, attribute: Attribute) -> Result<Share, Reason> {
        let most = self.most;
        self.try_take()
            .ok_or(Reason::TooManyObjects { attribute, most })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.add(1, Relaxed);
    }
}
