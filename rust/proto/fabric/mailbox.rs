// SPDX-License-Identifier: GPL-2.0

//! The mailbox through which the embedded SM gets its MADs, and learns of topology changes.
//!
//! The SM sits behind a port of an HCA, the SM port, as OpenSM would. It has no QP there: the
//! fabric diverts the MADs that are meant for it as they arrive.

use super::{port::own, Fabric, Hosts, MadResult, Nodes, Port, PortId, PortOf};
use crate::proto::{
    fifo::{Fifo, Storage},
    reason::Reason,
    time::Instant,
    wire::{mad::*, subnet::port_info::capability},
};

/// The top 16 bits of the embedded SM's TransactionIDs. Those of the kernel's MAD layer have zeros
/// in the top byte.
pub const TRANSACTION_MARK: u64 = 0x736d << 48;

/// Room for more responses than the SM ever has SMPs outstanding.
const MAX_REPLIES: usize = 64;
const MAX_REQUESTS: usize = 512;

/// The span of time in which the topology has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Changes {
    /// The time of the first change.
    pub first: Instant,
    /// The time of the latest change.
    pub last: Instant,
}

/// The reasons for which the driver has to wake the embedded SM.
#[derive(Clone, Copy, Default)]
pub struct Alerts {
    /// A response to an SMP has come, which the SM may be waiting for.
    pub reply: bool,
    /// The SM has a request to serve or a sweep to schedule.
    pub work: bool,
}

/// The MADs and events that wait for the embedded SM.
pub struct Mailbox<S: Storage> {
    /// The responses to the SM's SMPs.
    pub replies: Fifo<Mad, S>,
    /// Traps and SA MADs, each with the port where it has arrived.
    pub requests: Fifo<(PortId, Datagram), S>,
    /// The topology changes since the SM last began a sweep.
    pub changes: Option<Changes>,
    /// How often an outside SM, such as OpenSM, has come or gone, or another kernel's embedded SM
    /// has handed ports over.
    pub handovers: u64,
    /// How many ports of the fabric have IsSM set by an outside SM.
    pub(super) outside_managers: usize,
    /// SMInfo:ActCount: how many MADs the embedded SM has sent. The count wraps.
    pub activity: u32,
    /// The wake-ups that are pending. The driver takes and clears them.
    pub alerts: Alerts,
}

impl<S: Storage> Mailbox<S> {
    /// Allocates an empty mailbox.
    pub fn new() -> Result<Self, S::Error> {
        Ok(Self {
            replies: Fifo::new(MAX_REPLIES)?,
            requests: Fifo::new(MAX_REQUESTS)?,
            changes: None,
            handovers: 0,
            outside_managers: 0,
            activity: 0,
            alerts: Alerts::default(),
        })
    }

    /// Asks for a sweep at once.
    pub fn hurry(&mut self) {
        self.changes = Some(Changes {
            first: Instant(0),
            last: Instant(0),
        });
        self.alerts.work = true;
    }

    /// Records a topology change. Only the first of a series wakes the SM, which looks again before
    /// it sweeps.
    fn note_change(&mut self, now: Instant) {
        self.alerts.work |= self.changes.is_none();
        let first = self.changes.map_or(now, |changes| changes.first);
        self.changes = Some(Changes { first, last: now });
    }
}

/// Returns whether `mad` has one of the embedded SM's TransactionIDs.
pub(super) fn has_mark(mad: &Mad) -> bool {
    mad.get(TRANSACTION) >> 48 == TRANSACTION_MARK >> 48
}

impl<N: Nodes> Fabric<N> {
    /// Returns the capabilities that the PortInfo which answers `smp` shows on behalf of the embedded
    /// SM. These rules are softib's own.
    ///
    /// An embedded SM is shown which ports could be its peers' SM ports. Anybody else is shown IsSM,
    /// but not while OpenSM may be running, here or beyond a tunnel, since that would wait for a
    /// handover.
    pub(super) fn embedded_capabilities(&self, port: &PortOf<N>, has_host: bool, smp: &Mad) -> u32 {
        match &self.mailbox {
            Some(_) if has_mark(smp) && has_host => capability::CANDIDATE,
            Some(_) if has_mark(smp) => 0,
            Some(mailbox)
                if mailbox.outside_managers == 0
                    && self.tunnels == 0
                    && port.own.get(own::IS_SM_PORT) =>
            {
                capability::IS_SM
            }
            _ => 0,
        }
    }

