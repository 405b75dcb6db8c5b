// SPDX-License-Identifier: GPL-2.0

//! A fat tree between two endpoints, whose switches forward by the embedded SM's LFTs.

use rand::{seq::SliceRandom, Rng};
use softib::proto::{
    fabric::{PortId, TrainSize},
    time::Instant,
    wire::{subnet::port_info::LID, RouteHeaders},
};

use crate::{network::happens, Frame, Random, Tree, MILLISECOND};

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
            pulled: None,
            sweep_at: None,
        }
    }

    /// Forwards a packet from side `from`, and returns whether it has reached the other side. For a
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
        self.sent[from] += 1;
        self.dropped += u64::from(arrival.is_none());
        arrival.is_some()
    }
}
