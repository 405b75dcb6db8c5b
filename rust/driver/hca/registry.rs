// SPDX-License-Identifier: GPL-2.0

//! What the whole module shares: the lists of HCAs and of providers, the QP numbers and the fabric.
//!
//! The order of locks is the device list's mutex, `misc_mtx`, the provider list's mutex. The first
//! is never taken under the RTNL lock, nor held while a device is registered or unregistered.

use kernel::{
    c_str,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu, Arc,
    },
};

use super::{numbers::QpTable, Events, Hca, HostedQp};
use crate::{
    driver::{
        bulk_cpus::BulkCpus,
        fabric::Subnet,
        failures::{Checks, Journal},
        link::{Buffers, Link},
    },
    proto::fabric::Mailbox,
    sys::{
        net::NetDevice,
        owner::{Handle, Owner},
        rcu_list::{new_rcu_list, RcuList},
        reclaim::Reclaimer,
        uapi,
        work::Workqueue,
    },
};

/// The registration of the control device, `/dev/softib`. The registry only ever drops it.
type ControlDevice = Arc<dyn Send + Sync>;

/// The module's parameters.
pub(crate) struct Settings {
    pub(crate) force_tasklets: bool,
    pub(crate) max_gids: u16,
    pub(crate) max_objects: u32,
    pub(crate) read_late: bool,
    pub(crate) subnet_manager: bool,
}

#[pin_data]
pub(crate) struct Registry<Q: HostedQp> {
    /// The HCAs. The list's mutex also guards the control device, which exists exactly while the
    /// list is not empty.
    #[pin]
    devices: RcuList<Arc<Hca<Q>>, Option<ControlDevice>>,
    #[pin]
    pub(crate) providers: RcuList<Handle<Events>>,
    pub(crate) journal: Arc<Journal>,
    #[pin]
    pub(crate) checks: Checks,
    next_id: Atomic<u32>,
    pub(crate) qps: QpTable<Q>,
    pub(crate) buffers: Buffers,
    pub(crate) bulk_cpus: BulkCpus,
    pub(crate) subnet: Arc<Owner<Subnet>>,
    /// The workqueue that serves ODP faults, which may block.
    pub(crate) pagers: Workqueue,
    pub(crate) reclaimer: Arc<Reclaimer>,
    pub(crate) settings: Settings,
}

impl<Q: HostedQp> Registry<Q> {
    pub(crate) fn new(settings: Settings) -> Result<Arc<Self>> {
        let mailbox = settings.subnet_manager.then(Mailbox::new).transpose()?;
        let reclaimer = Reclaimer::new()?;
        let journal = Arc::pin_init(Journal::new()?, GFP_KERNEL)?;
        let subnet = Subnet::new(mailbox, journal.clone(), &reclaimer)?;
        let registry = try_pin_init!(Self {
            devices <- new_rcu_list!(None, c_str!("softib_devices")),
            providers <- new_rcu_list!((), c_str!("softib_providers")),
            journal,
            checks <- Checks::new(),
            next_id: Atomic::new(1),
            qps: QpTable::new(&reclaimer)?,
            buffers: Buffers::new()?,
            bulk_cpus: BulkCpus::new()?,
            subnet: Arc::new(subnet, GFP_KERNEL)?,
            pagers: Workqueue::new(c_str!("softib_paging"))?,
            reclaimer,
            settings,
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

    pub(crate) fn next_id(&self) -> u32 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub(crate) fn hcas<'a>(&'a self, rcu: &'a rcu::Guard) -> impl Iterator<Item = &'a Arc<Hca<Q>>> {
        self.devices.iter(rcu)
    }

    /// Returns the HCA with this `id`, if providers have been told of it. Dropping the result may
    /// sleep.
    pub(crate) fn find(&self, id: u32) -> Result<Arc<Hca<Q>>> {
        let rcu = rcu::read_lock();
        let found = self
            .hcas(&rcu)
            .find(|hca| hca.id == id && hca.announced.load(Relaxed));
        found.cloned().ok_or(ENODEV)
    }

    /// Notes that all HCAs are about to be removed.
    pub(crate) fn closing(&self) {
        self.hcas(&rcu::read_lock()).for_each(|hca| hca.leaving());
    }

    /// Lists an HCA that is about to be registered, and initialises `control` for the first.
    /// Fails with `EEXIST` if its netdev has a link already.
    pub(crate) fn list<C: Send + Sync + 'static>(
        &self,
        hca: Arc<Hca<Q>>,
        control: impl PinInit<C, Error>,
    ) -> Result {
        let mut devices = self.devices.lock();
        let is_taken = |netdev: &NetDevice| devices.iter().any(|other| other.is_on(netdev));
        if hca.link.netdev().is_some_and(|netdev| is_taken(netdev)) {
            return Err(EEXIST);
        }
        let created: Option<ControlDevice> = match *devices {
            Some(_) => None,
            None => Some(Arc::<C>::pin_init(control, GFP_KERNEL)?),
        };
        if let Err(error) = devices.push(hca) {
            self.close(created);
            return Err(error);
        }
        *devices = devices.take().or(created);
        Ok(())
    }

    /// Tells providers of an HCA that has been registered, unless it has gone again already.
    pub(crate) fn announce(&self, hca: &Hca<Q>) {
        let devices = self.devices.lock();
        if devices.iter().any(|listed| listed.id == hca.id) {
            hca.announced.store(true, Relaxed);
            self.broadcast(uapi::EVENT_HCA_ARRIVED, 0, hca);
        }
    }

    /// Tells providers that a port has become active or gone down. This does not sleep.
    pub(crate) fn announce_port(&self, hca: &Hca<Q>, port: u8, active: bool) {
        if hca.announced.load(Relaxed) && !hca.is_withdrawn() {
            let kind = match active {
                true => uapi::EVENT_PORT_ACTIVE,
                false => uapi::EVENT_PORT_DOWN,
            };
            self.broadcast(kind, port, hca);
        }
    }

    pub(crate) fn unlist(&self, hca: &Hca<Q>) {
        let mut devices = self.devices.lock();
        let unlinked = devices.remove(|listed| listed.id == hca.id);
        if hca.announced.load(Relaxed) {
            self.broadcast(uapi::EVENT_HCA_REMOVED, 0, hca);
        }
        if devices.iter().next().is_none() {
            self.close(devices.take());
        }
        // Dropping the entry waits for an RCU grace period, which must not hold the mutex.
        drop(devices);
        drop(unlinked);
    }

    /// Returns the HCAs that providers have been told of.
    pub(crate) fn describe_hcas(&self) -> Result<KVVec<uapi::HcaInfo>> {
        let mut infos = KVVec::new();
        for hca in self
            .devices
            .lock()
            .iter()
            .filter(|hca| hca.announced.load(Relaxed))
        {
            infos.push(hca.info(), GFP_KERNEL)?;
        }
        Ok(infos)
    }

    /// Destroys a control device and ends its open files. The caller holds the device list's mutex,
    /// so every provider belongs to this device or has ended before.
    fn close(&self, control: Option<ControlDevice>) {
        if let Some(control) = control {
            drop(control);
            self.providers
                .iter(&rcu::read_lock())
                .filter_map(Handle::get)
                .for_each(|events| events.end());
        }
    }

    fn broadcast(&self, kind: u32, port: u8, hca: &Hca<Q>) {
        let event = uapi::Event {
            kind,
            port: port.into(),
            hca: hca.info(),
        };
        self.providers
            .iter(&rcu::read_lock())
            .filter_map(Handle::get)
            .for_each(|events| events.notify(event));
    }
}
