// SPDX-License-Identifier: GPL-2.0

//! A cable to another kernel, over UDP.
//!
//! A worker takes trains off the wire of the port's outbound queue and sends them, packet by packet.
//! Packets that arrive join the port's inbound queue, and hold the peer's credits until they leave it.

use core::{fmt, net::SocketAddr};

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu, Arc, Mutex,
    },
};

use super::{
    cable::Cable,
    credits::Credits,
    listener::Listener,
    train::{Parcel, RoutedTrain, Trail},
    Subnet,
};
use crate::{
    driver::{environment, link::Train},
    proto::{
        fabric::{
            timed::Source,
            tunnel::{Content, Message, Token, TunnelEnd, MAX_LEN, REPORT_BYTES},
            PortId, Start,
        },
        reason::Reason,
        time::Instant,
        wire::performance::PmaCounter,
    },
    sys::{
        callback::Method,
        lock::BottomHalvesOff,
        owner::{Handle, Owner, UninitOwner},
        random,
        timer::Timer,
        work::{new_work, Work, WorkContext},
    },
};

/// The most packets that one run of the worker sends.
const BUDGET: usize = 64;
/// The time after which a packet is offered again to a full socket.
const RETRY_NS: u64 = 500_000;

/// What a user has asked of a tunnel.
#[derive(Clone, Copy)]
pub(crate) struct TunnelSettings {
    pub(crate) peer: SocketAddr,
    pub(crate) local_port: u16,
    pub(crate) token: Token,
}

#[pin_data]
pub(super) struct Tunnel {
    #[pin]
    timer: Timer<Method<Tunnel>>,
    #[pin]
    work: Work<Method<Tunnel>>,
    pub(super) settings: TunnelSettings,
    pub(super) listener: Arc<Owner<Listener>>,
    subnet: Handle<Subnet>,
    port: PortId,
    outbound: Handle<Cable>,
    /// The peer's bytes that wait in this kernel.
    buffered: Arc<Credits>,
    /// Taken before the fabric's lock and those of the queues.
    #[pin]
    state: Mutex<State>,
    sent: Atomic<u64>,
    received: Atomic<u64>,
    send_errors: Atomic<u64>,
}

struct State {
    end: TunnelEnd,
    /// The packets of a train that are still to be sent.
    rest: Option<Parcel>,
    buffer: KVec<u8>,
    /// The length of the datagram in `buffer`, which the socket has had no room for.
    unsent: Option<usize>,
}

impl Tunnel {
    /// Creates the tunnel of `port`, which sends nothing until it is woken. Dropping it sleeps.
    pub(super) fn new(
        subnet: &Subnet,
        port: PortId,
        settings: TunnelSettings,
        listener: Arc<Owner<Listener>>,
        outbound: Handle<Cable>,
    ) -> Result<Owner<Self>> {
        let uninit = UninitOwner::new()?;
        let this = uninit.handle();
        let state = State {
            end: TunnelEnd::new(settings.token, random::within(1..=u32::MAX)),
            rest: None,
            buffer: KVec::from_elem(0, MAX_LEN, GFP_KERNEL_ACCOUNT)?,
            unsent: None,
        };
        let buffered = Credits::new(REPORT_BYTES, Method::new(this.clone(), Self::wake))?;
        let tunnel = uninit.fill(pin_init!(Self {
            timer <- Timer::new(Method::new(this.clone(), Self::wake)),
            work <- new_work!(WorkContext::UrgentThread, Method::new(this, Self::run)),
            settings,
            listener,
            subnet: subnet.this.clone(),
            port,
            outbound,
            buffered,
            state <- new_mutex!(state),
            sent: Atomic::new(0),
            received: Atomic::new(0),
            send_errors: Atomic::new(0),
        }))?;
        tunnel.listener.add(tunnel.handle())?;
        Ok(tunnel)
    }

    /// Makes the worker look at the link and at the outbound queue. Any context may call this.
    pub(super) fn wake(&self) {
        self.work.queue();
    }

    /// Returns whether a message with this source and token is the peer's. The UDP port of the source
    /// does not matter, since a NAT may have changed it.
    pub(super) fn is_for(&self, source: SocketAddr, token: &Token) -> bool {
        (source.ip() == self.settings.peer.ip()) & (*token == self.settings.token)
    }

