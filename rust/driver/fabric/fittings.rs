// SPDX-License-Identifier: GPL-2.0

//! Lays and removes cables, and gives a port the queues that its shape, its tunnel and its taps need.
//! Every function here sleeps.

use core::fmt;

use kernel::{prelude::*, rbtree::RBTree, sync::Arc};

use super::{
    cable::{Cable, CableOwner},
    listener::Listener,
    port_tap::{PortTap, PortTaps},
    tunnel::{Tunnel, TunnelSettings},
    Port, Subnet,
};
use crate::{
    proto::{
        fabric::{CablingError, NodeId, PortId, Queues, Shape},
        wire::subnet::port_info::{state, STATE},
    },
    sys::{
        compat::{EADDRINUSE, ENOTCONN},
        net::LocalPort,
        owner::Owner,
    },
};

/// The most tunnels in a kernel.
const MAX_TUNNELS: usize = 1024;

/// The ports that have queues.
pub(super) struct Fittings {
    ports: RBTree<PortId, Fitting>,
    last_tap: u64,
}

/// The fields are dropped in this order.
#[derive(Default)]
struct Fitting {
    shape: Shape,
    tunnel: Option<Owner<Tunnel>>,
    outbound: Option<CableOwner>,
    inbound: Option<CableOwner>,
    taps: PortTaps,
}

impl Fittings {
    pub(super) fn new() -> Self {
        Self {
            ports: RBTree::new(),
            last_tap: 0,
        }
    }

    pub(super) fn outbound(&self, id: PortId) -> Option<&Cable> {
        Some(&self.get(id)?.outbound.as_ref()?.cable)
    }

    fn get(&self, id: PortId) -> Option<&Fitting> {
        self.ports.get(&id)
    }

    /// Takes away the cables, tunnels and taps of a node that is about to be removed.
    pub(super) fn strip(&mut self, subnet: &Subnet, node: NodeId) {
        for number in subnet
            .view(node, |node| node.cable_ports())
            .into_iter()
            .flatten()
        {
            let id = node.port(number);
            if self.get(id).is_some() {
                self.disconnect(subnet, id);
                let taps = self
                    .ports
                    .get_mut(&id)
                    .map(|fitting| core::mem::take(&mut fitting.taps));
                taps.iter()
                    .flat_map(PortTaps::iter)
                    .for_each(PortTap::switch_leaves);
                self.settle(subnet, id);
            }
        }
    }

    fn disconnect(&mut self, subnet: &Subnet, id: PortId) {
        let peer = subnet.manage(|fabric, hosts| {
            let peer = fabric.port(id).and_then(Port::peer);
            fabric.disconnect(id, hosts);
            peer
        });
        for end in [Some(id), peer].into_iter().flatten() {
            if let Some(fitting) = self.ports.get_mut(&end) {
                (fitting.shape, fitting.tunnel) = (Shape::default(), None);
            }
            self.settle(subnet, end);
        }
    }

    /// Allocates the outbound queue of a port, and perhaps the inbound one, unless it has them. No
    /// packet finds them before [`Self::settle`], which has to follow in any case.
    fn prepare(&mut self, subnet: &Subnet, id: PortId, has_inbound: bool) -> Result<&mut Fitting> {
        if self.get(id).is_none() {
            self.ports
                .try_create_and_insert(id, Fitting::default(), GFP_KERNEL_ACCOUNT)?;
        }
        let fitting = self.ports.get_mut(&id).ok_or(ENOMEM)?;
        if fitting.outbound.is_none() {
            fitting.outbound = Some(CableOwner::new(subnet, id, false)?);
        }
        if has_inbound && fitting.inbound.is_none() {
            fitting.inbound = Some(CableOwner::new(subnet, id, true)?);
        }
        Ok(fitting)
    }

    /// Puts a port's settings into effect. A queue that is no longer needed sends on its packets, and
    /// is removed.
    fn settle(&mut self, subnet: &Subnet, id: PortId) {
        let Some(Fitting {
            shape,
            tunnel,
            outbound,
            inbound,
            taps,
        }) = self.ports.get_mut(&id)
        else {
            return;
        };
        let is_up = subnet.view_port(id, |port| port.get(STATE) != state::DOWN) == Ok(true);
        let needs_both = tunnel.is_some() || taps.exist();
        let tunnel = tunnel.as_ref().map(Owner::handle);
        let queues = [
            (
                &mut *outbound,
                *shape,
                tunnel,
                needs_both || !shape.is_plain(),
            ),
            (&mut *inbound, Shape::default(), None, needs_both),
        ];
        let spare = queues.map(|(queue, shape, tunnel, is_needed)| {
            queue.as_ref()?.cable.configure(shape, taps.clone(), tunnel);
            queue.take_if(|_| !is_needed)
        });
        spare
            .iter()
            .flatten()
            .filter(|_| is_up)
            .for_each(CableOwner::drain);

        let number = |queue: &Option<CableOwner>| queue.as_ref().map_or(0, CableOwner::number);
        let queues = Queues {
            outbound: number(outbound),
            inbound: number(inbound),
        };
        subnet.lock().fabric.set_queues(id, queues);
        if queues == Queues::default() {
            self.ports.remove(&id);
        }
    }

    /// Finds the socket for a new tunnel, or binds one.
    fn listener_for(
        &self,
        subnet: &Subnet,
        settings: &TunnelSettings,
    ) -> Result<Arc<Owner<Listener>>> {
        let port = LocalPort::towards(settings.peer, settings.local_port);
        let tunnels = self
            .ports
            .values()
            .filter_map(|fitting| fitting.tunnel.as_deref());
        let mut found = None;
        for other in tunnels.filter(|other| other.listener.port == port) {
            if other.is_for(settings.peer, &settings.token) {
                return Err(EADDRINUSE);
            }
            found = Some(other.listener.clone());
        }
        found.map_or_else(|| Listener::new(port, subnet.forwarding.losses.clone()), Ok)
    }

