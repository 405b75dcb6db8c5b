// SPDX-License-Identifier: GPL-2.0

//! The credits of a timed cable or a tunnel, which packets carry along until they give them back.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};

use crate::{proto::fabric::lanes::DATA_VLS, sys::callback::Callback};

/// The bytes that each data VL has on the wire and in the buffer at its far end.
pub(super) struct Credits {
    used: [Atomic<u32>; DATA_VLS as usize],
    /// While a VL has used this many bytes, whoever gives some back calls `waker`.
    pub(super) threshold: Atomic<u32>,
    waker: KBox<dyn Callback>,
}

/// The credits of one train. Dropping it gives them back, in any context.
pub(super) struct Credit {
    credits: Arc<Credits>,
    vl: u8,
    bytes: u32,
}

impl Credits {
    pub(super) fn new(threshold: u32, waker: impl Callback + 'static) -> Result<Arc<Self>> {
        let credits = Self {
            used: [const { Atomic::new(0) }; DATA_VLS as usize],
            threshold: Atomic::new(threshold),
            waker: KBox::new(waker, GFP_KERNEL_ACCOUNT)?,
        };
        Ok(Arc::new(credits, GFP_KERNEL_ACCOUNT)?)
    }

    pub(super) fn used(&self, vl: u8) -> u32 {
        self.used
            .get(usize::from(vl))
            .map_or(0, |used| used.load(Relaxed))
    }

    /// Takes credits, unless `vl` is VL15, which has no flow control.
    pub(super) fn take(self: &Arc<Self>, vl: u8, bytes: usize) -> Option<Credit> {
        let bytes = bytes as u32;
        self.used.get(usize::from(vl))?.add(bytes, Relaxed);
        Some(Credit {
            credits: self.clone(),
            vl,
            bytes,
        })
    }
}

impl Credit {
    /// Moves the credits for `bytes` to a part of the train.
    pub(super) fn split(&mut self, bytes: usize) -> Self {
        let bytes = self.bytes.min(bytes as u32);
        self.bytes = self.bytes.saturating_sub(bytes);
        Self {
            credits: self.credits.clone(),
            vl: self.vl,
            bytes,
        }
    }

    /// Takes as many credits again, for a copy of a multicast train.
    pub(super) fn duplicate(&self) -> Option<Self> {
        self.credits.take(self.vl, self.bytes as usize)
    }
}

impl Drop for Credit {
    fn drop(&mut self) {
        let Credits {
            used,
            threshold,
            waker,
        } = &*self.credits;
        let before = used
            .get(usize::from(self.vl))
            .map(|used| used.fetch_add(self.bytes.wrapping_neg(), Full));
        if before >= Some(threshold.load(Relaxed)) {
            waker.call();
        }
    }
}
