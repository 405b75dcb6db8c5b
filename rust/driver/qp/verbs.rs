// SPDX-License-Identifier: GPL-2.0

//! The verbs of a queue pair that exists.

use kernel::{prelude::*, sync::atomic::Relaxed, transmute::AsBytes};

use super::{Qp, QpOwner, Role};
use crate::{
    driver::{
        abi::{ReceiveEntry, SendEntry},
        link::Path,
    },
    proto::{
        inject::Site,
        transport::{
            world::Memory, Access, History, QpState, ReceiveRequest, SendRequest, SgeList,
        },
        wire::{
            mad::{METHOD, SUBNET_QP},
            Gid, Psn,
        },
    },
    sys::{
        compat::smp_mb,
        net::InterfaceId,
        verbs::{Details, Numbered, QpChange, QpDescription, QueuePair},
    },
};

impl Qp {
    /// Whether a fault rule refuses the SMP in `sges`, which only the RDMA core posts.
    #[cold]
    fn refuses_smp(&self, sges: &[u8]) -> bool {
        let mut start = [0; 4];
        self.hca.probes.has_rules_at(Site::Smp)
            && SgeList::whole(sges).ranges().next().is_some_and(|header| {
                self.view(Role::Requester)
                    .gather(header.slice(0, 4), Access::LOCAL_READ, &mut start)
                    .is_ok()
            })
            && self.hca.probes.refuses_smp(METHOD.get(&start))
    }
}

impl Numbered for QpOwner {
    fn number(&self) -> u32 {
        self.qp.number()
    }
}

impl QueuePair for QpOwner {
    fn describe(&self) -> QpDescription {
        let qp = &*self.qp;
        let (sending, receiving) = (qp.sending.lock(), qp.receiving.lock());
        QpDescription {
            state: qp.state(),
            draining: qp.state() == QpState::SendQueueDrain && sending.transport.is_busy(),
            port: qp.port(),
            capacity: qp.capacity,
            signal_all: qp.signal_all,
            attributes: sending.transport.attributes(),
            address: sending.path.as_ref().map(|path| path.address),
            send_psn: sending.transport.next_psn(),
            receive_psn: receiving.transport.expected_psn(),
        }
    }

    fn explain(&self, details: &mut Details) -> Result {
        self.qp.explain(details)
    }

    fn modify(&self, change: &QpChange<'_>) -> Result {
        let qp = &*self.qp;
        // Whatever can fail or sleep comes first, so that a refused change changes nothing.
        let port_mtu = qp.hca.mtu(change.port().unwrap_or(qp.port()));
        if change.path_mtu().is_some_and(|mtu| mtu > port_mtu) {
            return Err(EINVAL);
        }
        let path = change
            .address()
            .map(|(address, netdev)| Path::new(&qp.hca, address, netdev))
            .transpose()?;
        let mut history = change.max_dest_rd_atomic().map(History::new).transpose()?;

        qp.stop_batching();
        let (mut sending, mut receiving) = (qp.sending.lock(), qp.receiving.lock());
        let current = qp.state();
        let next = change.transition(current)?;
        let attributes = match next {
            QpState::Reset => {
                sending.reset();
                sending.transport.restart(Psn::default());
                receiving.reset();
                receiving.transport.restart(Psn::default());
                qp.requests.clear();
                qp.responses.clear();
                qp.initial
            }
            _ => change.applied_to(sending.transport.attributes()),
        };
        sending.transport.configure(attributes);
        receiving.transport.configure(attributes);
        if let Some(port) = change.port() {
            qp.port.store(port.into(), Relaxed);
            // The way that was kept starts at the old port.
            sending.around.outbox.clear();
            receiving.around.outbox.clear();
        }
        if path.is_some() {
            sending.follow(path.clone());
            receiving.follow(path);
        }
        let interface = sending.path.as_ref().and_then(Path::interface);
        qp.interface
            .store(interface.map_or(0, InterfaceId::to_bits), Relaxed);
        history = history.map(|history| receiving.transport.replace_history(history));
        if let Some(psn) = change.send_psn() {
            sending.transport.restart(psn);
        }
        if let Some(psn) = change.receive_psn() {
            receiving.transport.restart(psn);
        }
        if next != current {
            sending
                .transport
                .report_when_drained(change.report_when_drained());
        }
        qp.change_state(current, next);
        let has_work = sending.transport.is_busy() || sending.has_requests();
        drop((receiving, sending));
        drop(history);

        // The new state may have work to resume, to flush, or to report as drained.
        if next.takes_sends() && (has_work || next != QpState::ReadyToSend) {
            qp.run(Role::Completer);
        }
        if next == QpState::Error {
            qp.run(Role::Responder);
        }
        Ok(())
    }

    fn attach(&self, group: Gid) -> Result {
        let hca = &self.qp.hca;
        let netdev = hca.ethernet().map(|port| &*port.netdev);
        hca.groups
            .attach(netdev, group, self.number(), self.qp.handle())
    }

    fn detach(&self, group: Gid) -> Result {
        let hca = &self.qp.hca;
        hca.groups
            .detach(group, self.number(), &hca.registry.reclaimer)
    }

    fn ring_doorbell(&self) -> Result {
        self.qp.ring_doorbell()
    }

    fn post_send(&self, request: &SendRequest, data: &[u8]) -> Result {
        let qp = &*self.qp;
        // Inline data and scatter/gather entries share one area.
        if data.len() > qp.capacity.inline as usize || !qp.state().takes_sends() {
            return Err(EINVAL);
        }
        if qp.number() == SUBNET_QP && qp.refuses_smp(data) {
            return Err(EIO);
        }
        let entry = SendEntry::new(request)?;
        let mut posting = qp.posting.lock();
        let posting = (*posting).as_mut().ok_or(EINVAL)?;
        posting.sends.push(entry.as_bytes(), data).ok_or(ENOMEM)?;
        posting.chain = posting.chain.saturating_add(1);
        Ok(())
    }

    fn sends_posted(&self) {
        self.qp.sends_posted();
    }

    fn post_receive(&self, request: &ReceiveRequest, sges: &[u8]) -> Result {
        let qp = &*self.qp;
        if qp.srq.is_some()
            || request.sges > qp.capacity.receive_sges
            || qp.state() == QpState::Reset
        {
            return Err(EINVAL);
        }
        let entry = ReceiveEntry::new(request);
        (*qp.posting.lock())
            .as_mut()
            .ok_or(EINVAL)?
            .receives
            .push(entry.as_bytes(), sges)
            .ok_or(ENOMEM)?;
        // Either we see the error state, or the flush that it causes sees this entry.
        smp_mb();
        if qp.state() == QpState::Error {
            qp.schedule(Role::Responder);
        }
        Ok(())
    }
}
