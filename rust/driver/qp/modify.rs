// SPDX-License-Identifier: GPL-2.0

//! `modify_qp` and `query_qp`: the checks of the attributes and of the QP state machine, and their
//! effect on both sides.

use kernel::{prelude::*, sync::atomic::Relaxed};

use super::{Qp, RecvSide, SendSide};
use crate::{
    driver::link::{Endpoint, Link, LinkAttr, Path},
    proto::{
        limits::Limits,
        reason::{Attribute, Reason},
        scheduling::Wakeup,
        transport::{Access, Migration, Mtu, QpAttributes, QpState, ResponderResources},
        wire::{Psn, MULTICAST_QP},
    },
    sys::verbs::{BadModify, ModifyQp, QpAttr, QpDescription},
};

fn check_ranges(attr: &QpAttr, link: &LinkAttr, limits: &Limits) -> Result<(), Reason> {
    use Attribute::*;
    fn within(
        attribute: Attribute,
        value: Option<impl Into<u32>>,
        least: u32,
        most: u32,
    ) -> Result<(), Reason> {
        value.map_or(Ok(()), |value| attribute.check(value.into(), least..=most))
    }

    let is_unsupported =
        |&state: &u32| state != Migration::Migrated as u32 && !link.has_path_migration;
    if let Some(state) = attr.path_mig_state.filter(is_unsupported) {
        return Err(Reason::Unsupported {
            attribute: PathMigState,
            value: state.into(),
        });
    }
    let (last_port, last_pkey) = (link.ports.count, link.ports.pkeys.saturating_sub(1));
    within(PortNum, attr.port_num, 1, last_port.into())?;
    within(AltPortNum, attr.alt_port_num, 1, last_port.into())?;
    within(PkeyIndex, attr.pkey_index, 0, last_pkey.into())?;
    within(AltPkeyIndex, attr.alt_pkey_index, 0, last_pkey.into())?;
    within(PathMtu, attr.path_mtu, Mtu::MIN.code(), Mtu::MAX.code())?;
    within(DestQpNum, attr.dest_qp_num, 0, MULTICAST_QP)?;
    within(Timeout, attr.timeout, 0, 31)?;
    within(AltTimeout, attr.alt_timeout, 0, 31)?;
    within(RetryCnt, attr.retry_cnt, 0, 7)?;
    within(RnrRetry, attr.rnr_retry, 0, 7)?;
    within(MinRnrTimer, attr.min_rnr_timer, 0, 31)?;
    let (as_initiator, as_target) = (limits.max_qp_init_rd_atom, limits.max_qp_rd_atom);
    within(MaxRdAtomic, attr.max_rd_atomic, 0, as_initiator)?;
    within(MaxDestRdAtomic, attr.max_dest_rd_atomic, 0, as_target)
}

/// Returns the state that a QP moves to `from` its present one, unless the specification forbids
/// the change.
fn transition(change: &ModifyQp, from: QpState) -> Result<QpState, Reason> {
    let code = change.attr.qp_state.unwrap_or(from as u32);
    let to = QpState::from_code(code).ok_or(Reason::InvalidValue {
        attribute: Attribute::QpState,
        value: code.into(),
    })?;
    if let Some(claimed) = change
        .attr
        .cur_qp_state
        .filter(|&state| state != from as u32)
    {
        return Err(Reason::WrongCurrentState {
            claimed,
            state: from,
        });
    }
    match change.check(from as u32, code) {
        Ok(()) => Ok(to),
        Err(BadModify::Transition) => Err(Reason::BadTransition { from, to }),
        Err(BadModify::Missing(mask)) => Err(Reason::MissingAttributes { from, to, mask }),
        Err(BadModify::Excess(mask)) => Err(Reason::ExcessAttributes { from, to, mask }),
    }
}

/// Returns `old` with the attributes that `attr` has replaced.
fn applied(attr: &QpAttr, old: QpAttributes) -> QpAttributes {
    QpAttributes {
        pkey_index: attr.pkey_index.unwrap_or(old.pkey_index),
        qkey: attr.qkey.unwrap_or(old.qkey),
        dest_qp: attr.dest_qp_num.unwrap_or(old.dest_qp),
        mtu: attr.path_mtu.and_then(Mtu::from_code).unwrap_or(old.mtu),
        access: attr
            .qp_access_flags
            .map_or(old.access, |flags| Access::from_flags(flags as u32)),
        timeout: attr.timeout.unwrap_or(old.timeout),
        retry_count: attr.retry_cnt.unwrap_or(old.retry_count),
        rnr_retry: attr.rnr_retry.unwrap_or(old.rnr_retry),
        min_rnr_timer: attr.min_rnr_timer.unwrap_or(old.min_rnr_timer),
        max_rd_atomic: attr.max_rd_atomic.unwrap_or(old.max_rd_atomic),
        max_dest_rd_atomic: attr.max_dest_rd_atomic.unwrap_or(old.max_dest_rd_atomic),
        ..old
    }
}

