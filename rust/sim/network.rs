// SPDX-License-Identifier: GPL-2.0

//! The wire between two endpoints, and what it does to packets.

use std::collections::VecDeque;

use rand::Rng;
use softib::proto::time::Instant;

use crate::{Frame, Random, Switched, MICROSECOND, MILLISECOND};

const LATENCY: u64 = 10 * MICROSECOND;
/// Both are longer than the first wait for an ACK, so that timers fire early too.
const MAX_DELAY: u64 = 20 * MILLISECOND;
const MAX_STALL: u64 = 20 * MILLISECOND;

/// The probability of each misfortune. The default is a perfect network.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// A packet is lost.
    pub loss: f64,
    /// It arrives twice.
    pub duplication: f64,
    /// It is held up, so that later ones overtake it.
    pub delay: f64,
    /// One of its bits is flipped.
    pub corruption: f64,
    /// The sender's own link stops for a while, and is congested meanwhile.
    pub stall: f64,
}

impl Weather {
    /// Some misfortunes, each of them rare or frequent.
    pub fn random(random: &mut Random) -> Self {
        let mut rate = || [0.0, 0.002, 0.01, 0.05, 0.25][random.gen_range(0..5)];
        Self {
            loss: rate(),
            duplication: rate(),
            delay: rate(),
            corruption: rate() / 2.0,
            stall: rate() / 20.0,
        }
    }
}

/// The packets on their way to each of two sides.
pub struct Network {
    /// What happens to packets until the network heals.
    pub weather: Weather,
    /// From this time on, the weather is perfect.
    pub heals_at: Instant,
    /// After this many more packets, all are lost.
    pub packets_to_live: u64,
    /// The fabric that packets cross, if the two sides are not joined directly.
    pub fabric: Option<Switched>,
    /// In order of arrival, with the side that each is for.
    in_flight: VecDeque<(Instant, usize, Frame)>,
    stalled_until: [Instant; 2],
}

impl Default for Network {
    fn default() -> Self {
        Self {
            weather: Weather::default(),
            heals_at: Instant(u64::MAX),
            packets_to_live: u64::MAX,
            fabric: None,
            in_flight: VecDeque::new(),
            stalled_until: [Instant(0); 2],
        }
    }
}

impl Network {
    /// Takes a packet from side `from`. If it is `spared`, the weather does not touch it.
    pub(crate) fn carry(
        &mut self,
        from: usize,
        frame: Frame,
        now: Instant,
        spared: bool,
        random: &mut Random,
    ) {
        if self.packets_to_live == 0 {
            return;
        }
        self.packets_to_live -= 1;
        let is_dropped = |fabric: &mut Switched| !fabric.forward(from, &frame, now, spared, random);
        if self.fabric.as_mut().is_some_and(is_dropped) {
            return;
        }
        let weather = match spared || now >= self.heals_at {
            true => Weather::default(),
            false => self.weather,
        };
        if happens(weather.stall, random) && !self.is_stalled(from, now) {
            self.stalled_until[from] = now.after(random.gen_range(0..MAX_STALL));
        }

        let on_time = now.max(self.stalled_until[from]).after(LATENCY);
        let copy = happens(weather.duplication, random).then(|| frame.clone());
        for mut frame in [Some(frame), copy].into_iter().flatten() {
            if happens(weather.loss, random) {
                continue;
            }
            if happens(weather.corruption, random) {
                let byte = random.gen_range(0..frame.bytes.len());
                frame.bytes[byte] ^= 1 << random.gen_range(0..8);
            }
            let mut arrival = on_time;
            if happens(weather.delay, random) {
                arrival = arrival.after(MAX_DELAY >> random.gen_range(0..16));
            }
            let place = self.in_flight.partition_point(|other| other.0 <= arrival);
            self.in_flight.insert(place, (arrival, 1 - from, frame));
        }
    }

    pub(crate) fn is_stalled(&self, side: usize, now: Instant) -> bool {
        now < self.stalled_until[side]
    }

    pub(crate) fn next_arrival(&self) -> Option<Instant> {
        let timed = self.fabric.as_ref().and_then(|fabric| fabric.timed_due);
        Instant::earliest(self.in_flight.front().map(|(arrival, ..)| *arrival), timed)
    }

    /// A packet that has arrived, with the side that it is for.
    pub(crate) fn take_arrived(&mut self, now: Instant) -> Option<(usize, Frame)> {
        if let Some(arrived) = self
            .fabric
            .as_mut()
            .and_then(|fabric| fabric.take_arrived(now))
        {
            return Some(arrived);
        }
        self.in_flight
            .front()
            .filter(|(arrival, ..)| *arrival <= now)?;
        let (_, side, frame) = self.in_flight.pop_front()?;
        Some((side, frame))
    }
}

/// Draws nothing for what cannot happen, which keeps a perfect network fast.
pub(crate) fn happens(probability: f64, random: &mut Random) -> bool {
    probability > 0.0 && random.gen_bool(probability)
}
