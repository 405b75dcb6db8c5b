// SPDX-License-Identifier: GPL-2.0

//! Sending directed-route SMPs through a window, and entering their responses in the map.

use super::{
    map::{CableEnd, Map},
    SmContext,
};
use crate::proto::{
    fabric::{
        window::{Due, MadWindow, Outcome},
        MadCounts, PortId, TRANSACTION_MARK,
    },
    list::NoMemory,
    wire::{
        mad::{self, class, method, Attribute, Datagram, Mad, Refused},
        subnet::{port_info::capability::CANDIDATE, *},
        Lid,
    },
};

const MAX_OUTSTANDING: usize = 16;
/// The timeout of an SMP. An HCA answers from a workqueue, which a busy machine can hold up.
const TIMEOUT_NS: u64 = 500_000_000;
const MAX_ATTEMPTS: u8 = 6;

/// Whom an SMP is for.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The SM port of the subnet that is being discovered.
    SmPort,
    /// The end port with this index in the map.
    EndPort(usize),
    /// The same, for a response that is not to be entered in the map.
    Polled(usize),
    /// Whatever is at the other end of this port's cable.
    Beyond(CableEnd),
}

#[derive(Clone, Copy)]
struct Request {
    target: Target,
    attribute: u16,
    modifier: u32,
    /// The attribute of a Set. A Get has none.
    value: Option<Attribute>,
}

/// The SM's window of SMPs, which is empty between exchanges.
pub(super) struct Smps(MadWindow<Request, MAX_OUTSTANDING>);

/// A batch of SMPs, which are outstanding together until [`Self::finish`]. One that fails stops no
/// other.
pub(super) struct SmpBatch<'a, W: SmContext> {
    smps: &'a mut Smps,
    pub(super) map: &'a mut Map<W::Lists>,
    pub(super) ctx: &'a mut W,
    has_failures: bool,
    /// The response of a [`Target::Polled`].
    polled: Option<Attribute>,
    memory: Result<(), NoMemory>,
}

impl Smps {
    pub(super) fn new() -> Self {
        Self(MadWindow::with_patience(TIMEOUT_NS, MAX_ATTEMPTS))
    }

    pub(super) fn account(&self) -> MadCounts {
        self.0.account()
    }
}

impl<'a, W: SmContext> SmpBatch<'a, W> {
    pub(super) fn new(smps: &'a mut Smps, map: &'a mut Map<W::Lists>, ctx: &'a mut W) -> Self {
        Self {
            smps,
            map,
            ctx,
            has_failures: false,
            polled: None,
            memory: Ok(()),
        }
    }

    pub(super) fn get(&mut self, target: Target, attribute: u16, modifier: u32) {
        self.submit(Request {
            target,
            attribute,
            modifier,
            value: None,
        });
    }

    pub(super) fn set(
        &mut self,
        end_port: usize,
        attribute: u16,
        modifier: u32,
        value: &Attribute,
    ) {
        let (target, value) = (Target::EndPort(end_port), Some(*value));
        self.submit(Request {
            target,
            attribute,
            modifier,
            value,
        });
    }

    /// Gets an attribute of an end port and waits for it. The map stays as it is.
    pub(super) fn ask(&mut self, end_port: usize, attribute: u16) -> Option<Attribute> {
        self.get(Target::Polled(end_port), attribute, 0);
        self.finish();
        self.polled.take()
    }

    /// Waits until every request has retired.
    pub(super) fn finish(&mut self) {
        while self.smps.account().outstanding != 0 {
            self.wait();
        }
    }

    /// Returns an error if the map has lacked the memory to take a response.
    pub(super) fn memory(&self) -> Result<(), NoMemory> {
        self.memory
    }

    pub(super) fn is_flawless(&self) -> bool {
        !self.has_failures
    }

    /// Returns whether another SM has come or gone since the map was begun. No further SMP is
    /// sent once one has.
    pub(super) fn is_displaced(&mut self) -> bool {
        self.ctx.mail(|mailbox| mailbox.handovers) != self.map.handovers
    }

    /// Returns the map for a long computation, with a function to call now and then so that other
    /// threads get their turn.
    pub(super) fn map_and_pause(&mut self) -> (&Map<W::Lists>, impl FnMut() + use<'_, 'a, W>) {
        (self.map, || self.ctx.progress(self.smps.account()))
    }

    fn submit(&mut self, request: Request) {
        if self.is_displaced() {
            return self.fail(request);
        }
        while self.smps.0.accept(request).is_none() {
            self.wait();
        }
        self.step();
    }

    fn wait(&mut self) {
        if let Some(deadline) = self.smps.0.deadline() {
            self.ctx.wait(deadline);
        }
        self.step();
    }

    /// Retires what has been answered, and sends what is due.
    fn step(&mut self) {
        while let Some(reply) = self.ctx.mail(|mailbox| mailbox.replies.pop()) {
            self.take_reply(&reply);
        }
        let now = self.ctx.now();
        while let Some(due) = self.smps.0.next(now) {
            let failed = match due {
                Due::Send(transaction, request) if !self.transmit(transaction, &request) => {
                    self.smps.0.retire(transaction, Outcome::Failed)
                }
                Due::Send(..) => None,
                Due::TimedOut(request) => Some(request),
            };
            if let Some(request) = failed {
                self.fail(request);
            }
        }
        self.ctx.progress(self.smps.account());
    }

