// SPDX-License-Identifier: GPL-2.0

//! One queue pair, whose tasks are woken by the same rules as in the kernel.

use std::{collections::VecDeque, mem, net::Ipv4Addr};

use softib::proto::{
    reason::Reason,
    scheduling::{Role, Wakeup},
    time::Instant,
    transport::{
        context::PacketSource, Inbound, Migration, Mtu, Outbound, QpAttributes, QpState, Responder,
        ResponderResources, SendLimits, Sender, Service, UdLink, Via,
    },
    wire::{Body, Gid, Header, IpUdpHeaders, Network, Psn, UdpFlow},
};

use crate::{
    frame::Aggregate, host::headers_of, Frame, Heap, Host, Monitor, PostedReceive, PostedSend,
    Regions, ALL_ACCESS, MICROSECOND,
};

/// How long a task waits after it found the link busy.
const BUSY_DELAY: u64 = 50 * MICROSECOND;

/// The most packets that arrive in one piece of memory.
const AGGREGATE: usize = 16;

/// The tasks of a QP, in the order in which [`Endpoint::run`] prefers them.
pub const TASKS: [Role; 3] = [Role::Completer, Role::Requester, Role::Responder];

/// How both ends of a connection are set up.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The attributes, apart from the numbers of the queue pairs.
    pub attributes: QpAttributes,
    /// The size of the send queues. A receive has as many SGEs as a send.
    pub limits: SendLimits,
    /// The first PSN that each end sends.
    pub first_psns: [Psn; 2],
    /// The version of IP.
    pub network: Network,
}

impl Default for Settings {
    /// A reliable connection at MTU 256, whose PSNs soon wrap.
    fn default() -> Self {
        Self {
            attributes: QpAttributes {
                mtu: Mtu::MIN,
                access: ALL_ACCESS,
                timeout: 12,
                retry_count: 7,
                rnr_retry: 7,
                min_rnr_timer: 1,
                max_rd_atomic: 4,
                max_dest_rd_atomic: 4,
                ..QpAttributes::new(Service::Rc, 0)
            },
            limits: SendLimits {
                depth: 1024,
                sges: 4,
                inline: 64,
            },
            first_psns: [Psn::new(0xff_fffe); 2],
            network: Network::Ipv4,
        }
    }
}

impl Settings {
    /// Both ends, ready to send.
    pub fn connect(&self) -> [Endpoint; 2] {
        [0, 1].map(|side| Endpoint::new(self, side))
    }

    fn address(&self, side: usize) -> Gid {
        let host = side as u8 + 1;
        match self.network {
            Network::Ipv4 => Ipv4Addr::new(192, 0, 2, host).to_ipv6_mapped(),
            Network::Ipv6 => Gid::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()),
        }
    }
}

#[derive(Default)]
struct Arrivals {
    waiting: VecDeque<Frame>,
    aggregate: Aggregate,
    /// The packets at the front that were taken last.
    current: usize,
    /// The headers that the present step has dealt with.
    taken: Vec<Header>,
    /// The first header of what the present step has put back.
    deferred: Option<Header>,
    /// The primary and the alternate path, while the QP may migrate.
    paths: Option<(u16, u16)>,
}

impl PacketSource for Arrivals {
    fn take(&mut self) -> Option<Result<Inbound<'_>, Reason>> {
        self.discard_current();
        let mut frames = self.waiting.iter().take(AGGREGATE);
        let first = frames.next()?;
        let mut arrival = self.aggregate.open(first, frames);
        if let (Ok(inbound), Some((primary, alternate))) = (&mut arrival, self.paths) {
            inbound.via = Via {
                primary: first.path() == primary,
                alternate: first.path() == alternate,
            };
        }
        self.current = arrival.map_or(1, |inbound| inbound.packets as usize);
        if arrival.is_ok_and(|inbound| inbound.header.body != Body::Cnp) {
            self.taken
                .extend(self.waiting.iter().take(self.current).map(Frame::header));
        }
        Some(arrival)
    }

    fn put_back(&mut self) {
        let kept = self.taken.len() - mem::take(&mut self.current);
        self.deferred = self.taken.drain(kept..).next();
    }

    fn has_read(&self, is_wanted: impl Fn(&Header) -> bool) -> bool {
        self.waiting.iter().skip(self.current).any(|frame| {
            let mut aggregate = Aggregate::default();
            let inbound = aggregate.open(frame, std::iter::empty());
            inbound.is_ok_and(|it| matches!(it.header.body, Body::Read(_)) && is_wanted(&it.header))
        })
    }
}

