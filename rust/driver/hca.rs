// SPDX-License-Identifier: GPL-2.0

//! An adapter: its port, and the tables of its objects.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, Mutex,
    },
};

use super::{
    counters::Counters,
    cq::{self, Cq},
    keys::{Key, KeyTable, Prefetcher},
    multicast::{self, Groups},
    qp::{self, Qp, QpOwner},
    registry::Registry,
    roce::{self, Path},
    srq::Srq,
};
use crate::{
    proto::{
        counter::Counter,
        transport::{Access, Grant, Mtu},
        wire::Range,
    },
    sys::{
        net::{HeldNetDevice, Lease, NetDevice},
        owner::Handle,
        region::{PageIn, Region},
        table::{Context, Entry, Table},
        uapi,
        verbs::{
            Address, CqRequest, Device, Driver, Limits, Numbered, PortStatus, QpRequest,
            SrqAttributes, Upcalls, UserCall, WindowKind,
        },
    },
};

/// The most queue pairs, regions and address handles, each, on one adapter.
pub(super) const MAX_OBJECTS: u32 = 1 << 20;

/// The slowest rate, as speed and width, for a network device that cannot be asked.
const UNKNOWN_RATE: (u16, u8) = (1, 1);

#[pin_data]
pub(crate) struct Hca {
    pub(super) id: u32,
    guid: [u8; 8],
    pub(super) registry: Arc<Registry>,
    pub(super) device: Device,
    _lease: Lease,
    pub(super) netdev: HeldNetDevice,
    pub(super) counters: Counters,
    pub(super) qps: Arc<Table<Handle<Qp>>>,
    pub(super) keys: Arc<KeyTable>,
    #[pin]
    prefetcher: Prefetcher,
    #[pin]
    pub(super) groups: Groups,
    pub(super) ahs: Arc<Table<AhEntry>>,
    next_domain: Atomic<u64>,
    /// Providers have been told of it. Changed under the device mutex.
    pub(super) announced: Atomic<bool>,
    leaving: Atomic<bool>,
    was_active: Atomic<bool>,
    #[pin]
    capabilities: Mutex<u32>,
    /// Asking for the rate may log a warning, so users' queries do not: only a change of link does.
    #[pin]
    rate: Mutex<(u16, u8)>,
    rate_is_stale: Atomic<bool>,
}

/// A protection domain, by a number that is never reused.
pub(crate) struct Pd(pub(super) u64);

pub(super) struct AhEntry {
    pub(super) domain: u64,
    pub(super) path: Path,
}

/// An address handle.
pub(crate) struct Ah(Entry<AhEntry>);

impl Hca {
    pub(super) fn new(
        registry: Arc<Registry>,
        device: Device,
        guid: [u8; 8],
        netdev: HeldNetDevice,
        lease: Lease,
    ) -> Result<Arc<Self>> {
        let active = is_active(&netdev);
        let keys = Table::new()?;
        let hca = try_pin_init!(Self {
            id: registry.next_id(),
            guid,
            registry,
            device,
            _lease: lease,
            netdev,
            counters: Counters::new()?,
            qps: Table::new()?,
            prefetcher <- Prefetcher::new(keys.clone()),
            keys,
            groups <- Groups::new(),
            ahs: Table::new()?,
            next_domain: Atomic::new(0),
            announced: Atomic::new(false),
            leaving: Atomic::new(false),
            was_active: Atomic::new(active),
            capabilities <- new_mutex!(0),
            rate <- new_mutex!(UNKNOWN_RATE),
            rate_is_stale: Atomic::new(true),
        });
        Arc::pin_init(hca, GFP_KERNEL)
    }

    pub(super) fn info(&self) -> uapi::HcaInfo {
        uapi::HcaInfo {
            id: self.id,
            link_type: uapi::LINK_ROCE,
            node_guid: u64::from_ne_bytes(self.guid),
            name: self.device.name(),
        }
    }

    pub(super) fn mtu(&self) -> Mtu {
        roce::port_mtu(&self.netdev)
    }

    /// Whether the device is being removed, perhaps from under its users.
    pub(super) fn is_leaving(&self) -> bool {
        self.leaving.load(Relaxed)
    }

    /// Starts to remove the device. This does not wait, and may be called under the RTNL lock.
    pub(super) fn remove(&self) {
        self.leaving();
        self.device.unregister_later();
    }