    /// Makes a port an SM port, at which the embedded SM answers, or ends that.
    pub fn sm_port(&mut self, id: PortId, is_sm_port: bool) {
        if let Some(port) = self.port(id) {
            port.own.set(own::IS_SM_PORT, is_sm_port);
        }
    }

    /// Sends a MAD of the embedded SM, and returns whether it has reached a host, an agent or a
    /// queue. A directed-route SMP with a HopCount of zero goes to the port's own SMA.
    pub fn submit(
        &mut self,
        from: PortId,
        datagram: &mut Datagram,
        hosts: &mut impl Hosts,
    ) -> bool {
        if let Some(mailbox) = &mut self.mailbox {
            mailbox.activity = mailbox.activity.wrapping_add(1);
        }
        if datagram.mad.get(CLASS) != class::DIRECTED || datagram.mad.get(HOP_COUNT) != 0 {
            return self.originate(from, datagram, hosts);
        }
        let outcome = match self.answer(from, &mut datagram.mad, hosts) {
            MadResult::Answered => self.queue_for_sm(from, datagram, hosts),
            MadResult::Dropped(reason) => Err(reason),
            MadResult::Consumed | MadResult::NotOurs => return false,
        };
        outcome
            .map_err(|reason| hosts.lose(datagram, reason))
            .is_ok()
    }

    /// Returns whether a MAD that arrives at port `at` is for the embedded SM: the response to one
    /// of its SMPs or, at an SM port, a trap, an SA request or a ReportResp.
    pub fn is_for_sm(&self, at: PortId, mad: &Mad) -> bool {
        let serves = || self.port(at).is_some_and(Port::is_served);
        self.mailbox.is_some()
            && match (mad.get(CLASS), mad.get(METHOD)) {
                (class::DIRECTED, method::GET_RESPONSE) => has_mark(mad),
                (class::SUBNET, method::TRAP) => serves(),
                (class::ADMINISTRATION, method::REPORT_RESPONSE) => serves(),
                (class::ADMINISTRATION, method::REPORT | method::RESPONSE..) => false,
                (class::ADMINISTRATION, _) => serves(),
                _ => false,
            }
    }

    /// Puts a MAD into the embedded SM's mailbox. That fails if the MAD has the wrong QP or keys,
    /// or finds no room.
    pub(super) fn queue_for_sm(
        &mut self,
        at: PortId,
        datagram: &mut Datagram,
        hosts: &impl Hosts,
    ) -> Result<(), Reason> {
        let host = self
            .nodes
            .get(at.node)
            .and_then(|node| node.host_port(at.number));
        if host.is_some_and(|host| !hosts.screen(host, datagram)) {
            // A fault rule has dropped the MAD. As with any loss, the sender learns nothing.
            return Ok(());
        }
        self.admit(at, datagram)?;
        let mailbox = self.mailbox.as_mut().ok_or(Reason::NoSuchQp)?;
        let mad = &datagram.mad;
        if mad.get(CLASS) == class::DIRECTED {
            mailbox.alerts.reply = true;
            return mailbox.replies.push(*mad).map_err(|_| Reason::NoRoom);
        }
        if mad.is_smp() && mad.get(METHOD) == method::TRAP {
            mailbox.note_change(hosts.now());
        }
        mailbox.alerts.work = true;
        mailbox
            .requests
            .push((at, *datagram))
            .map_err(|_| Reason::NoRoom)
    }

    pub(super) fn note_change(&mut self, hosts: &impl Hosts) {
        if let Some(mailbox) = &mut self.mailbox {
            mailbox.note_change(hosts.now());
        }
    }

    /// Records that another kernel's embedded SM asks for a sweep, and perhaps `hands_over` ports.
    pub(super) fn note_standby(&mut self, hands_over: bool, hosts: &impl Hosts) {
        if let Some(mailbox) = &mut self.mailbox {
            mailbox.handovers = mailbox.handovers.wrapping_add(hands_over.into());
            mailbox.note_change(hosts.now());
        }
    }

    /// Records that an outside SM has set or cleared IsSM, and asks for a sweep at once.
    pub(super) fn note_handover(&mut self, arrives: bool) {
        if let Some(mailbox) = &mut self.mailbox {
            mailbox.handovers = mailbox.handovers.wrapping_add(1);
            let change = if arrives { 1 } else { -1 };
            mailbox.outside_managers = mailbox.outside_managers.saturating_add_signed(change);
            mailbox.hurry();
        }
    }
}