    /// Takes a message of the peer. This sleeps.
    pub(super) fn receive(&self, message: &Message<'_>) {
        let mut state = self.state.lock();
        let is_admitted = state
            .end
            .receive(message, environment::now(), |vl| self.buffered.used(vl));
        let is_up = state.end.is_up();
        drop(state);
        if let Content::Packet {
            hops,
            headers,
            packet,
            ..
        } = message.content
        {
            self.received.add(1, Relaxed);
            let train = is_admitted.then(|| RoutedTrain::new(headers, &Train::single(0, packet)));
            if self.forward(train.flatten(), hops).is_none() {
                let dlid = headers.dlid.0;
                let reason = match is_up {
                    true => Reason::NoRoom,
                    false => Reason::PortNotActive { dlid },
                };
                self.listener.losses.lose(reason, packet);
            }
        }
        self.wake();
    }

    /// Writes the lines of `tunnel_status`.
    pub(super) fn describe(&self, into: &mut impl fmt::Write) -> fmt::Result {
        let is_up = self.state.lock().end.is_up();
        write!(into, "state {}", if is_up { "up" } else { "down" })?;
        [
            ("sent_pkts", &self.sent),
            ("rcvd_pkts", &self.received),
            ("send_err", &self.send_errors),
            ("malformed_pkts", &self.listener.malformed),
            ("foreign_pkts", &self.listener.foreign),
        ]
        .into_iter()
        .try_for_each(|(name, count)| write!(into, "\n{name} {}", count.load(Relaxed)))
    }

    /// Passes a packet to the port. One that has been refused, or finds no room, counts in
    /// PortRcvErrors and yields `None`.
    fn forward(&self, train: Option<RoutedTrain>, hops: u8) -> Option<()> {
        let subnet = self.subnet.get()?;
        // The queue's tasklet runs as soon as this is dropped.
        let _off = BottomHalvesOff::new();
        let rcu = rcu::read_lock();
        let (walker, start) = (subnet.walker(&rcu), Start::Entering(self.port));
        let source = Source {
            id: 0,
            has_credits: true,
        };
        match train.and_then(|train| Some((walker.plan(start, &train, source).ok()?, train))) {
            Some((goal, train)) => {
                let credit = self
                    .buffered
                    .take(train.headers.vl, train.load().wire_bytes());
                walker.carry(
                    goal,
                    start,
                    train,
                    Trail {
                        source,
                        credit,
                        hops,
                        ..Trail::new(None, 0)
                    },
                );
            }
            None => {
                walker
                    .port(self.port)?
                    .counters
                    .add(PmaCounter::RcvErrors, 1);
                return None;
            }
        }
        Some(())
    }

    /// Trains the link, and sends a status and packets as far as they are due.
    fn run(&self) {
        let state = &mut *self.state.lock();
        if let Some(subnet) = self.subnet.get() {
            subnet.manage(|fabric, hosts| state.end.train(fabric, self.port, hosts));
        }
        let now = environment::now();
        for _ in 0..BUDGET {
            let Some(len) = state
                .unsent
                .take()
                .or_else(|| self.next_datagram(state, now))
            else {
                return self.timer.set(state.end.deadline().0);
            };
            match self.listener.send_to(
                self.settings.peer,
                state.buffer.get(..len).unwrap_or_default(),
            ) {
                Ok(()) => {}
                Err(error) if error == EAGAIN => {
                    state.unsent = Some(len);
                    return self.timer.set(now.after(RETRY_NS).0);
                }
                Err(_) => {
                    self.send_errors.add(1, Relaxed);
                    self.listener.losses.lose(Reason::CannotSend, &[]);
                }
            }
        }
        self.wake();
    }

    /// Puts the next datagram into the buffer, and returns its length.
    fn next_datagram(
        &self,
        State {
            end, rest, buffer, ..
        }: &mut State,
        now: Instant,
    ) -> Option<usize> {
        if let Some(status) = end.status(now, |vl| self.buffered.used(vl)) {
            return Some(status.encode(buffer)?.len());
        }
        if rest.is_none() {
            let _off = BottomHalvesOff::new();
            *rest = self.outbound.get()?.pull(|vl| end.has_credits(vl));
        }
        let Parcel { train, trail } = rest.as_mut()?;
        let len = end
            .wrap(train.headers, trail.hops, train.first_packet())
            .encode(buffer)
            .map(<[u8]>::len);
        train.skip(1);
        if train.load().size.packets == 0 {
            let _off = BottomHalvesOff::new();
            *rest = None;
        }
        self.sent.add(1, Relaxed);
        len
    }
}
