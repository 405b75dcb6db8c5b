// SPDX-License-Identifier: GPL-2.0

//! Waiting for the pages of on-demand regions.
//!
//! A task that finds a page absent ends its step, with its packet still to do. A worker brings the
//! page in and runs the task again.

use super::{Qp, Role};
use crate::{
    proto::{transport::Access, wire::Range},
    sys::{callback::Callback, owner::Handle},
};

/// The most that is brought in beyond the packet that missed.
const MAX_AHEAD: u32 = 1 << 20;

/// What one task waits for.
#[derive(Clone, Copy, Default)]
pub(super) struct Paging {
    wait: Wait,
    /// The end of what was brought in last, and how much of that was ahead of its need.
    frontier: u64,
    ahead: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Wait {
    #[default]
    Nothing,
    Wanted(Range, Access),
    /// The process has no such memory.
    Failed(Range),
}

/// What a queue pair's worker does.
pub(super) struct Pager(pub(super) Handle<Qp>);

impl Paging {
    /// Picks the task's own from those of its half.
    pub(super) fn of([completer, other]: &mut [Self; 2], role: Role) -> &mut Self {
        match role {
            Role::Completer => completer,
            _ => other,
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.wait, Wait::Wanted(..))
    }

    /// The access that has to fail, if the step that now begins repeats it.
    pub(super) fn take_failure(&mut self) -> Option<Range> {
        let Wait::Failed(range) = self.wait else {
            return None;
        };
        self.wait = Wait::Nothing;
        Some(range)
    }

    pub(super) fn want(&mut self, range: Range, access: Access) {
        if self.wait == Wait::Wanted(range, access) {
            return;
        }
        self.wait = Wait::Wanted(range, access);
        // A long message misses page after page, so each miss at the frontier looks twice as far.
        let span = u64::from(range.len).saturating_add(kernel::page::PAGE_SIZE as u64);
        self.ahead = match range.address.abs_diff(self.frontier) <= span {
            true => self
                .ahead
                .saturating_add(range.len)
                .saturating_mul(2)
                .min(MAX_AHEAD),
            false => 0,
        };
        self.frontier = range
            .address
            .wrapping_add(range.len.saturating_add(self.ahead).into());
    }
}

impl Qp {
    fn with_paging<R>(&self, role: Role, action: impl FnOnce(&mut Paging) -> R) -> R {
        match role {
            Role::Responder => action(Paging::of(&mut self.receiving.lock().around.paging, role)),
            _ => action(Paging::of(&mut self.sending.lock().around.paging, role)),
        }
    }

    fn page_in(&self, role: Role) {
        let Paging { wait, ahead, .. } = self.with_paging(role, |paging| *paging);
        let Wait::Wanted(range, access) = wait else {
            return;
        };
        let outcome = match self.view(role).page_in(range, access, ahead) {
            Ok(()) => Wait::Nothing,
            Err(_) => Wait::Failed(range),
        };
        self.with_paging(role, |paging| {
            // The task may have gone on to miss something else, and then has queued us again.
            if paging.wait == wait {
                paging.wait = outcome;
            }
        });
        self.run(role);
    }
}

impl Callback for Pager {
    fn call(&self) {
        if let Some(qp) = self.0.get() {
            for role in [Role::Completer, Role::Requester, Role::Responder] {
                qp.page_in(role);
            }
        }
    }
}
