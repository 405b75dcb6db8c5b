// SPDX-License-Identifier: GPL-2.0

//! A QP's alternate path, and the move to it.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full, Relaxed},
};

use super::{Qp, RecvSide, Role, SendSide};
use crate::{
    driver::{
        failures::kernel_error,
        link::{Endpoint, Link, Path},
    },
    proto::{
        reason::Reason,
        transport::{Migration, QpAttributes, Via},
        wire::{shares_partition, Encapsulation},
    },
    sys::{
        atomic::read_once,
        lock::{new_bh_lock, BhLock},
        verbs::{ModifyQp, QpEvent},
    },
};

/// An alternate path, with the attributes that change together with the path.
#[derive(Clone)]
pub(super) struct AltPath {
    pub(super) path: Path,
    pub(super) port: u8,
    pub(super) pkey_index: u16,
    pub(super) timeout: u8,
    /// The port's LMC when the path was loaded.
    lmc: u8,
}

#[pin_data]
pub(super) struct Failover {
    /// The [`Migration`]. It leaves and enters `Migrated` only under the locks of both sides.
    state: Atomic<u32>,
    /// The alternate path, which changes only under the locks of both sides too.
    #[pin]
    alternate: BhLock<Option<KBox<AltPath>>>,
}

impl Failover {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state: Atomic::new(Migration::Migrated as u32),
            alternate <- new_bh_lock!(None),
        })
    }

    pub(super) fn state(&self) -> Migration {
        Migration::from_code(read_once(&self.state)).unwrap_or(Migration::Migrated)
    }

    /// Returns whether the state is any but `Migrated`, so that each packet's path matters.
    #[inline(always)]
    pub(super) fn is_engaged(&self) -> bool {
        read_once(&self.state) != Migration::Migrated as u32
    }

    pub(super) fn alternate(&self) -> Option<AltPath> {
        self.alternate.lock().as_deref().cloned()
    }

    /// Sets the state, and loads a new alternate path if there is one. Both sides must be locked.
    pub(super) fn configure(&self, state: Migration, alternate: Option<KBox<AltPath>>) {
        self.state.store(state as u32, Relaxed);
        if alternate.is_some() {
            *self.alternate.lock() = alternate;
        }
    }

    /// Returns to `Migrated`, and gives up the alternate path. Both sides must be locked.
    pub(super) fn reset(&self) -> Option<KBox<AltPath>> {
        self.state.store(Migration::Migrated as u32, Relaxed);
        self.alternate.lock().take()
    }

    /// Returns whether packets that arrive at `port` may ask for a migration.
    #[cold]
    pub(super) fn listens_on(&self, port: u8) -> bool {
        self.is_engaged() && self.alternate().is_some_and(|alt| alt.port == port)
    }
}

impl Qp {
    /// Returns the alternate path that a `modify_qp` loads, if it loads one. This may sleep.
    pub(super) fn alt_path_in(&self, change: &ModifyQp) -> Result<Option<KBox<AltPath>>, Reason> {
        let (Some(address), attr) = (&change.alt_address, &change.attr) else {
            return Ok(None);
        };
        let port = attr.alt_port_num.unwrap_or_default() as u8;
        let status = self
            .hca
            .link
            .status(&*self.hca, port)
            .map_err(kernel_error)?;
        let alternate = AltPath {
            path: self.hca.path(address, None)?,
            port,
            lmc: status.subnet.map_or(0, |subnet| subnet.lmc),
            pkey_index: attr.alt_pkey_index.unwrap_or_default(),
            timeout: attr.alt_timeout.unwrap_or_default(),
        };
        Ok(Some(KBox::new(alternate, GFP_KERNEL_ACCOUNT)?))
    }

    /// Returns the paths that a packet matches, which has arrived at `port`. It `is_from_peer` if it
    /// has the source address of the present one.
    #[cold]
    pub(super) fn via(
        &self,
        headers: &Encapsulation,
        port: u8,
        pkey: u16,
        is_from_peer: bool,
    ) -> Via {
        let matches = |alt: AltPath| {
            let own_pkey = self.hca.link.pkey(alt.port, alt.pkey_index);
            alt.port == port
                && headers.mirrors(&alt.path.outward, alt.lmc)
                && own_pkey.is_some_and(|own| shares_partition(own, pkey))
        };
        Via {
            primary: is_from_peer && port == self.port(),
            alternate: self.failover.alternate().is_some_and(matches),
        }
    }

    /// Does as [`QueuePair::change_migration`](crate::proto::transport::context::QueuePair).
    #[cold]
    pub(super) fn change_migration(&self, from: Migration, to: Migration) -> bool {
        let state = &self.failover.state;
        let has_changed = state.cmpxchg(from as u32, to as u32, Full).is_ok();
        if has_changed && to == Migration::Due {
            self.schedule(Role::Completer);
        }
        has_changed
    }

    /// Carries out a migration that a step has made due. No lock of a QP may be held.
    #[inline]
    pub(super) fn catch_up_on_migration(&self) {
        if read_once(&self.failover.state) == Migration::Due as u32 {
            self.migrate_if_due(&mut self.send_side.lock(), &mut self.recv_side.lock());
        }
    }

    /// Makes the alternate path the only one, if that is due.
    #[cold]
    pub(super) fn migrate_if_due(&self, send_side: &mut SendSide, recv_side: &mut RecvSide) {
        let is_due = self.failover.state() == Migration::Due;
        let Some(alt) = is_due.then(|| self.failover.reset()).flatten() else {
            return;
        };
        let attributes = QpAttributes {
            pkey_index: alt.pkey_index,
            pkey: self.hca.link.pkey(alt.port, alt.pkey_index).unwrap_or(0),
            timeout: alt.timeout,
            is_migrated: true,
            ..send_side.transport.attributes()
        };
        send_side.transport.configure(attributes);
        recv_side.transport.configure(attributes);
        self.port.store(alt.port.into(), Relaxed);
        self.follow(Some(alt.path.clone()), send_side, recv_side);
        send_side.transport.resume_on_new_path();
        self.upcalls.event(QpEvent::PathMig);
        self.schedule(Role::Completer);
        self.schedule(Role::Responder);
    }
}