impl Arrivals {
    fn discard_current(&mut self) {
        self.waiting.drain(..mem::take(&mut self.current));
    }
}

/// An inbox that holds only a peer's direct copy.
struct DirectCopy<'a> {
    train: Inbound<'a>,
    taken: bool,
}

impl PacketSource for DirectCopy<'_> {
    fn take(&mut self) -> Option<Result<Inbound<'_>, Reason>> {
        (!mem::replace(&mut self.taken, true)).then_some(Ok(self.train))
    }

    fn put_back(&mut self) {
        self.taken = false;
    }

    fn has_read(&self, _: impl Fn(&Header) -> bool) -> bool {
        false
    }
}

/// A queue pair with its context.
pub struct Endpoint {
    /// The QP's context.
    pub host: Host,
    /// Its requester and completer.
    pub sender: Sender<Heap>,
    /// Its responder.
    pub responder: Responder<Heap>,
    /// Checks every request that it sends.
    pub monitor: Monitor,
    /// The deadline that the sender asked for last.
    pub deadline: Option<Instant>,
    /// The addresses and the path of what it sends.
    flow: UdpFlow,
    requests: Arrivals,
    responses: Arrivals,
    /// When each task has been asked to run.
    wakeups: [Option<Instant>; 3],
}

impl Endpoint {
    /// The number of the queue pair on each side.
    pub const NUMBERS: [u32; 2] = [0x11, 0xab_cdef];
    /// The [path](Frame::path) that a connection starts on.
    pub const FIRST_PATH: u16 = 0xc000;

    fn new(settings: &Settings, side: usize) -> Self {
        let peer = 1 - side;
        let attributes = QpAttributes {
            number: Self::NUMBERS[side],
            dest_qp: Self::NUMBERS[peer],
            ..settings.attributes
        };
        let Ok(mut sender) = Sender::new(attributes, settings.limits);
        let Ok(mut responder) = Responder::new(attributes, settings.limits.sges);
        let Ok(history) = ResponderResources::new(attributes.max_dest_rd_atomic);
        sender.restart(settings.first_psns[side]);
        responder.restart(settings.first_psns[peer]);
        responder.replace_resources(history);
        let flow = UdpFlow {
            source: settings.address(side),
            destination: settings.address(peer),
            source_port: Self::FIRST_PATH,
            flow_label: 0,
            traffic_class: 0,
            hop_limit: 64,
        };
        Self {
            host: Host::new(IpUdpHeaders::new(&flow)),
            flow,
            sender,
            responder,
            monitor: Monitor::new(&attributes, settings.first_psns[side]),
            deadline: None,
            requests: Arrivals::default(),
            responses: Arrivals::default(),
            wakeups: [None; 3],
        }
    }

    /// Posts to the send queue, and rings the doorbell.
    pub fn post_send(&mut self, send: PostedSend) {
        self.host.sends.push_back(send);
        self.wake(Role::Requester, 0);
    }

    /// Posts to the receive queue. That wakes nothing, unless the receive must be flushed.
    pub fn post_receive(&mut self, receive: PostedReceive) {
        self.host.receives.push_back(receive);
        self.wake_for(Wakeup::ReceivePosted(self.host.state));
    }

    /// Changes the state, as a verb does.
    pub fn modify(&mut self, state: QpState) {
        self.host.state = state;
        self.wake_for(Wakeup::Modified(
            state,
            self.sender.is_busy() || self.has_requests(),
        ));
    }

    /// Loads an alternate path, and enters the Rearm state.
    pub fn rearm(&mut self, alternate: u16) {
        self.host.migration = Migration::Rearm;
        self.set_paths(Some((self.flow.source_port, alternate)));
    }

    /// Moves to the alternate path, as the driver does once that is due.
    pub fn migrate(&mut self) {
        (_, self.flow.source_port) = self.requests.paths.expect("there is no alternate path");
        self.host.ip_udp = IpUdpHeaders::new(&self.flow);
        self.host.migration = Migration::Migrated;
        self.set_paths(None);
        self.sender.resume_on_new_path();
        self.wake(Role::Completer, 0);
        self.wake(Role::Responder, 0);
    }

    fn set_paths(&mut self, paths: Option<(u16, u16)>) {
        (self.requests.paths, self.responses.paths) = (paths, paths);
        let attributes = QpAttributes {
            is_migrated: paths.is_none(),
            ..self.sender.attributes()
        };
        self.sender.configure(attributes);
        self.responder.configure(attributes);
    }

