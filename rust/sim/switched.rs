// SPDX-License-Identifier: GPL-2.0

//! A fat tree between two endpoints, whose switches forward by the embedded SM's LFTs.

use rand::{seq::SliceRandom, Rng};
use softib::proto::{
    fabric::{PortId, Shape, TrainSize},
    time::Instant,
    wire::{subnet::port_info::LID, RouteHeaders},
};

use crate::{network::happens, Frame, Random, Timed, Tree, MICROSECOND, MILLISECOND};

/// The most time that the SM takes to begin its sweep after a cable has been pulled.
const MAX_SWEEP_DELAY: u64 = 20 * MILLISECOND;

/// The fabric under a [`Network`](crate::Network). The two sides are the tree's first two hosts.
pub struct Switched {
    /// The nodes, the cables and the SM.
    pub tree: Tree,
    /// The probability that a cable to a spine is pulled just before a packet. The one that was
    /// pulled before is then put back, so the hosts stay connected.
    pub recabling: f64,
    /// The packets that each side has sent.
    pub sent: [u64; 2],
    /// The packets that the switches have dropped.
    pub dropped: u64,
    /// The timed cables, if it has any. A packet without a frame is a stub's.
    pub(crate) timed: Option<Timed<Option<Frame>>>,
    pub(crate) timed_due: Option<Instant>,
    pulled: Option<PortId>,
    sweep_at: Option<Instant>,
}

impl Switched {
    /// A tree that the SM has configured.
    pub fn new(recabling: f64) -> Self {
        Self {
            tree: Tree::settled(),
            recabling,
            sent: [0; 2],
            dropped: 0,
            timed: None,
            timed_due: None,
            pulled: None,
            sweep_at: None,
        }
    }

    /// A tree with cables of random shapes, through which the stubs flood both sides at first.
    pub fn congested(random: &mut Random) -> Self {
        let (mut fabric, mut timed) = (Self::new(0.0), Timed::default());
        let Tree {
            net,
            leaves,
            hosts,
            stubs,
        } = &mut fabric.tree;
        for port in leaves
            .iter()
            .flat_map(|leaf| (1..=4).map(|number| leaf.port(number)))
        {
            if random.gen_ratio(3, 4) {
                let shape = Shape {
                    rate: random.gen_range(1..=10) * 1_000_000_000,
                    delay_ns: random.gen_range(0..100) * MICROSECOND,
                };
                timed.shape(net, port, shape);
            }
        }
        for _ in 0..200 {
            let ends = [
                *stubs.choose(random).unwrap(),
                hosts[random.gen_range(0..2)],
            ];
            timed.send(net, ends, random.gen_range(0..2), 4096, vec![None; 8]);
        }
        fabric.timed = Some(timed);
        fabric
    }

    /// Returns a packet that has come off the timed cables by `now`, with the side that it is for.
    pub(crate) fn take_arrived(&mut self, now: Instant) -> Option<(usize, Frame)> {
        let timed = self.timed.as_mut()?;
        if self.timed_due.is_some_and(|due| due <= now) {
            self.timed_due = timed.step(&self.tree.net, now);
        }
        loop {
            let (_, at, mut train) = timed.arrived.pop_front()?;
            if let Some(frame) = train.labels.pop_front().flatten() {
                return Some(((at == self.tree.hosts[1]).into(), frame));
            }
        }
    }

    /// Forwards a packet from side `from`, and returns whether it has reached the other side already. For a
    /// packet that is `spared`, the routes are whole.
    pub(crate) fn forward(
        &mut self,
        from: usize,
        frame: &Frame,
        now: Instant,
        spared: bool,
        random: &mut Random,
    ) -> bool {
        let Tree {
            net, leaves, hosts, ..
        } = &mut self.tree;
        if self.sweep_at.take_if(|due| spared || *due <= now).is_some() {
            net.settle();
        }
        if !spared && happens(self.recabling, random) {
            let uplink = leaves.choose(random).unwrap().port(random.gen_range(3..=4));
            if let Some(old) = self.pulled.replace(uplink) {
                net.plug(old, true);
            }
            net.plug(uplink, false);
            self.sweep_at
                .get_or_insert(now.after(random.gen_range(0..MAX_SWEEP_DELAY)));
        }

        let (source, destination) = (hosts[from], hosts[1 - from]);
        self.sent[from] += 1;
        if let Some(timed) = &mut self.timed {
            timed.send(
                net,
                [source, destination],
                0,
                frame.packet().len(),
                [Some(frame.clone())],
            );
            self.timed_due = Some(now);
            return false;
        }
        let headers = RouteHeaders {
            slid: net.port(source).get(LID),
            dlid: net.port(destination).get(LID),
            sl: 0,
            vl: 0,
            grh: None,
        };
        let len = frame.packet().len();
        let size = TrainSize {
            packets: 1,
            bytes: len,
            packet_len: len,
        };
        let arrival = net.route(source, &headers, size).ok();
        assert!(arrival.is_none_or(|arrival| arrival.port == destination));
        self.dropped += u64::from(arrival.is_none());
        arrival.is_some()
    }
}