    fn transmit(&mut self, transaction: u64, request: &Request) -> bool {
        let method = request.value.map_or(method::GET, |_| method::SET);
        let mut smp = Mad::new(class::DIRECTED, method, request.attribute);
        smp.set(mad::TRANSACTION, transaction ^ TRANSACTION_MARK);
        smp.set(mad::MODIFIER, request.modifier);
        smp.set_attribute(&request.value.unwrap_or([0; 64]));
        let Some(sm_port) = self
            .direct(&mut smp, request.target)
            .filter(|_| !self.is_displaced())
        else {
            return false;
        };
        self.ctx.send(
            sm_port,
            &mut Datagram::smp(Lid::PERMISSIVE, Lid::PERMISSIVE, smp),
        )
    }

    /// Writes a purely directed route to `target` into `smp` (IBA 14.2.2), and returns the SM port
    /// where it starts. HopPointer is already advanced for the first hop (IBA C14-9:1).
    fn direct(&self, smp: &mut Mad, target: Target) -> Option<PortId> {
        let (end_port, mut last) = match target {
            Target::SmPort => (None, None),
            Target::EndPort(index) | Target::Polled(index) => {
                // An earlier SM may have left an M_Key, which a Get reveals while M_KeyProtectBits
                // is 0.
                smp.set(mad::M_KEY, self.map.own_port(index)?.get(port_info::M_KEY));
                let end_port = self.map.end_ports.get(index)?;
                (Some(end_port), end_port.parent)
            }
            Target::Beyond(end) => (self.map.end_ports.get(end.end_port), Some(end)),
        };
        while let Some(end) = last {
            let above = self.map.end_ports.get(end.end_port)?;
            let hop = above.depth.saturating_add(1);
            *smp.initial_path().get_mut(usize::from(hop))? = end.number;
            smp.set(mad::HOP_COUNT, smp.get(mad::HOP_COUNT).max(hop));
            last = above.parent;
        }
        smp.set(mad::HOP_POINTER, smp.get(mad::HOP_COUNT).min(1));
        smp.set(mad::DIRECTED_SOURCE, Lid::PERMISSIVE);
        smp.set(mad::DIRECTED_DESTINATION, Lid::PERMISSIVE);
        let subnet = end_port.map_or(self.map.last_subnet(), |end_port| {
            self.map.subnet_of(end_port)
        });
        subnet.map(|subnet| subnet.sm_port)
    }

    fn take_reply(&mut self, reply: &Mad) {
        let status = reply.get(mad::STATUS);
        // An SMP that was refused as busy is sent again when it times out.
        if status == Refused::Busy as u16 {
            return;
        }
        let transaction = reply.get(mad::TRANSACTION) ^ TRANSACTION_MARK;
        match self.smps.0.retire(transaction, Outcome::Answered) {
            Some(request) if status == 0 => self.record(request, &reply.attribute()),
            Some(request) => self.fail(request),
            None => {}
        }
    }

    /// Enters the attribute of a successful response in the map.
    fn record(&mut self, request: Request, value: &Attribute) {
        let index = match request.target {
            Target::EndPort(index) => index,
            Target::Polled(_) => return self.polled = Some(*value),
            Target::SmPort => {
                return self.memory = self.memory.and(self.map.add_node_info(None, value))
            }
            Target::Beyond(end) => {
                return self.memory = self.memory.and(self.map.add_node_info(Some(end), value))
            }
        };
        let Some(end_port) = self.map.end_ports.get_mut(index) else {
            return;
        };
        match request.attribute {
            NODE_DESCRIPTION => end_port.description = *value,
            SWITCH_INFO => end_port
                .switch_info
                .copy_from_slice(&value[..switch_info::LEN]),
            PKEY_TABLE => end_port.pkeys = Some(*value),
            PORT_INFO => {
                end_port.needs_reregister &= !request
                    .value
                    .is_some_and(|set| port_info::CLIENT_REREGISTER.get(&set));
                // The bit is softib's own, so the SA must not find it in the map.
                let capabilities = port_info::CAPABILITIES.get(value);
                end_port.is_candidate |= capabilities & CANDIDATE != 0;
                let number = request.modifier as u8;
                if let Some(port) = self.map.port_mut(CableEnd {
                    end_port: index,
                    number,
                }) {
                    port.info = *value;
                    port_info::CAPABILITIES.set(&mut port.info, capabilities & !CANDIDATE);
                }
            }
            _ => {}
        }
    }

    /// Notes a failed SMP. After a failed Set of a table, the old entries may still be there.
    fn fail(&mut self, request: Request) {
        self.has_failures = true;
        let Target::EndPort(index) = request.target else {
            return;
        };
        match (self.map.end_ports.get_mut(index), request.attribute) {
            (Some(end_port), MFT) => end_port.blocks |= 1 << (request.modifier % u32::BITS),
            (Some(end_port), SL_TO_VL_TABLE | VL_ARBITRATION) => end_port.needs_lanes = true,
            _ => {}
        }
    }
}
