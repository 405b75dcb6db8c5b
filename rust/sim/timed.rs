// SPDX-License-Identifier: GPL-2.0

//! Timed cables in a fabric, joined as the driver joins them, on a virtual clock.

use std::{
    cell::Cell,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use softib::proto::{
    fabric::{
        timed::{Cargo, Departure, Limits, OutputQueue, Source, Ticket, Wire},
        Load, Nodes, PortId, Queues, Shape, Start, Stop, TrainSize,
    },
    time::Instant,
    wire::{
        subnet::port_info::{LID, VL_STALL_COUNT},
        RouteHeaders, DEFAULT_PKEY,
    },
};

use crate::{Heap, Subnet};

/// Packets of one length on their way, each with a label.
pub struct Train<T> {
    /// The port that has sent them.
    pub sender: PortId,
    /// One for each packet.
    pub labels: VecDeque<T>,
    headers: RouteHeaders,
    packet_len: usize,
    /// The cable and the VL whose credits the packets hold.
    credits: Option<Rc<Cell<u32>>>,
}

struct Cable<T> {
    port: PortId,
    queue: OutputQueue<Train<T>, Heap>,
    wire: Wire<Train<T>, Heap>,
    used: [Rc<Cell<u32>>; 16],
}

/// The queues of a fabric's timed cables.
pub struct Timed<T> {
    /// The trains that have arrived, with the time and the port.
    pub arrived: VecDeque<(Instant, PortId, Train<T>)>,
    /// The packets that have exceeded a head-of-queue lifetime.
    pub expired: usize,
    cables: Vec<Cable<T>>,
    /// What each port has yet to get into the fabric, on each SL.
    waiting: BTreeMap<(PortId, u8), VecDeque<Train<T>>>,
    now: Instant,
}

impl<T> Cargo for Train<T> {
    fn load(&self) -> Load<'_> {
        let (packets, packet_len) = (self.labels.len(), self.packet_len);
        Load {
            headers: &self.headers,
            pkey: Some(DEFAULT_PKEY),
            size: TrainSize {
                packets,
                bytes: packets * packet_len,
                packet_len,
            },
        }
    }

    fn split(&mut self, packets: usize) -> Option<Self> {
        Some(Self {
            labels: self.labels.drain(..packets).collect(),
            credits: self.credits.clone(),
            ..*self
        })
    }
}

impl<T> Train<T> {
    /// Gives back the credits of the last cable, and takes those of the next.
    fn exchange_credits(&mut self, next: Option<Rc<Cell<u32>>>) {
        let bytes = self.load().wire_bytes() as u32;
        if let Some(used) = &next {
            used.set(used.get() + bytes);
        }
        if let Some(used) = std::mem::replace(&mut self.credits, next) {
            used.set(used.get() - bytes);
        }
    }
}

impl<T> Default for Timed<T> {
    fn default() -> Self {
        Self {
            arrived: VecDeque::new(),
            expired: 0,
            cables: Vec::new(),
            waiting: BTreeMap::new(),
            now: Instant(0),
        }
    }
}

impl<T> Timed<T> {
    /// Shapes both directions of a plain cable.
    pub fn shape(&mut self, net: &mut Subnet, one: PortId, shape: Shape) {
        for port in [one, net.port(one).peer().expect("the port has a cable")] {
            self.cables.push(Cable {
                port,
                queue: OutputQueue::new(shape),
                wire: Wire::default(),
                used: Default::default(),
            });
            net.fabric.set_queues(
                port,
                Queues {
                    outbound: self.cables.len() as u32,
                    inbound: 0,
                },
            );
        }
    }

    /// Has a port send packets of `packet_len` bytes as soon as there is room.
    pub fn send(
        &mut self,
        net: &Subnet,
        [sender, to]: [PortId; 2],
        sl: u8,
        packet_len: usize,
        labels: impl IntoIterator<Item = T>,
    ) {
        let [slid, dlid] = [sender, to].map(|port| net.port(port).get(LID));
        let headers = RouteHeaders {
            slid,
            dlid,
            sl,
            vl: 0,
            grh: None,
        };
        let train = Train {
            sender,
            labels: labels.into_iter().collect(),
            headers,
            packet_len,
            credits: None,
        };
        self.waiting
            .entry((sender, sl))
            .or_default()
            .push_back(train);
    }

