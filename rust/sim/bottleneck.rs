// SPDX-License-Identifier: GPL-2.0

//! A router whose one slow port many connections share, and which marks packets as RED does.

use std::collections::VecDeque;

use softib::proto::time::Instant;

use crate::{network::happens, Endpoint, Frame, Random, MICROSECOND, SECOND, TASKS};

/// A packet on its way: when it arrives, and for which connection.
type Flight = (Instant, usize, Frame);

/// Connections whose packets from side 0 to side 1 pass one queue. The way back is free.
pub struct Bottleneck {
    /// Both ends of each connection.
    pub connections: Vec<[Endpoint; 2]>,
    /// Whether the queue marks packets, or only drops them when it is full.
    pub marks: bool,
    /// The nanoseconds that a packet takes each way, apart from the queue.
    pub latency: u64,
    /// The full packets that the queue holds: at first little more than the base window.
    pub limit: u64,
    /// The packets that side 0 of all connections has sent.
    pub offered: u64,
    /// Those that found the queue full.
    pub dropped: u64,
    rate: u64,
    random: Random,
    now: Instant,
    /// When the port will have sent all that is queued.
    idle_at: Instant,
    /// The packets for each side, in order of arrival.
    flights: [VecDeque<Flight>; 2],
}

impl Bottleneck {
    /// Between these lengths of the queue, the probability of a mark rises to
    /// [`Self::MAX_PROBABILITY`]. Above them every packet is marked.
    const THRESHOLDS: (u64, u64) = (28, 140);
    const MAX_PROBABILITY: f64 = 0.1;

    /// A port that sends `rate` bits per second.
    pub fn new(connections: Vec<[Endpoint; 2]>, rate: u64, random: Random) -> Self {
        Self {
            connections,
            marks: true,
            limit: 280,
            latency: 10 * MICROSECOND,
            offered: 0,
            dropped: 0,
            rate,
            random,
            now: Instant(0),
            idle_at: Instant(0),
            flights: Default::default(),
        }
    }

    /// Lets `duration` pass. `work` is called with each connection before its tasks run.
    pub fn run(&mut self, duration: u64, mut work: impl FnMut(usize, &mut [Endpoint; 2])) {
        let end = self.now.after(duration);
        while self.now < end {
            for index in 0..self.connections.len() {
                let ends = &mut self.connections[index];
                ends.iter_mut().for_each(|end| end.host.now = self.now);
                work(index, ends);
            }
            for (side, flights) in self.flights.iter_mut().enumerate() {
                while flights.front().is_some_and(|flight| flight.0 <= self.now) {
                    let (_, index, frame) = flights.pop_front().unwrap();
                    self.connections[index][side].deliver(frame);
                }
            }
            for index in 0..self.connections.len() {
                let [onward, back] = self.connections[index].each_mut().map(Endpoint::run);
                onward
                    .into_iter()
                    .for_each(|frame| self.enqueue(index, frame));
                let arrival = self.now.after(self.latency);
                self.flights[0].extend(back.into_iter().map(|frame| (arrival, index, frame)));
            }
            self.now = self.next_event().map_or(end, |time| time.min(end));
        }
    }

    fn next_event(&self) -> Option<Instant> {
        let ends = self.connections.iter().flatten();
        let wakeups = ends
            .flat_map(|end| TASKS.map(|task| end.due(task)))
            .flatten();
        let arrivals = self
            .flights
            .iter()
            .filter_map(|flights| Some(flights.front()?.0));
        wakeups.chain(arrivals).min()
    }

    fn enqueue(&mut self, index: usize, mut frame: Frame) {
        self.offered += 1;
        let mtu = self.connections[index][0].sender.attributes().mtu;
        let start = self.idle_at.max(self.now);
        let queued = (start.0 - self.now.0) * (self.rate / 8) / SECOND / u64::from(mtu.bytes());
        if queued > self.limit {
            self.dropped += 1;
            return;
        }
        let (low, high) = Self::THRESHOLDS;
        let share = queued.saturating_sub(low) as f64 / (high - low) as f64;
        let is_marked = share > 1.0 || happens(share * Self::MAX_PROBABILITY, &mut self.random);
        if is_marked && self.marks {
            frame.mark();
        }
        self.idle_at = start.after(frame.bytes.len() as u64 * 8 * SECOND / self.rate);
        self.flights[1].push_back((self.idle_at.after(self.latency), index, frame));
    }
}
