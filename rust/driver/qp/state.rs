// SPDX-License-Identifier: GPL-2.0

//! The QP state machine's present state, and the cause of an error state.
//!
//! Both are in one word, so that they always agree. `modify_qp` changes the word under both locks,
//! a failing task under its own, and a fault rule under none.

use kernel::sync::atomic::{Acquire, Full};

use super::Qp;
use crate::{
    proto::{
        reason::{Effect, Failure, Reason},
        scheduling::Wakeup,
        transport::{Cause, QpState},
    },
    sys::{atomic::fetch_update, verbs::QpEvent},
};

const CAUSE_SHIFT: u32 = 8;

fn word(state: QpState, cause: Option<Cause>) -> u32 {
    state as u32 | (u32::from(cause.map_or(0, Cause::code)) << CAUSE_SHIFT)
}

#[inline]
fn state_in(word: u32) -> QpState {
    QpState::from_code((word as u8).into()).unwrap_or(QpState::Error)
}

impl Qp {
    #[inline]
    pub(super) fn state(&self) -> QpState {
        state_in(self.state.load(Acquire))
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        Cause::from_code((self.state.load(Acquire) >> CAUSE_SHIFT) as u16)
    }

    /// Applies a transition of `modify_qp`, unless the QP has failed since the verb found the state
    /// `current`. The failure then counts as having come after the verb.
    pub(super) fn change_state(&self, current: QpState, next: QpState) {
        let old = self.state.load(Acquire);
        if state_in(old) == current && next != current {
            let new = word(next, (next == QpState::Error).then_some(Cause::Modified));
            let _ = self.state.cmpxchg(old, new, Full);
        }
    }

    /// Moves the QP to SQE or ERR, and schedules both sides to flush. Returns false if it was in
    /// ERR already.
    pub(super) fn fail(&self, state: QpState, cause: Cause) -> bool {
        let fail = |old| (state_in(old) != QpState::Error).then(|| word(state, Some(cause)));
        let has_failed = fetch_update(&self.state, fail).is_some();
        if has_failed {
            for &role in Wakeup::Failed.tasks() {
                self.schedule(role);
            }
        }
        has_failed
    }

    /// Moves the QP to ERR for a reason that no CQE can report. Returns false if it was in ERR
    /// already.
    #[cold]
    pub(super) fn fail_for(&self, cause: Cause, reason: Reason) -> bool {
        let has_failed = self.fail(QpState::Error, cause);
        if has_failed {
            self.report(&Failure::new(reason, Effect::QpFailed), None);
        }
        has_failed
    }

    /// Does as [`Self::fail_for`], and raises `QP_FATAL`.
    #[cold]
    pub(super) fn fail_fatally(&self, cause: Cause, reason: Reason) {
        if self.fail_for(cause, reason) {
            self.upcalls.event(QpEvent::Fatal);
        }
    }
}
