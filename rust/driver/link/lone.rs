// SPDX-License-Identifier: GPL-2.0

//! A packet that has been copied out of its burst, for captures and fault rules.

use core::ops::Range;

use kernel::{prelude::*, sync::rcu};

use super::{
    delivery::{self, Recipient},
    way::Way,
    Came, Frames, Run, Wrapping,
};
use crate::{
    driver::{hca::Hca, probe::Sighting, qp::Qp},
    proto::{
        counter::Counter,
        inject::Site,
        wire::{has_sequel, Icrc, MULTICAST_QP},
    },
    sys::{
        crc::KernelCrc,
        net::{SendOptions, Skb, SkbBuilder},
    },
};

/// It can go on at any time, with no lock of its queue pair.
pub(in crate::driver) struct Lone {
    /// From the BTH to the ICRC.
    pub(in crate::driver) bytes: KVec<u8>,
    wrapping: Wrapping,
    port: u8,
    course: Course,
}

enum Course {
    Out {
        way: Way,
        sender: u32,
        cpu: Option<u32>,
        index: u16,
    },
    In(Recipient, Came),
}

struct Single<'a>(u16, &'a [u8]);

impl Frames for Single<'_> {
    fn indices(&self) -> Range<u16> {
        self.0..self.0.saturating_add(1)
    }

    fn len(&self) -> usize {
        self.1.len()
    }

    fn packet_len(&self) -> usize {
        self.1.len()
    }

    fn skb<H>(&self, start: impl FnOnce(&[u8]) -> Option<SkbBuilder<H>>) -> Option<SkbBuilder<H>> {
        start(self.1)
    }
}

impl Lone {
    /// The packet at `index` of a burst of `sender`, for the transmit queue of `cpu`.
    pub(super) fn leaving(
        sender: &Qp,
        way: &Way,
        cpu: Option<u32>,
        index: u16,
        bytes: KVec<u8>,
    ) -> Option<Self> {
        Some(Self {
            wrapping: way.wrapping(sender.hca(), index, bytes.len())?,
            bytes,
            port: sender.port(),
            course: Course::Out {
                way: way.fork(),
                sender: sender.number(),
                cpu,
                index,
            },
        })
    }

    /// The first packet of `run`, if there is memory just now.
    pub(super) fn arriving(recipient: Recipient, skb: &Skb, run: &Run) -> Option<Self> {
        let len = run.packet_len.min(run.len());
        let mut bytes = KVec::from_elem(0, len, GFP_NOWAIT).ok()?;
        skb.copy(run.bytes.0, &mut bytes)?;
        let wrapping = match run.came.wrapping(skb)? {
            Wrapping::Ip(aggregate) => {
                // GRO also merges packets whose IPv4 identification stays the same.
                let keeps_id = run.came.is_wire()
                    && run.index != 0
                    && Icrc::new(&aggregate, len).verifies(0, &bytes, &mut KernelCrc::default());
                Wrapping::Ip(aggregate.segment(if keeps_id { 0 } else { run.index }, len))
            }
            routed => routed,
        };
        Some(Self {
            bytes,
            wrapping,
            port: run.came.port(),
            course: Course::In(recipient, run.came),
        })
    }

    pub(in crate::driver) fn site(&self) -> Site {
        match self.course {
            Course::Out { .. } => Site::Sent,
            Course::In(..) => Site::Received,
        }
    }

    /// The number of the queue pair at our end.
    pub(in crate::driver) fn qp(&self) -> u32 {
        match self.course {
            Course::Out { sender: number, .. }
            | Course::In(Recipient::Task((number, _)) | Recipient::Nobody(number), _) => number,
            Course::In(Recipient::Group(_), _) => MULTICAST_QP,
        }
    }

    /// Whether it leaves or reaches our queue pair with that number.
    pub(in crate::driver) fn concerns(&self, hca: &Hca, number: u32) -> bool {
        let Course::In(Recipient::Group(group), _) = self.course else {
            return self.qp() == number;
        };
        let rcu = rcu::read_lock();
        hca.groups
            .members(group, &rcu)
            .is_some_and(|mut members| members.any(|qp| qp.number() == number))
    }

    pub(super) fn is_wire(&self) -> bool {
        match &self.course {
            Course::Out { way, .. } => way.is_wire(),
            Course::In(_, came) => came.is_wire(),
        }
    }

    /// Shows it to the captures.
    pub(super) fn show(&self, hca: &Hca) {
        let sighting = Sighting {
            received: matches!(self.course, Course::In(..)),
            is_wire: self.is_wire(),
            port: self.port,
            wrapping: self.wrapping,
            bytes: &self.bytes,
        };
        hca.probes
            .capture(hca, &sighting, |number| self.concerns(hca, number));
    }

    /// Sends or delivers a copy. One that finds no room is lost.
    pub(in crate::driver) fn forward(&self, hca: &Hca) {
        let counters = hca.counters.of(self.port);
        if hca.is_cut_off() {
            return;
        }
        if self.site() == Site::Sent {
            self.show(hca);
        }
        match &self.course {
            Course::Out {
                way, cpu, index, ..
            } => {
                // A route that a held packet kept would delay the removal of its namespace.
                let mut way = way.fork();
                way.refresh();
                let options = SendOptions {
                    cpu: *cpu,
                    ..SendOptions::default()
                };
                let packet = Single(*index, &self.bytes);
                if way.emit(hca, counters, &packet, options).is_err() {
                    counters.add(Counter::SendErrors, 1);
                }
            }
            &Course::In(recipient, came) => match self.wrap(came) {
                Some((skb, run)) => delivery::hand_over(hca, recipient, skb, run),
                None => counters.add(Counter::ReceiveOverflow, 1),
            },
        }
    }

    /// Loses it on the link, so that it has been counted at our end.
    pub(in crate::driver) fn lose(self, hca: &Hca) {
        if self.site() == Site::Sent {
            hca.counters.of(self.port).add_sent(1, self.bytes.len());
        }
    }

    fn wrap(&self, came: Came) -> Option<(Skb, Run)> {
        let len = self.bytes.len();
        let skb: Skb = match self.wrapping {
            Wrapping::Ip(envelope) => SkbBuilder::udp(envelope, &self.bytes)?
                .finish(len as u16)?
                .into(),
            Wrapping::Fabric(routing) => SkbBuilder::routed(routing, len, &self.bytes)?.finish(),
        };
        let run = Run {
            bytes: (skb.len().saturating_sub(len), skb.len()),
            packet_len: len,
            index: 0,
            came,
            unfinished: self.bytes.first_chunk().is_some_and(has_sequel),
        };
        Some((skb, run))
    }
}