    /// Follows a change of the network device's link.
    pub(super) fn link_changed(&self) {
        let active = is_active(&self.netdev);
        if self.was_active.xchg(active, Relaxed) && !active {
            self.counters.add(Counter::LinkDowned, 1);
        }
        self.rate_is_stale.store(true, Relaxed);
        self.device.report_port_state(&self.netdev);
    }

    fn rate(&self) -> (u16, u8) {
        let mut rate = self.rate.lock();
        if self.rate_is_stale.xchg(false, Full) {
            *rate = self.device.ethernet_rate().unwrap_or(UNKNOWN_RATE);
        }
        *rate
    }
}

fn is_active(netdev: &NetDevice) -> bool {
    netdev.is_running() && netdev.has_carrier()
}

impl Numbered for Ah {
    fn number(&self) -> u32 {
        self.0.index()
    }
}

impl Driver for Hca {
    type Pd = Pd;
    type Ah = Ah;
    type Mr = Key;
    type Mw = Key;
    type Srq = Arc<Srq>;
    type Cq = Arc<Cq>;
    type Qp = QpOwner;

    const LIMITS: Limits = Limits {
        objects: MAX_OBJECTS,
        queue_depth: qp::MAX_DEPTH,
        cq_entries: cq::MAX_ENTRIES,
        sges: qp::MAX_SGES,
        rd_atomic: qp::MAX_RD_ATOMIC,
        listed_pages: 512,
        groups: multicast::MAX_GROUPS,
        group_members: multicast::MAX_MEMBERS,
    };

    fn leaving(&self) {
        self.leaving.xchg(true, Full);
    }

    fn removed(&self) {
        self.registry.unlist(self);
    }

    fn gid_table_len(&self) -> u16 {
        self.registry.settings.max_gids
    }

    fn port_status(&self) -> PortStatus {
        PortStatus {
            enabled: self.netdev.is_running(),
            active: is_active(&self.netdev),
            mtu: self.mtu(),
            rate: self.rate(),
            capabilities: *self.capabilities.lock(),
            pkey_violations: self.counter(Counter::PkeyViolations as usize),
            qkey_violations: self.counter(Counter::QkeyViolations as usize),
        }
    }

    fn change_capabilities(&self, set: u32, clear: u32) {
        let mut capabilities = self.capabilities.lock();
        *capabilities = (*capabilities | set) & !clear;
    }

    fn counter(&self, index: usize) -> u64 {
        self.counters.read(index)
    }

    fn create_pd(&self) -> Pd {
        Pd(self.next_domain.fetch_add(1, Relaxed))
    }

    fn create_ah(
        &self,
        pd: &Pd,
        address: &Address,
        netdev: &NetDevice,
        context: Context,
    ) -> Result<Ah> {
        let path = Path::new(self, address, netdev)?;
        // Zero would make the provider put its own address vector in each request.
        self.ahs
            .insert(1..=MAX_OBJECTS, AhEntry { domain: pd.0, path }, context)
            .map(Ah)
    }

    fn create_mr(
        &self,
        pd: &Pd,
        region: Region,
        start: u64,
        len: u64,
        access: Access,
    ) -> Result<Key> {
        Key::region(
            &self.keys,
            Grant {
                key: 0,
                domain: pd.0,
                start,
                len,
                access,
            },
            region,
        )
    }

    fn create_fast_mr(&self, pd: &Pd, region: Region) -> Result<Key> {
        Key::fast(&self.keys, pd.0, region)
    }

    fn create_mw(&self, pd: &Pd, kind: WindowKind) -> Result<Key> {
        Key::window(&self.keys, pd.0, kind)
    }

    fn prefetch(
        &self,
        pd: &Pd,
        ranges: impl Iterator<Item = Range> + Clone,
        how: PageIn,
        wait: bool,
    ) -> Result {
        self.prefetcher.advise(pd.0, ranges, how, wait)
    }

    fn create_srq(
        &self,
        pd: &Pd,
        least: SrqAttributes,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<Arc<Srq>> {
        Srq::new(pd.0, least, upcalls, user)
    }

    fn create_cq(
        &self,
        request: CqRequest,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<Arc<Cq>> {
        Cq::new(request, upcalls, user)
    }

    fn create_qp(
        self: &Arc<Self>,
        request: QpRequest<'_, Self>,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<QpOwner> {
        QpOwner::new(self, request, upcalls, user)
    }
}
