// SPDX-License-Identifier: GPL-2.0

//! The UDP port on which tunnels receive, and from which they send.

use core::net::SocketAddr;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

use super::{losses::Losses, tunnel::Tunnel};
use crate::{
    proto::{
        fabric::tunnel::{Message, MAX_LEN},
        reason::Reason,
    },
    sys::{
        callback::Method,
        net::{show_drop, DatagramSocket, LocalPort},
        owner::{Handle, Owner, UninitOwner},
        work::{new_work, Work, WorkContext},
    },
};

/// The most datagrams that one run of the worker takes.
const BUDGET: usize = 128;
/// The socket's receive buffer, which holds the windows of many VLs even in short packets.
const BUFFER_BYTES: i32 = 8 << 20;

/// A socket with the tunnels that share it.
#[pin_data]
pub(super) struct Listener {
    #[pin]
    work: Work<Method<Listener>>,
    socket: Pin<KBox<DatagramSocket<Method<Listener>>>>,
    pub(super) port: LocalPort,
    /// Taken before the state of a tunnel.
    #[pin]
    tunnels: Mutex<KVec<Handle<Tunnel>>>,
    #[pin]
    buffer: Mutex<KVec<u8>>,
    /// The datagrams that were no message of a tunnel.
    pub(super) malformed: Atomic<u64>,
    /// The messages that did not have both the address and the token of a tunnel's peer.
    pub(super) foreign: Atomic<u64>,
    pub(super) losses: Losses,
}

impl Listener {
    /// Binds `port`. Dropping the result sleeps.
    pub(super) fn new(port: LocalPort, losses: Losses) -> Result<Arc<Owner<Self>>> {
        let uninit = UninitOwner::new()?;
        let this = uninit.handle();
        // One more byte than the longest message shows that a datagram is too long.
        let buffer = KVec::from_elem(0, MAX_LEN + 1, GFP_KERNEL_ACCOUNT)?;
        let bell = Method::new(this.clone(), |this: &Self| this.work.queue());
        let socket = DatagramSocket::bind(port, BUFFER_BYTES, bell)?;
        let listener = uninit.fill(pin_init!(Self {
            work <- new_work!(WorkContext::UrgentThread, Method::new(this, Self::read)),
            socket,
            port,
            tunnels <- new_mutex!(KVec::new()),
            buffer <- new_mutex!(buffer),
            malformed: Atomic::new(0),
            foreign: Atomic::new(0),
            losses,
        }))?;
        Ok(Arc::new(listener, GFP_KERNEL_ACCOUNT)?)
    }

    /// Hands `tunnel` its messages from now on, for as long as it exists.
    pub(super) fn add(&self, tunnel: Handle<Tunnel>) -> Result {
        let mut tunnels = self.tunnels.lock();
        tunnels.retain(|other| other.get().is_some());
        Ok(tunnels.push(tunnel, GFP_KERNEL_ACCOUNT)?)
    }

    pub(super) fn send_to(&self, to: SocketAddr, datagram: &[u8]) -> Result {
        self.socket.send_to(to, datagram)
    }

    fn read(&self) {
        let mut buffer = self.buffer.lock();
        for _ in 0..BUDGET {
            let Some((datagram, from)) = self.socket.receive_from(&mut buffer) else {
                return;
            };
            let Ok(message) = Message::parse(datagram) else {
                self.malformed.add(1, Relaxed);
                self.refuse(Reason::Malformed, datagram);
                continue;
            };
            let tunnels = self.tunnels.lock();
            match tunnels
                .iter()
                .filter_map(Handle::get)
                .find(|tunnel| tunnel.is_for(from, &message.token))
            {
                Some(tunnel) => tunnel.receive(&message),
                None => {
                    self.foreign.add(1, Relaxed);
                    self.refuse(Reason::ForeignToTunnel, datagram);
                }
            };
        }
        self.work.queue();
    }

    /// Drops a datagram, whose first bytes are no BTH and so stay out of the record.
    #[cold]
    fn refuse(&self, reason: Reason, datagram: &[u8]) {
        self.losses.record(reason, &[]);
        show_drop(datagram);
    }
}
