// SPDX-License-Identifier: GPL-2.0

//! Fault rules: their faults, the sites where they count events, and their validation.

mod schedule;

pub use schedule::{Opcodes, Schedule, CERTAIN};

use super::{
    transport::{context::Rejection, WcStatus},
    wire::{mad::QP1, Nak, ICRC_LEN, MULTICAST_QP},
};

/// The longest that a packet may be held back.
const MAX_HOLD_NS: u64 = 60_000_000_000;
/// How long a reordered packet waits to be overtaken, unless the rule says.
const REORDER_PATIENCE_NS: u64 = 10_000_000;
/// The highest errno that a rule may return. Higher ones are the kernel's own, and must not reach a
/// program.
const MAX_ERRNO: u32 = 511;

/// The kinds of fault, numbered as in `softib.h`, which describes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Fault` explains them")]
pub enum Kind {
    Drop = 1,
    Duplicate,
    Delay,
    Reorder,
    Corrupt,
    RnrNak,
    RemoteAccess,
    RemoteOperation,
    InvalidRequest,
    Completion,
    QpFatal,
    CqOverrun,
    PortDown,
    DeviceFatal,
    CreateQp,
    CreateCq,
    CreateRegion,
    SmpSend,
    SmpReply,
}

/// What a rule does when it fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The packet is lost.
    Drop,
    /// The packet is sent or delivered twice.
    Duplicate,
    /// The packet is held for this many nanoseconds.
    Delay(u64),
    /// The packet is held until the next packet of its QP has passed, for at most this many
    /// nanoseconds.
    Reorder(u64),
    /// One bit of the packet is flipped.
    Corrupt,
    /// The responder answers the request with this NAK.
    Refuse(Rejection),
    /// The WQE completes with this status.
    Complete(WcStatus),
    /// The QP enters the error state, with `IBV_EVENT_QP_FATAL`.
    QpFatal,
    /// The QP's CQ overruns.
    CqOverrun,
    /// The port with this number goes down, for this many nanoseconds or else while the rule lasts.
    PortDown(u8, Option<u64>),
    /// The whole device fails.
    DeviceFatal,
    /// The call fails with this errno.
    Errno(u16),
    /// The SMP is not sent, or the reply is lost.
    Smp,
}

/// The kind of event that a rule counts, and may fire on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// Packets that leave.
    Sent,
    /// Packets that arrive.
    Received,
    /// Request packets that reach an RC responder with the expected PSN.
    Request,
    /// Send WQEs.
    SendQueue,
    /// Receive WQEs.
    ReceiveQueue,
    /// Calls that create a QP.
    NewQp,
    /// Calls that create a CQ.
    NewCq,
    /// Calls that create an MR.
    NewRegion,
    /// SMPs, other than replies, that are to be sent.
    Smp,
    /// Replies to SMPs that arrive.
    SmpReply,
}

/// A rule as its user has written it. `struct softib_rule` describes the fields.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "`softib.h` explains them")]
pub struct Request {
    pub fault: u32,
    pub received: bool,
    pub at_once: bool,
    pub qp: Option<u32>,
    pub opcodes: Opcodes,
    pub value: u32,
    pub duration_ns: u64,
    pub schedule: Schedule,
}

/// A rule that has passed [`Request::check`].
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// What the rule does when it fires.
    pub fault: Fault,
    /// The events that the rule counts.
    pub site: Site,
    /// The rule counts nothing, and fires when it is installed.
    pub at_once: bool,
    /// The only QP that the rule applies to.
    pub qp: Option<u32>,
    /// The BTH opcodes that the rule applies to.
    pub opcodes: Opcodes,
    /// Which of the counted events the rule fires on.
    pub schedule: Schedule,
}

impl Kind {
    /// Returns the kind with this number.
    pub fn from_code(code: u32) -> Option<Self> {
        use Kind::*;
        [
            Drop,
            Duplicate,
            Delay,
            Reorder,
            Corrupt,
            RnrNak,
            RemoteAccess,
            RemoteOperation,
            InvalidRequest,
            Completion,
            QpFatal,
            CqOverrun,
            PortDown,
            DeviceFatal,
            CreateQp,
            CreateCq,
            CreateRegion,
            SmpSend,
            SmpReply,
        ]
        .into_iter()
        .find(|&kind| kind as u32 == code)
    }
}

impl Fault {
    /// Returns whether the fault acts on the packet that the rule fires on.
    pub fn is_on_packet(self) -> bool {
        matches!(
            self,
            Self::Drop | Self::Duplicate | Self::Delay(_) | Self::Reorder(_) | Self::Corrupt
        )
    }

    /// Returns whether the fault acts on a QP, CQ, port or device, with a packet as its mere
    /// trigger.
    pub fn is_on_object(self) -> bool {
        matches!(
            self,
            Self::QpFatal | Self::CqOverrun | Self::PortDown(..) | Self::DeviceFatal
        )
    }
}