    /// Returns the ports that have a stalled VL.
    pub fn stalled(&self) -> Vec<PortId> {
        let cables = self
            .cables
            .iter()
            .filter(|cable| cable.queue.stalled(self.now).0 != 0);
        cables.map(|cable| cable.port).collect()
    }

    /// Returns the most bytes that any queue holds.
    pub fn longest_queue(&self) -> u64 {
        self.cables
            .iter()
            .map(|cable| cable.queue.bytes())
            .max()
            .unwrap_or(0)
    }

    /// Does all that is due at `now`, and returns when there is more to do.
    pub fn step(&mut self, net: &Subnet, now: Instant) -> Option<Instant> {
        self.now = now;
        while (0..self.cables.len()).fold(self.admit(net), |moved, index| {
            self.advance(net, index) | moved
        }) {}
        let deadlines = self
            .cables
            .iter_mut()
            .flat_map(|cable| [cable.queue.deadline(now), cable.wire.deadline(now)]);
        deadlines.flatten().min()
    }

    /// Runs until `end`, or until nothing is left.
    pub fn run(&mut self, net: &Subnet, end: Instant) {
        let mut next = Some(self.now);
        while let Some(now) = next.filter(|&now| now <= end) {
            next = self.step(net, now);
        }
    }

    fn admit(&mut self, net: &Subnet) -> bool {
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut moved = false;
        for (&(sender, _), trains) in &mut waiting {
            let (start, source) = (
                Start::Sending(sender),
                Source {
                    id: sender.to_bits() << 32,
                    has_credits: false,
                },
            );
            while trains
                .front()
                .is_some_and(|train| self.has_room(net, start, train, source))
            {
                self.carry(net, start, trains.pop_front().unwrap(), source);
                moved = true;
            }
        }
        self.waiting = waiting;
        moved
    }

    fn advance(&mut self, net: &Subnet, index: usize) -> bool {
        let Cable {
            port,
            queue,
            wire,
            used,
        } = &mut self.cables[index];
        let is_switch = net.fabric.nodes.get(port.node).unwrap().is_switch();
        let port = net.port(*port);
        let limits = Limits {
            arbitration: port.arbitration(),
            lifetime: port.head_of_queue_life().filter(|_| is_switch),
            stall_count: port.get(VL_STALL_COUNT),
            singly: false,
        };
        match queue.depart(self.now, &limits, |vl| used[usize::from(vl)].get()) {
            Some(Departure::Sent(mut train, vl, arrival)) => {
                train.exchange_credits(Some(used[usize::from(vl)].clone()));
                wire.put((), vl, arrival, train);
            }
            Some(Departure::Expired(mut train, _)) => {
                train.exchange_credits(None);
                self.expired += train.labels.len();
            }
            None => {
                let Some(train) = wire
                    .due(self.now, |_| true)
                    .and_then(|(vl, _)| wire.take(vl))
                else {
                    return false;
                };
                let (start, source) = (
                    Start::Entering(port.peer().unwrap()),
                    Source {
                        id: index as u64,
                        has_credits: true,
                    },
                );
                assert!(
                    self.has_room(net, start, &train, source),
                    "credits have let a queue overflow"
                );
                self.carry(net, start, train, source);
            }
        }
        true
    }

    fn has_room(&mut self, net: &Subnet, start: Start, train: &Train<T>, source: Source) -> bool {
        let probe = Load {
            size: TrainSize::probe(train.packet_len),
            ..train.load()
        };
        match probe.route(&net.fabric, start) {
            Ok(Stop::Queued(queue)) => self.cables[queue.number as usize - 1]
                .queue
                .has_room(source, queue.vl),
            _ => true,
        }
    }

    fn carry(&mut self, net: &Subnet, start: Start, mut train: Train<T>, source: Source) {
        match train
            .load()
            .route(&net.fabric, start)
            .expect("the routes are whole")
        {
            Stop::Queued(queue) => {
                let ticket = Ticket::new().unwrap();
                self.cables[queue.number as usize - 1]
                    .queue
                    .push(ticket, source, queue.vl, train, self.now);
            }
            Stop::Arrived(arrival) => {
                train.exchange_credits(None);
                self.arrived.push_back((self.now, arrival.port, train));
            }
        }
    }
}
