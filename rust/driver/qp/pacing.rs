// SPDX-License-Identifier: GPL-2.0

//! Keeps a QP to its static rate, and to the rate that congestion control allows.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

use super::{context::StepContext, Qp, Role};
use crate::{
    driver::link::{Endpoint, Link, Path},
    proto::{
        congestion::{Permit, Stream, Throttle},
        transport::{
            context::{Congestion, SendError},
            Outbound,
        },
        wire::Header,
    },
    sys::{
        atomic::read_once,
        lock::{new_bh_lock, BhLock},
    },
};

/// The bit of [`Pacing::limits`] which says that CNPs have slowed the QP.
const CONGESTED: u32 = 1 << 31;

#[pin_data]
pub(super) struct Pacing {
    /// [`CONGESTED`], and the Mb/s of a static rate that is below the port's. It changes under the
    /// throttle's lock, and lets a QP with no limit do without that.
    limits: Atomic<u32>,
    /// Most QPs never need a throttle, so it is allocated at its first use.
    #[pin]
    throttle: BhLock<Option<KBox<Throttle>>>,
}

impl Pacing {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { limits: Atomic::new(0), throttle <- new_bh_lock!(None) })
    }

    /// Returns whether the QP's own path has a limit.
    #[inline(always)]
    pub(super) fn is_active(&self) -> bool {
        read_once(&self.limits) != 0
    }

    fn static_megabits(&self) -> u32 {
        read_once(&self.limits) & !CONGESTED
    }

    /// Calls `action` with the throttle, unless there is no memory for one.
    fn with_throttle<R>(&self, action: impl FnOnce(&mut Throttle) -> R) -> Option<R> {
        let mut slot = self.throttle.lock();
        if slot.is_none() {
            let accounted = GFP_KERNEL_ACCOUNT & !GFP_KERNEL;
            *slot = KBox::new(Throttle::default(), GFP_NOWAIT | accounted).ok();
        }
        let throttle = slot.as_deref_mut()?;
        let result = action(throttle);
        let congested = throttle.congested_rate().map_or(0, |_| CONGESTED);
        self.limits
            .store(self.static_megabits() | congested, Relaxed);
        Some(result)
    }

    /// Returns the rate to which CNPs had slowed the QP when it last sent.
    pub(super) fn congested_rate(&self) -> Option<u64> {
        (*self.throttle.lock()).as_ref()?.congested_rate()
    }
}

impl Qp {
    /// Forgets the congestion of the last path, and takes the static rate of the new one.
    pub(super) fn pace_for(&self, path: Option<&Path>) {
        let megabits = path.map_or(0, Path::static_megabits);
        let limit = self.pace_at(megabits).map_or(0, |_| megabits);
        let mut throttle = self.pacing.throttle.lock();
        *throttle = None;
        self.pacing.limits.store(limit, Relaxed);
    }

    /// Returns the pace for a static rate of `megabits`, by the port's present speed.
    fn pace_at(&self, megabits: u32) -> Option<u64> {
        (megabits != 0).then(|| self.hca.link.bit_rates(self.port()).pace(megabits))?
    }
}

impl StepContext<'_> {
    /// Sends as many packets of `train` as the pacer admits, and returns how many.
    #[cold]
    #[inline(never)]
    pub(super) fn send_paced(
        &mut self,
        path: &Path,
        train: &Outbound<'_>,
        ah_pace: Option<u64>,
    ) -> Result<u32, SendError> {
        let permit = match train.header.body.is_acknowledgement() {
            true => None,
            false => Some(self.ask_pacer(train.wire_len(), ah_pace)?),
        };
        let train = permit.map_or(*train, |permit| train.shortened(permit.packets));
        let sent = self.transmitter.send(path, &train, &mut self.memory)?;
        if let Some(permit) = permit {
            let spend = |throttle: &mut Throttle| throttle.spend(permit, sent);
            self.qp.pacing.with_throttle(spend);
        }
        Ok(sent)
    }

    /// Returns a permit for packets of `len` bytes, or arranges for the task to run when there will
    /// be one.
    fn ask_pacer(&mut self, len: usize, ah_pace: Option<u64>) -> Result<Permit, SendError> {
        let stream = match self.role {
            Role::Responder => Stream::Responses,
            Role::Requester | Role::Completer => Stream::Requests,
        };
        let (qp, now) = (self.qp, self.now);
        let pace = ah_pace.or_else(|| qp.pace_at(qp.pacing.static_megabits()));
        let admit = |throttle: &mut Throttle| throttle.admit(stream, len, pace, now);
        match qp.pacing.with_throttle(admit) {
            Some(Ok(permit)) => return Ok(permit),
            Some(Err(time)) => self.transmitter.pause_until(time),
            None => self.transmitter.back_off(),
        }
        Err(SendError::Busy)
    }
}

impl Congestion for StepContext<'_> {
    fn notify(&mut self, cnp: Header) -> bool {
        let (pacing, now) = (&self.qp.pacing, self.now);
        // Without memory it is better to send too many CNPs than none.
        let is_due = pacing.with_throttle(|throttle| throttle.on_mark(now));
        let path = self.path.filter(|_| is_due.unwrap_or(true));
        path.and_then(|path| self.transmitter.send_cnp(path, cnp))
            .is_some()
    }

    fn slow_down(&mut self) -> bool {
        let (qp, now) = (self.qp, self.now);
        let rates = qp.hca.link.bit_rates(qp.port());
        let pace = rates.pace(qp.pacing.static_megabits());
        let line_rate = pace.unwrap_or(rates.shaped);
        qp.pacing
            .with_throttle(|throttle| throttle.on_cnp(now, line_rate))
            .is_some()
    }
}
