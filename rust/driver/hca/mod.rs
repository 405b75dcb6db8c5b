// SPDX-License-Identifier: GPL-2.0

//! Host channel adapters (HCAs): each one's link and the tables of its objects, and the list of
//! all.
//!
//! An HCA knows its QPs only as the type `Q`, through [`HostedQp`].

mod delivery;
mod drops;
mod events;
mod multicast;
mod netdev;
mod numbers;
mod registry;

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};

use self::multicast::Groups;
pub(crate) use self::{
    events::Events,
    registry::{Registry, Settings},
};
use super::{
    any_link::AnyLink,
    counters::Counters,
    failures::{Creator, Record, Scene},
    link::{Endpoint, Link, LinkAttr, Path, RxTrain},
    mr::{MkeyTable, Prefetcher},
    quota::Quotas,
    tap::Taps,
};
use crate::{
    proto::{
        inject::Fault,
        limits::Limits,
        reason::{Attribute, Failure, Reason},
        wire::mad::QP1,
    },
    sys::{
        atomic::read_once,
        compat::AtomicBool,
        net::{NamespaceId, NetDevice, Skb},
        owner::{Handle, Use},
        table::{Context, Entry, Numbering, Table},
        uapi,
        verbs::{AddressVector, Caller, Device},
    },
};

/// A QP, as its HCA sees it. No method sleeps.
pub(crate) trait HostedQp: Endpoint<Host = Hca<Self>> {
    fn creator(&self) -> &Creator;
    /// Returns whether the QP takes packets from `port`: its own, or that of its alternate path.
    fn listens_on(&self, port: u8) -> bool;
    /// Returns whether the inbox for requests, or else that for responses, can take another train.
    fn has_room(&self, is_response: bool) -> bool;
    /// Adds a train to that inbox, and sees to it that its task runs.
    fn enqueue(&self, is_response: bool, skb: Skb, train: RxTrain);
    /// Drops the QP's cached IP routes in `namespace`.
    fn release_routes(&self, namespace: NamespaceId);
    /// Injects a fault of the QP, of one of its CQs or of its device. The CQ is the receive CQ
    /// if the fault comes `on_receipt` of a packet.
    fn inject(&self, fault: Fault, on_receipt: bool);
}

/// One RDMA device: a RoCE link on a netdev, or a native HCA in the fabric.
#[pin_data]
pub(crate) struct Hca<Q: HostedQp> {
    pub(crate) id: u32,
    /// The node GUID that the device was created with.
    guid: [u8; 8],
    pub(crate) registry: Arc<Registry<Q>>,
    pub(crate) device: Device,
    pub(crate) link: AnyLink,
    pub(crate) attr: LinkAttr,
    /// What `query_device` reports, and each verb checks.
    pub(crate) limits: Limits,
    pub(crate) counters: Counters,
    /// QP0 (SMI) and QP1 (GSI) of each port. All other QPs are in the registry's table.
    management_qps: Arc<Table<Handle<Q>>>,
    pub(crate) quotas: Quotas,
    pub(crate) mr_table: Arc<MkeyTable>,
    pub(crate) prefetcher: Prefetcher,
    #[pin]
    pub(crate) groups: Groups<Q>,
    #[pin]
    pub(crate) taps: Taps,
    pub(crate) ahs: Arc<Table<AhEntry>>,
    pub(crate) next_pd: Atomic<u64>,
    /// Providers have been told of the HCA. The flag changes under the device list's mutex.
    announced: AtomicBool,
    leaving: AtomicBool,
    /// The RDMA core has removed the device's clients.
    pub(crate) disabled: AtomicBool,
}

/// What a UD WQE finds by its AH number.
pub(crate) struct AhEntry {
    pub(crate) pd: u64,
    pub(crate) path: Path,
    /// The path's static rate in Mb/s, or zero once that is known not to be below the port's rate.
    static_megabits: Atomic<u32>,
}

impl AhEntry {
    pub(crate) fn new(pd: u64, path: Path) -> Self {
        Self {
            pd,
            static_megabits: Atomic::new(path.static_megabits()),
            path,
        }
    }

    /// Returns the rate at which datagrams from `port` are paced, if any. An AH may be created with
    /// interrupts off, so it is the first datagram that asks the link for its rate.
    #[inline]
    pub(crate) fn pace(&self, link: &AnyLink, port: u8) -> Option<u64> {
        let megabits = Some(read_once(&self.static_megabits)).filter(|&rate| rate != 0)?;
        let pace = link.bit_rates(port).pace(megabits);
        if pace.is_none() {
            self.static_megabits.store(0, Relaxed);
        }
        pace
    }
}

/// Returns the index in `management_qps` of QP0 or QP1 of `port`.
fn management_index(port: u8, number: u32) -> u32 {
    (u32::from(port.wrapping_sub(1)) << 1) | number
}