    /// Has datagrams seem to come by another kind of link, if one is given.
    pub fn arrive_via(&mut self, link: Option<UdLink>) {
        self.requests.aggregate.link = link;
    }

    /// Queues a packet for the task that takes it.
    pub fn deliver(&mut self, frame: Frame) {
        let task = Role::receiving(frame.is_response());
        let inbox = match task {
            Role::Completer => &mut self.responses,
            _ => &mut self.requests,
        };
        inbox.waiting.push_back(frame);
        self.wake(task, 0);
    }

    /// When `task` is to run next.
    pub fn due(&self, task: Role) -> Option<Instant> {
        let deadline = self.deadline.filter(|_| task == Role::Completer);
        Instant::earliest(self.wakeups[task as usize], deadline)
    }

    /// Whether `task` is to run now.
    pub fn is_due(&self, task: Role) -> bool {
        self.due(task).is_some_and(|at| at <= self.host.now)
    }

    /// Runs one step of `task`, and returns the train that it sent.
    pub fn step(&mut self, task: Role, budget: usize) -> Vec<Frame> {
        self.wakeups[task as usize] = None;
        let host = &mut self.host;
        let step = match task {
            Role::Requester => self.sender.request(host, budget),
            Role::Completer => self.sender.complete(&mut self.responses, host, budget),
            Role::Responder => self.responder.respond(&mut self.requests, host, budget),
        };
        host.segment_len = None;
        let (train_out, departed) = (
            mem::take(&mut host.train_out),
            mem::take(&mut host.departed),
        );
        match task {
            Role::Requester => {
                self.deadline = step.deadline;
                for header in &departed {
                    self.monitor.on_request(header);
                }
            }
            Role::Completer => {
                self.deadline = step.deadline;
                for header in self.responses.taken.drain(..) {
                    self.monitor.on_response(&header);
                }
                if let Some(header) = self.responses.deferred.take() {
                    self.monitor.on_deferred_response(&header);
                }
                self.follow_completer();
            }
            Role::Responder => self.requests.taken.clear(),
        }

        if step.more {
            self.wake(task, 0);
        }
        if mem::take(&mut self.host.was_busy) | mem::take(&mut self.host.memory.missed) {
            self.wake(task.after_waiting(), BUSY_DELAY);
        }
        if let Some(time) = self.host.paused_until.take() {
            self.wake(task.after_waiting(), time.0 - self.host.now.0);
        }
        if mem::take(&mut self.host.has_failed) {
            self.wake_for(Wakeup::Failed);
        }
        if self.host.migration == Migration::Due {
            self.migrate();
        }
        train_out
    }

    /// Runs the tasks, with the clock stopped, until none is due. Returns what they sent.
    pub fn run(&mut self) -> Vec<Frame> {
        let mut sent = Vec::new();
        for _ in 0..10_000 {
            match TASKS.into_iter().find(|&task| self.is_due(task)) {
                Some(task) => sent.extend(self.step(task, 64)),
                None => return sent,
            }
        }
        panic!("the tasks never come to rest");
    }

    /// Takes a step to place a train that stays in the peer's `memory`. Returns whether it is done
    /// with.
    ///
    /// What the step sends leaves with the next.
    pub(crate) fn take_direct_copy(&mut self, train: &Outbound<'_>, memory: &mut Regions) -> bool {
        let mut direct_copy = DirectCopy {
            train: Inbound::direct(train),
            taken: false,
        };
        let host = &mut self.host;
        host.copy_source = Some(mem::take(memory));
        let task = match train.header.body {
            Body::ReadResponse { .. } => {
                self.deadline = self.sender.complete(&mut direct_copy, host, 1).deadline;
                if direct_copy.taken {
                    self.responses.taken.extend(headers_of(train));
                }
                Role::Completer
            }
            _ => {
                let _ = self.responder.respond(&mut direct_copy, host, 1);
                Role::Responder
            }
        };
        *memory = host.copy_source.take().unwrap();
        self.wake(task, 0);
        direct_copy.taken
    }

    /// Whether the requester has anything to do.
    fn has_requests(&self) -> bool {
        self.sender.has_unsent() || self.host.has_unread_sends()
    }

    fn follow_completer(&mut self) {
        if self.has_requests() {
            self.wake(Role::Requester, 0);
        }
    }

    fn wake_for(&mut self, event: Wakeup) {
        event.tasks().iter().for_each(|&task| self.wake(task, 0));
    }

    fn wake(&mut self, task: Role, delay: u64) {
        let wakeup = &mut self.wakeups[task as usize];
        *wakeup = Instant::earliest(*wakeup, Some(self.host.now.after(delay)));
    }
}
