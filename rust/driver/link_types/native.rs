// SPDX-License-Identifier: GPL-2.0

//! `rdma link add NAME type softib netdev lo`, which creates a native HCA in the fabric.

use kernel::{c_str, faux, prelude::*, sync::Arc};

use super::{limits::Request, list_hca};
use crate::{
    driver::{
        any_link::AnyLink,
        fabric::{FabricPorts, Name},
        hca::{Hca, Registry},
        qp::Qp,
    },
    proto::fabric::NodeId,
    sys::{
        compat::faux_device,
        net::NetDevice,
        verbs::{Backing, Device, Identity, LinkSlot, LinkType, LinkTypeRegistration},
    },
};

/// The link type `softib`.
pub(crate) struct Native {
    pub(crate) registry: Arc<Registry<Qp>>,
    parent: faux::Registration,
}

impl Native {
    pub(crate) fn new(registry: Arc<Registry<Qp>>) -> Result<Self> {
        Ok(Self {
            registry,
            // A faux device fails with `ENODEV` whatever the cause, which can only be a lack of
            // memory.
            parent: faux::Registration::new(c_str!("softib"), None).map_err(|_| ENOMEM)?,
        })
    }

    /// Registers an RDMA device for a channel adapter that is powered off, and powers the adapter
    /// on.
    pub(crate) fn start_hca(
        &self,
        registration: &LinkTypeRegistration<Self>,
        id: NodeId,
    ) -> Result {
        let subnet = &self.registry.subnet;
        let (name, limits) = (subnet.name(id)?, self.registry.limits_of_node(id)?);
        let (guid, description) =
            subnet.view(id, |node| (node.guid().to_be_bytes(), node.description))?;
        let ports = FabricPorts::new(subnet.clone(), id)?;
        let identity = Identity {
            name: name.as_cstr(),
            guid,
            description,
            backing: Backing::Parent(faux_device(&self.parent)),
        };
        let hca = Device::register(registration, identity, |device| {
            let link = AnyLink::Fabric(ports);
            let hca = list_hca(&self.registry, device, guid, link, limits)?;
            subnet
                .attach(id, hca.clone())
                .inspect_err(|_| self.registry.unlist(&hca))?;
            Ok(hca)
        });
        // The RDMA core reports a name that is taken as `ENFILE`.
        let hca = hca.map_err(|error| if error == ENFILE { EEXIST } else { error })?;
        self.registry.announce(&hca);
        // The node is powered on last, since an unregistered device would miss its ports' events.
        subnet.power_on_hca(id);
        Ok(())
    }
}

impl LinkType for Native {
    type Driver = Hca<Qp>;

    const NAME: &'static CStr = c_str!("softib");

    fn slot() -> &'static LinkSlot<Self> {
        static SLOT: LinkSlot<Native> = LinkSlot::new();
        &SLOT
    }

    fn add_link(
        &self,
        registration: &LinkTypeRegistration<Self>,
        name: &CStr,
        _: &NetDevice,
    ) -> Result {
        let subnet = &self.registry.subnet;
        let request = Request::parse(&self.registry, name)?;
        let id = subnet.add_to_default_switch(Name::new(request.name().to_bytes())?)?;
        subnet
            .set_limits(id, request.limits)
            .and_then(|()| self.start_hca(registration, id))
            .inspect_err(|_| subnet.remove(id))
    }

    fn closing(&self) {
        self.registry.closing();
    }
}