impl<Q: HostedQp> Hca<Q> {
    pub(crate) fn new(
        registry: Arc<Registry<Q>>,
        device: Device,
        guid: [u8; 8],
        link: AnyLink,
        limits: Limits,
    ) -> Result<Arc<Self>> {
        let reclaimer = registry.reclaimer.clone();
        let mr_table = Table::new(Numbering::AtRandom, &reclaimer)?;
        let quotas = Quotas::new(&limits)?;
        let hca = try_pin_init!(Self {
            id: registry.next_id(),
            guid,
            registry,
            device,
            counters: Counters::new(link.attributes().ports.count)?,
            attr: link.attributes(),
            link,
            limits,
            management_qps: Table::new(Numbering::InTurn, &reclaimer)?,
            quotas,
            prefetcher: Prefetcher::new(mr_table.clone())?,
            mr_table,
            groups <- Groups::new(),
            taps <- Taps::new(),
            ahs: Table::new(Numbering::InTurn, &reclaimer)?,
            next_pd: Atomic::new(0),
            announced: AtomicBool::new(false),
            leaving: AtomicBool::new(false),
            disabled: AtomicBool::new(false),
        });
        Arc::pin_init(hca, GFP_KERNEL)
    }

    /// Returns the node GUID, which a first tunnel may change.
    pub(crate) fn guid(&self) -> u64 {
        self.device.guid().unwrap_or(u64::from_be_bytes(self.guid))
    }

    pub(crate) fn info(&self) -> uapi::HcaInfo {
        uapi::HcaInfo {
            id: self.id,
            link_type: self.attr.link_type,
            node_guid: self.guid().to_be(),
            name: self.device.name(),
        }
    }

    /// Describes the caller of a verb, with the check that watches it. Dropping the result may sleep.
    pub(crate) fn creator(&self, caller: Caller<'_>) -> Creator {
        let mut creator = Creator::new(caller);
        self.registry.checks.assign(&mut creator);
        creator
    }

    /// Checks an address vector, whose SGID belongs to `netdev` if it has one.
    pub(crate) fn path(
        &self,
        address: &AddressVector,
        netdev: Option<&NetDevice>,
    ) -> Result<Path, Reason> {
        let path = self.link.path(address, netdev)?;
        if address.static_rate != 0 && path.static_megabits() == 0 {
            return Err(Reason::InvalidValue {
                attribute: Attribute::StaticRate,
                value: address.static_rate.into(),
            });
        }
        Ok(path)
    }

    /// Records a failure. Any context may call this.
    #[cold]
    pub(crate) fn report(&self, scene: Scene<'_>, failure: &Failure) {
        let record = Record::trace(&self.info(), scene, failure);
        self.registry.journal.add(&record);
        if let Some(check) = scene.creator.and_then(|creator| creator.check.as_ref()) {
            check.add(record);
        }
    }

    /// Makes `qp` the QP0 or QP1 of `port`, until the entry is dropped.
    pub(crate) fn add_management_qp(
        &self,
        port: u8,
        number: u32,
        qp: Handle<Q>,
    ) -> Result<Entry<Handle<Q>>> {
        let index = management_index(port, number);
        self.management_qps
            .insert(index..=index, qp, Context::MaySleep)
    }

    /// Returns the QP `number`, if it takes packets from `port`.
    #[inline]
    fn find_qp(&self, port: u8, number: u32) -> Option<Use<Q>> {
        let qp = match number {
            ..=QP1 => self
                .management_qps
                .find(management_index(port, number), Handle::get),
            _ => self.ordinary_qp(number),
        };
        qp.filter(|qp| qp.listens_on(port))
    }

    /// Returns the QP `number` on any port of the HCA, unless it is QP0 or QP1.
    #[inline]
    pub(crate) fn ordinary_qp(&self, number: u32) -> Option<Use<Q>> {
        self.registry.qps.find(number).filter(|qp| self.owns(qp))
    }

    #[inline]
    fn owns(&self, qp: &Q) -> bool {
        core::ptr::eq(qp.host(), self)
    }

    /// Returns all QPs of the HCA, QP0 and QP1 first.
    pub(crate) fn each_qp(&self) -> impl Iterator<Item = Use<Q>> + '_ {
        let ordinary = self.registry.qps.each().filter(|qp| self.owns(qp));
        Iterator::chain(self.management_qps.each(Handle::get), ordinary)
    }

    /// Notes that softib is about to remove the device.
    fn leaving(&self) {
        self.leaving.xchg(true, Full);
    }

    /// Returns whether softib has begun to remove the device.
    pub(crate) fn is_leaving(&self) -> bool {
        self.leaving.load(Relaxed)
    }

    /// Returns whether the device is being taken from under its users, by softib or by the RDMA
    /// core.
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.is_leaving() || self.disabled.load(Relaxed)
    }

    /// Starts to remove the device. This does not wait, and may be called under the RTNL lock.
    pub(crate) fn remove(&self) {
        self.leaving();
        self.device.unregister_later();
    }
}