    /// Makes a tunnel that stays silent until [`Self::settle`].
    fn prepare_tunnel(
        &mut self,
        subnet: &Subnet,
        id: PortId,
        settings: TunnelSettings,
    ) -> Result<Owner<Tunnel>> {
        let listener = self.listener_for(subnet, &settings)?;
        let outbound = self
            .prepare(subnet, id, true)?
            .outbound
            .as_ref()
            .ok_or(ENOMEM)?;
        Tunnel::new(subnet, id, settings, listener, outbound.cable.handle())
    }
}

impl Subnet {
    /// Lays a cable between two ports.
    pub(crate) fn connect(&self, one: PortId, other: PortId) -> Result {
        let _catalog = self.catalog.lock();
        Ok(self.manage(|fabric, hosts| fabric.connect(one, other, hosts))?)
    }

    /// Takes away the cable or the tunnel of a port, if the port `is_meant`.
    pub(crate) fn disconnect(&self, id: PortId, is_meant: impl FnOnce(&Port) -> bool) {
        let mut catalog = self.catalog.lock();
        if self.view_port(id, is_meant) == Ok(true) {
            catalog.fittings.disconnect(self, id);
        }
    }

    pub(crate) fn shape(&self, id: PortId) -> Shape {
        self.catalog
            .lock()
            .fittings
            .get(id)
            .map(|fitting| fitting.shape)
            .unwrap_or_default()
    }

    /// Shapes both directions of a cable, or the one in which a tunnel sends.
    pub(crate) fn set_shape(&self, id: PortId, shape: Shape) -> Result {
        let fittings = &mut self.catalog.lock().fittings;
        let peer = self
            .view_port(id, |port| port.is_cabled().then(|| port.peer()))?
            .ok_or(ENOTCONN)?;
        let ends = [Some(id), peer].into_iter().flatten();
        let prepared = ends
            .clone()
            .filter(|_| !shape.is_plain())
            .try_for_each(|end| fittings.prepare(self, end, false).map(drop));
        for end in ends {
            if let (Some(fitting), Ok(())) = (fittings.ports.get_mut(&end), prepared) {
                fitting.shape = shape;
            }
            fittings.settle(self, end);
        }
        prepared
    }

    /// Gives a port a tunnel. The first tunnel has `salt` mixed into all default GUIDs.
    pub(crate) fn add_tunnel(&self, id: PortId, settings: TunnelSettings, salt: u64) -> Result {
        let mut catalog = self.catalog.lock();
        if self.view_port(id, Port::is_cabled)? {
            return Err(CablingError::InUse.into());
        }
        if self.lock().fabric.tunnels() >= MAX_TUNNELS {
            return Err(ENOSPC);
        }
        let tunnel = catalog.fittings.prepare_tunnel(self, id, settings);
        let added = tunnel.and_then(|tunnel| {
            catalog.salt_guids(self, salt)?;
            self.lock().fabric.attach_tunnel(id)?;
            catalog.fittings.ports.get_mut(&id).ok_or(ENOMEM)?.tunnel = Some(tunnel);
            Ok(())
        });
        catalog.fittings.settle(self, id);
        added
    }

    pub(crate) fn tunnel(&self, id: PortId) -> Option<TunnelSettings> {
        Some(
            self.catalog
                .lock()
                .fittings
                .get(id)?
                .tunnel
                .as_ref()?
                .settings,
        )
    }

    /// Writes the state and the counters of a port's tunnel, if it has one.
    pub(crate) fn describe_tunnel(&self, id: PortId, into: &mut impl fmt::Write) -> fmt::Result {
        let catalog = self.catalog.lock();
        let tunnel = catalog
            .fittings
            .get(id)
            .and_then(|fitting| fitting.tunnel.as_ref());
        tunnel.map_or(Ok(()), |tunnel| tunnel.describe(into))
    }

    /// Adds a tap to a port of a switch, and returns its number for [`Self::remove_tap`].
    pub(crate) fn add_tap(&self, id: PortId, tap: Arc<dyn PortTap>) -> Result<u64> {
        let fittings = &mut self.catalog.lock().fittings;
        if !self.view(id.node, |node| {
            node.is_switch() && node.cable_ports().contains(&id.number)
        })? {
            return Err(ENODEV);
        }
        fittings.last_tap = fittings.last_tap.wrapping_add(1);
        let serial = fittings.last_tap;
        let added = fittings
            .prepare(self, id, true)
            .and_then(|fitting| fitting.taps.add(serial, tap).ok_or(ENOSPC));
        fittings.settle(self, id);
        added.map(|()| serial)
    }

    /// Drops a tap, if it is still there. The packets that it has delayed go on.
    pub(crate) fn remove_tap(&self, id: PortId, serial: u64, has_delayed: bool) {
        let fittings = &mut self.catalog.lock().fittings;
        let tap = fittings
            .ports
            .get_mut(&id)
            .and_then(|fitting| fitting.taps.remove(serial));
        fittings.settle(self, id);
        if let Some(fitting) = fittings.get(id).filter(|_| has_delayed) {
            for queue in [&fitting.outbound, &fitting.inbound].into_iter().flatten() {
                queue.cable.hurry();
            }
        }
        drop(tap);
    }
}
