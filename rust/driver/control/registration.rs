// SPDX-License-Identifier: GPL-2.0

//! The tap that a provider has registered: a capture or a fault rule.

use kernel::{prelude::*, sync::Arc};

use super::listing::{read_request, write_answer};
use crate::{
    driver::{
        failures::Descendants,
        hca::{Hca, Registry},
        qp::Qp,
        tap::{End, Report, SwitchTap},
    },
    proto::{
        fabric::{NodeId, PortId, MAX_PORTS},
        inject::{Fault, Kind, Opcodes, Request, Rule, Schedule},
        wire::MULTICAST_QP,
    },
    sys::{compat::PollCondVarBox, uapi},
};

const RULE_FLAGS: u32 = uapi::ONE_QP | uapi::RECEIVED | uapi::BY_CHANCE | uapi::AT_ONCE | uapi::OWN;

pub(super) struct Registration {
    place: Place,
    pub(super) report: Arc<Report>,
}

enum Place {
    Hca(u32),
    Switch(SwitchTap),
}

/// Returns the switch port that a request's `hca` and `flags` name, if any, and the other flags.
fn switch_port(hca: u32, flags: u32) -> (Option<PortId>, u32) {
    let number = (flags >> uapi::PORT_SHIFT) as u8;
    (
        (number != 0).then(|| NodeId(hca).port(number)),
        flags & !(u32::MAX << uapi::PORT_SHIFT),
    )
}

fn request_of(raw: &uapi::Rule) -> Result<Request, &'static str> {
    let has = |flag| raw.flags & flag != 0;
    if switch_port(raw.hca, raw.flags).1 & !RULE_FLAGS != 0 {
        return Err("a flag is unknown");
    }
    if (raw.qp != 0 && !has(uapi::ONE_QP)) || (raw.probability != 0 && !has(uapi::BY_CHANCE)) {
        return Err("a queue pair or a probability is given without its flag");
    }
    Ok(Request {
        fault: raw.fault,
        received: has(uapi::RECEIVED),
        at_once: has(uapi::AT_ONCE),
        qp: has(uapi::ONE_QP).then_some(raw.qp),
        opcodes: Opcodes(raw.opcodes),
        value: raw.value,
        duration_ns: raw.duration_ns,
        schedule: Schedule {
            after: raw.after,
            every: raw.every,
            probability: has(uapi::BY_CHANCE)
                .then(|| raw.probability.try_into().unwrap_or(u32::MAX)),
            seed: raw.seed,
            count: raw.count,
        },
    })
}

fn check_port_rule(raw: &uapi::Rule, port: PortId) -> Result<Rule, &'static str> {
    let mut request = request_of(raw)?;
    if raw.flags & uapi::OWN != 0 {
        return Err("a switch does not know which process a packet belongs to");
    }
    if (raw.fault, raw.value) == (Kind::PortDown as u32, 0) {
        request.value = port.number.into();
    }
    let rule = request.check(MAX_PORTS, true)?;
    match rule.fault {
        Fault::PortDown(number, _) if number == port.number => Ok(rule),
        fault if fault.is_on_packet() => Ok(rule),
        _ => Err("a switch port has only faults of packets, and its own outage"),
    }
}

fn check_rule(raw: &uapi::Rule, hca: &Hca<Qp>) -> Result<Rule, &'static str> {
    let rule = request_of(raw)?.check(hca.attr.ports.count, hca.attr.has_qp0)?;
    if raw.flags & uapi::OWN != 0 && (rule.at_once || rule.fault == Fault::Smp) {
        return Err("a fault of SMPs, or one that happens at once, belongs to no process");
    }
    let is_there = |number| hca.ordinary_qp(number).is_some();
    match !rule.at_once || rule.qp.is_none_or(is_there) {
        true => Ok(rule),
        false => Err("the device has no such queue pair"),
    }
}

impl Registration {
    pub(super) fn capture(
        registry: &Registry<Qp>,
        changed: Arc<PollCondVarBox>,
        argument: UserPtr,
    ) -> Result<Self> {
        let raw: uapi::Capture = read_request(argument)?;
        let (port, flags) = switch_port(raw.hca, raw.flags);
        let qp = match (flags, raw.qp) {
            (0, 0) => None,
            (uapi::ONE_QP, ..MULTICAST_QP) => Some(raw.qp),
            _ => return Err(EINVAL),
        };
        if !(uapi::MIN_BUFFER..=uapi::MAX_BUFFER).contains(&raw.buffer_size) {
            return Err(EINVAL);
        }
        let report = Report::new(changed, raw.buffer_size as usize)?;
        let snaplen = if raw.snaplen == 0 {
            usize::MAX
        } else {
            raw.snaplen as usize
        };
        let place = match port {
            Some(port) => Place::Switch(SwitchTap::capture(
                &registry.subnet,
                port,
                report.clone(),
                qp,
                snaplen,
            )?),
            None => {
                registry
                    .find(raw.hca)?
                    .taps
                    .add_capture(report.clone(), qp, snaplen)?;
                Place::Hca(raw.hca)
            }
        };
        Ok(Self { place, report })
    }

    pub(super) fn inject(
        registry: &Registry<Qp>,
        changed: Arc<PollCondVarBox>,
        argument: UserPtr,
    ) -> Result<Self> {
        let mut raw: uapi::Rule = read_request(argument)?;
        let report = Report::new(changed, 0)?;
        let placed = match switch_port(raw.hca, raw.flags).0 {
            Some(port) => check_port_rule(&raw, port).map(|rule| {
                SwitchTap::inject(&registry.subnet, port, report.clone(), rule).map(Place::Switch)
            }),
            None => {
                let hca = registry.find(raw.hca)?;
                let own = (raw.flags & uapi::OWN != 0).then(Descendants::of_current);
                check_rule(&raw, &hca).map(|rule| {
                    let added = hca.taps.add_rule(hca.clone(), report.clone(), rule, own);
                    added.map(|()| Place::Hca(raw.hca))
                })
            }
        };
        match placed {
            Ok(place) => Ok(Self {
                place: place?,
                report,
            }),
            Err(cause) => {
                let mut text = cause.bytes().take(raw.cause.len().saturating_sub(1));
                raw.cause.fill_with(|| text.next().unwrap_or(0));
                write_answer(argument, &raw).and(Err(EINVAL))
            }
        }
    }

    /// Ends the tap, unless the removal of its HCA or switch has done so already. This sleeps.
    pub(super) fn stop(&self, registry: &Registry<Qp>) {
        match &self.place {
            Place::Hca(id) => {
                if let Ok(hca) = registry.find(*id) {
                    hca.taps.remove(&self.report, End::Stopped);
                }
            }
            Place::Switch(tap) => tap.stop(&registry.subnet),
        }
    }
}