fn require(condition: bool, cause: &'static str) -> Result<(), &'static str> {
    condition.then_some(()).ok_or(cause)
}

impl Request {
    /// Validates the request for an HCA with `ports` ports. The error says what is wrong with it.
    pub fn check(&self, ports: u8, has_qp0: bool) -> Result<Rule, &'static str> {
        let (fault, site) = self.fault(ports)?;
        self.schedule.check()?;
        require(fault != Fault::Smp || has_qp0, "a RoCE device has no SMPs")?;
        require(
            self.value == 0
                || matches!(
                    fault,
                    Fault::Complete(_) | Fault::PortDown(..) | Fault::Errno(_)
                ),
            "this fault takes no status, errno or port",
        )?;
        require(
            self.duration_ns == 0
                || matches!(
                    fault,
                    Fault::Delay(_) | Fault::Reorder(_) | Fault::PortDown(..)
                ),
            "this fault takes no time",
        )?;
        require(
            !self.received || matches!(site, Site::Received | Site::ReceiveQueue),
            "this fault has no direction",
        )?;
        self.check_selectors(fault, site)?;
        Ok(Rule {
            fault,
            site,
            at_once: self.at_once,
            qp: self.qp,
            opcodes: self.opcodes,
            schedule: self.schedule,
        })
    }

    fn fault(&self, ports: u8) -> Result<(Fault, Site), &'static str> {
        let (packets, queue) = match self.received {
            true => (Site::Received, Site::ReceiveQueue),
            false => (Site::Sent, Site::SendQueue),
        };
        let duration = (self.duration_ns != 0).then_some(self.duration_ns);
        let hold =
            |ns| require(ns <= MAX_HOLD_NS, "a packet can be held for at most 60 s").map(|()| ns);
        let errno = || match self.value {
            1..=MAX_ERRNO => Ok(Fault::Errno(self.value as u16)),
            _ => Err("the errno must be from 1 to 511"),
        };
        let nak = |nak| (Fault::Refuse(Rejection::Nak(nak)), Site::Request);
        let kind = Kind::from_code(self.fault).ok_or("there is no such fault")?;
        Ok(match kind {
            Kind::Drop => (Fault::Drop, packets),
            Kind::Duplicate => (Fault::Duplicate, packets),
            Kind::Delay => {
                let time = duration.ok_or("a delay needs a time")?;
                (Fault::Delay(hold(time)?), packets)
            }
            Kind::Reorder => {
                let time = duration.unwrap_or(REORDER_PATIENCE_NS);
                (Fault::Reorder(hold(time)?), packets)
            }
            Kind::Corrupt => (Fault::Corrupt, packets),
            Kind::RnrNak => (Fault::Refuse(Rejection::Rnr), Site::Request),
            Kind::RemoteAccess => nak(Nak::Access),
            Kind::RemoteOperation => nak(Nak::Operation),
            Kind::InvalidRequest => nak(Nak::InvalidRequest),
            Kind::Completion => {
                let status =
                    WcStatus::failure(self.value).ok_or("that is no status of a failed request")?;
                (Fault::Complete(status), queue)
            }
            Kind::QpFatal => (Fault::QpFatal, packets),
            Kind::CqOverrun => (Fault::CqOverrun, packets),
            Kind::PortDown => {
                let is_port = (1..=ports.into()).contains(&self.value);
                require(is_port, "the device has no such port")?;
                (Fault::PortDown(self.value as u8, duration), packets)
            }
            Kind::DeviceFatal => (Fault::DeviceFatal, packets),
            Kind::CreateQp => (errno()?, Site::NewQp),
            Kind::CreateCq => (errno()?, Site::NewCq),
            Kind::CreateRegion => (errno()?, Site::NewRegion),
            Kind::SmpSend => (Fault::Smp, Site::Smp),
            Kind::SmpReply => (Fault::Smp, Site::SmpReply),
        })
    }

    fn check_selectors(&self, fault: Fault, site: Site) -> Result<(), &'static str> {
        let has_qp = !matches!(fault, Fault::Errno(_) | Fault::Smp);
        require(
            has_qp || self.qp.is_none(),
            "this fault cannot select a queue pair",
        )?;
        require(
            (has_qp && site != Site::ReceiveQueue) || self.opcodes.is_any(),
            "this fault cannot select an opcode",
        )?;
        if let Some(qp) = self.qp {
            require(
                qp < MULTICAST_QP,
                "a queue pair's number must be below 0xffffff",
            )?;
            require(
                qp > QP1 || fault.is_on_packet(),
                "only packet faults can select queue pair 0 or 1",
            )?;
        }
        if self.at_once {
            require(fault.is_on_object(), "this fault cannot happen at once")?;
            require(
                self.schedule.picks_all() && self.opcodes.is_any(),
                "a fault that happens at once counts no packets",
            )?;
            require(
                self.qp.is_some() == matches!(fault, Fault::QpFatal | Fault::CqOverrun),
                "at once, a fault of a queue pair needs its number, and no other takes one",
            )?;
        }
        Ok(())
    }
}

/// Flips the last bit before a packet's ICRC, which leaves the destination QP as it is, and inverts
/// the ICRC. A link that skips the CRC expects zeros there, and so notices the damage too.
pub fn corrupt(packet: &mut [u8]) {
    if let Some(([.., last], icrc)) = packet.split_last_chunk_mut::<ICRC_LEN>() {
        *last ^= 1;
        *icrc = icrc.map(|byte| !byte);
    }
}