impl Qp {
    pub(super) fn query(&self) -> QpDescription {
        let (send_side, recv_side) = (self.send_side.lock(), self.recv_side.lock());
        let (state, attributes) = (self.state(), send_side.transport.attributes());
        let alternate = self.failover.alternate();
        let alternate = alternate.as_ref();
        QpDescription {
            attr: QpAttr {
                qp_state: Some(state as u32),
                cur_qp_state: Some(state as u32),
                port_num: Some(self.port().into()),
                sq_psn: Some(send_side.transport.next_psn().value()),
                rq_psn: Some(recv_side.transport.expected_psn().value()),
                pkey_index: Some(attributes.pkey_index),
                qkey: Some(attributes.qkey),
                dest_qp_num: Some(attributes.dest_qp),
                path_mtu: Some(attributes.mtu.code()),
                qp_access_flags: Some(attributes.access.flags() as c_int),
                timeout: Some(attributes.timeout),
                retry_cnt: Some(attributes.retry_count),
                rnr_retry: Some(attributes.rnr_retry),
                min_rnr_timer: Some(attributes.min_rnr_timer),
                max_rd_atomic: Some(attributes.max_rd_atomic),
                max_dest_rd_atomic: Some(attributes.max_dest_rd_atomic),
                path_mig_state: Some(self.failover.state().verbs_code()),
                alt_port_num: alternate.map(|alt| alt.port.into()),
                alt_pkey_index: alternate.map(|alt| alt.pkey_index),
                alt_timeout: alternate.map(|alt| alt.timeout),
                ..QpAttr::default()
            },
            draining: state == QpState::SendQueueDrain && send_side.transport.is_busy(),
            capacity: self.capacity,
            signal_all: self.signal_all,
            address: send_side.path.as_ref().map(|path| path.address),
            alt_address: alternate.map(|alt| alt.path.address),
        }
    }

    /// Switches both sides to another path, which starts at the QP's present port.
    pub(super) fn follow(
        &self,
        path: Option<Path>,
        send_side: &mut SendSide,
        recv_side: &mut RecvSide,
    ) {
        let interface = path.as_ref().and_then(|path| path.interface.as_ref());
        self.interface.store(
            interface.map_or(0, |interface| interface.id().to_bits()),
            Relaxed,
        );
        self.pace_for(path.as_ref());
        send_side.follow(path.clone());
        recv_side.follow(path);
    }

    pub(super) fn modify(&self, change: &ModifyQp) -> Result<(), Reason> {
        // Whatever can fail or sleep comes first, so that a refused change changes nothing.
        let attr = &change.attr;
        check_ranges(attr, &self.hca.attr, &self.hca.limits)?;
        let port = attr.port_num.map_or(self.port(), |port| port as u8);
        let (mtu, port_mtu) = (
            attr.path_mtu.and_then(Mtu::from_code),
            self.hca.link.mtu(port),
        );
        if let Some(mtu) = mtu.filter(|&mtu| mtu > port_mtu) {
            let (mtu, port_mtu) = (mtu.bytes(), port_mtu.bytes());
            return Err(Reason::MtuAbovePort { mtu, port_mtu });
        }
        let path = change
            .address()
            .map(|(address, netdev)| self.hca.path(address, netdev))
            .transpose()?;
        let alternate = self.alt_path_in(change)?;
        let mut resources = attr
            .max_dest_rd_atomic
            .map(ResponderResources::new)
            .transpose()?;

        self.stop_batching();
        let (mut send_side, mut recv_side) = (self.send_side.lock(), self.recv_side.lock());
        self.migrate_if_due(&mut send_side, &mut recv_side);
        let current = self.state();
        let next = transition(change, current)?;
        let has_alternate = alternate.is_some() || self.failover.alternate().is_some();
        let migration = match (attr.path_mig_state, self.failover.state()) {
            (Some(code), state) => state.modified(code, has_alternate)?,
            (None, state) => state,
        };
        self.failover.configure(migration, alternate);
        let attributes = match next {
            QpState::Reset => {
                send_side.reset();
                send_side.transport.restart(Psn::default());
                recv_side.reset();
                recv_side.transport.restart(Psn::default());
                self.requests.clear();
                self.responses.clear();
                self.failover.reset();
                self.initial
            }
            _ => QpAttributes {
                is_migrated: migration == Migration::Migrated,
                ..applied(attr, send_side.transport.attributes())
            },
        };
        send_side.transport.configure(attributes);
        recv_side.transport.configure(attributes);
        self.dest_qp.store(attributes.dest_qp, Relaxed);
        if let Some(port) = attr.port_num {
            self.port.store(port, Relaxed);
            // The cached routes start at the old port.
            send_side.io.outbox.clear();
            recv_side.io.outbox.clear();
        }
        if path.is_some() || next == QpState::Reset {
            self.follow(path, &mut send_side, &mut recv_side);
        }
        resources = resources.map(|resources| recv_side.transport.replace_resources(resources));
        if let Some(psn) = attr.sq_psn.map(Psn::new) {
            send_side.transport.restart(psn);
        }
        if let Some(psn) = attr.rq_psn.map(Psn::new) {
            recv_side.transport.restart(psn);
        }
        if next != current {
            send_side
                .transport
                .report_when_drained(attr.en_sqd_async_notify.is_some_and(|enable| enable != 0));
        }
        self.change_state(current, next);
        self.migrate_if_due(&mut send_side, &mut recv_side);
        let has_work = send_side.transport.is_busy() || send_side.has_requests();
        drop((recv_side, send_side));
        drop(resources);

        for &role in Wakeup::Modified(next, has_work).tasks() {
            self.run(role);
        }
        Ok(())
    }
}
