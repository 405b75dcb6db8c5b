// SPDX-License-Identifier: GPL-2.0

//! Adds and removes the fabric's nodes, and keeps their names and GUIDs unique. Every function here
//! sleeps.

use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};

use super::{fittings::Fittings, forward::Published, Name, Node, Port, Subnet};
use crate::{
    driver::link::Host,
    proto::{
        fabric::{CablingError, Kind, NodeId, Nodes},
        limits::Limits,
    },
    sys::{
        compat::{string_until_nul, EADDRINUSE, ENOTCONN},
        table::{self, Context},
    },
};

/// The most nodes in the fabric. With one LID for each, a third of the unicast LIDs stays free.
const MAX_NODES: u32 = 32_768;
const DEFAULT_SWITCH: &[u8] = b"default";
const DEFAULT_SWITCH_PORTS: u8 = 64;

pub(super) struct Catalog {
    last_id: u32,
    len: u32,
    ids: RBTree<Name, NodeId>,
    entries: RBTree<NodeId, Entry>,
    /// The GUIDs of the nodes that are enabled.
    node_guids: RBTree<u64, ()>,
    /// The GUIDs of those nodes' ports. A port GUID may equal a node GUID.
    port_guids: RBTree<u64, ()>,
    /// How many HCAs `rdma link add` has made.
    linked: u32,
    /// What is mixed into default GUIDs while there is a tunnel.
    salt: u64,
    pub(super) fittings: Fittings,
}

struct Entry {
    name: Name,
    maker: Maker,
    /// How many of the node's [`guids`] are entered in the catalog.
    claims: u8,
    /// The limits of the node's device, unless they are softib's own.
    limits: Option<KBox<Limits>>,
    /// The GUID that follows from the name alone, if the node was created with it.
    plain_guid: Option<u64>,
    /// The entry through which packets find a node that is enabled.
    published: Option<table::Entry<Published>>,
}

/// What has created a node, which decides when the node is removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Maker {
    Configfs,
    /// `rdma link add` has created the node, which is removed with its device.
    Link,
    /// The node is the default switch, which is removed with the last device of `rdma link add`.
    FirstLink,
}

#[derive(Clone, Copy)]
enum Guid {
    Node(u64),
    Port(u64),
}

impl From<CablingError> for Error {
    fn from(error: CablingError) -> Self {
        match error {
            CablingError::NoSuchPort => ERANGE,
            CablingError::InUse => EBUSY,
            CablingError::NoCable => ENOTCONN,
        }
    }
}

impl Catalog {
    pub(super) fn new() -> Self {
        Self {
            last_id: 0,
            len: 0,
            ids: RBTree::new(),
            entries: RBTree::new(),
            node_guids: RBTree::new(),
            port_guids: RBTree::new(),
            linked: 0,
            salt: 0,
            fittings: Fittings::new(),
        }
    }

    fn add(
        &mut self,
        subnet: &Subnet,
        name: Name,
        kind: Kind,
        ports: u8,
        maker: Maker,
    ) -> Result<NodeId> {
        if self.ids.get(&name).is_some() {
            return Err(EEXIST);
        }
        let id = NodeId(
            self.last_id
                .checked_add(1)
                .filter(|_| self.len < MAX_NODES)
                .ok_or(ENOSPC)?,
        );
        // An HCA that has been renamed keeps the GUID of its old name.
        let is_free = |guid: &u64| maker != Maker::Link || self.node_guids.get(guid).is_none();
        let salt = (subnet.lock().fabric.tunnels() != 0).then_some(self.salt);
        let guid = name.guids(salt.unwrap_or(0)).find(is_free).ok_or(ENOSPC)?;
        let mut node = Node::new(kind, ports, guid)?;
        node.description = name.description();
        let node = RBTreeNode::new(id, node, GFP_KERNEL_ACCOUNT)?;
        let by_name = RBTreeNode::new(name, id, GFP_KERNEL_ACCOUNT)?;
        let entry = Entry {
            name,
            maker,
            claims: 0,
            limits: None,
            plain_guid: salt.is_none().then_some(guid),
            published: None,
        };
        self.entries
            .try_create_and_insert(id, entry, GFP_KERNEL_ACCOUNT)?;
        self.ids.insert(by_name);
        subnet.lock().fabric.nodes.0.insert(node);
        (self.last_id, self.len) = (id.0, self.len.saturating_add(1));
        self.linked = self.linked.saturating_add((maker == Maker::Link).into());
        Ok(id)
    }

    fn remove(&mut self, subnet: &Subnet, id: NodeId) {
        self.fittings.strip(subnet, id);
        self.release_guids(subnet, id);
        let Some(Entry { name, maker, .. }) = self.entries.remove(&id) else {
            return;
        };
        self.ids.remove(&name);
        self.len = self.len.saturating_sub(1);
        self.linked = self.linked.saturating_sub((maker == Maker::Link).into());
        let node = subnet.manage(|fabric, hosts| {
            fabric.isolate(id, hosts);
            fabric.nodes.0.remove_node(&id)
        });
        drop(node);
    }

    /// Renames a node of `rdma link add`. Other nodes keep their names, since a configfs folder
    /// cannot be renamed.
    fn rename(&mut self, id: NodeId, name: Name) -> Result {
        let entry = self.entries.get_mut(&id).ok_or(ENODEV)?;
        if entry.maker != Maker::Link || self.ids.get(&name).is_some() {
            return Err(EBUSY);
        }
        self.ids
            .try_create_and_insert(name, id, GFP_KERNEL_ACCOUNT)?;
        self.ids.remove(&core::mem::replace(&mut entry.name, name));
        Ok(())
    }

    fn maker(&self, id: NodeId) -> Option<Maker> {
        self.entries.get(&id).map(|entry| entry.maker)
    }

    fn default_switch(&self) -> Option<NodeId> {
        self.ids.get(&Name::new(DEFAULT_SWITCH).ok()?).copied()
    }

    /// Returns the default switch, and creates it if there is none.
    fn need_default_switch(&mut self, subnet: &Subnet) -> Result<NodeId> {
        if let Some(id) = self.default_switch() {
            return Ok(id);
        }
        let (name, ports) = (Name::new(DEFAULT_SWITCH)?, DEFAULT_SWITCH_PORTS);
        let id = self.add(subnet, name, Kind::Switch, ports, Maker::FirstLink)?;
        self.publish(subnet, id, None)?;
        subnet.manage(|fabric, hosts| fabric.power_on(id, hosts));
        Ok(id)
    }

    fn drop_idle_default_switch(&mut self, subnet: &Subnet) {
        let idle = self
            .default_switch()
            .filter(|&id| self.linked == 0 && self.maker(id) == Some(Maker::FirstLink));
        if let Some(id) = idle {
            self.remove(subnet, id);
        }
    }

    /// Returns each node with its name, oldest first.
    pub(super) fn names(&self) -> impl Iterator<Item = (NodeId, &Name)> {
        self.entries.iter().map(|(&id, entry)| (id, &entry.name))
    }

    /// Claims the GUIDs of a disabled node, and lets packets find it.
    fn publish(&mut self, subnet: &Subnet, id: NodeId, hca: Option<Arc<dyn Host>>) -> Result {
        let datapath = subnet.view(id, Node::datapath)?;
        self.claim_guids(subnet, id)?;
        let nodes = &subnet.forwarding.nodes;
        let published = nodes.insert(id.0..=id.0, Published { datapath, hca }, Context::MaySleep);
        let published = published.inspect_err(|_| self.release_guids(subnet, id))?;
        self.entries.get_mut(&id).ok_or(ENODEV)?.published = Some(published);
        Ok(())
    }

    /// Before the first tunnel, gives a salted GUID to each node that still has the one of its name,
    /// which a node in the other kernel may have too.
    ///
    /// Fails with `EBUSY` if an outside SM runs on such a node, since that is bound to its PortGUID.
    pub(super) fn salt_guids(&mut self, subnet: &Subnet, salt: u64) -> Result {
        if subnet.lock().fabric.tunnels() != 0 {
            return Ok(());
        }
        let mut plain = KVVec::new();
        for (&id, entry) in self.entries.iter() {
            let (is_plain, has_manager) = subnet.view(id, |node| {
                (
                    entry.plain_guid == Some(node.guid()) && node.has_usual_port_guids(),
                    node.end_ports().any(Port::has_manager),
                )
            })?;
            if is_plain && has_manager {
                return Err(EBUSY);
            }
            plain.extend_from_slice(is_plain.then_some((id, entry.name)).as_slice(), GFP_KERNEL)?;
        }
        self.salt = salt.max(1);
        for &(id, name) in &plain {
            let is_free = |guid: &u64| self.node_guids.get(guid).is_none();
            let guid = name.guids(self.salt).find(is_free).ok_or(ENOSPC)?;
            self.release_guids(subnet, id);
            if let Some(hca) = subnet.hca(id) {
                hca.device().set_guid(guid);
            }
            subnet.manage(|fabric, hosts| fabric.change_guid(id, guid, hosts));
            if self
                .entries
                .get(&id)
                .is_some_and(|entry| entry.published.is_some())
            {
                self.claim_guids(subnet, id)?;
            }
        }
        Ok(())
    }

    fn claims_like(&mut self, guid: Guid) -> (&mut RBTree<u64, ()>, u64) {
        match guid {
            Guid::Node(guid) => (&mut self.node_guids, guid),
            Guid::Port(guid) => (&mut self.port_guids, guid),
        }
    }

    /// Enters the GUIDs of a disabled node and its ports. Fails with `EADDRINUSE` if one is taken.
    fn claim_guids(&mut self, subnet: &Subnet, id: NodeId) -> Result {
        let claimed = guids(subnet, id).try_for_each(|guid| {
            let (claims, guid) = self.claims_like(guid);
            if claims.get(&guid).is_some() {
                return Err(EADDRINUSE);
            }
            claims.try_create_and_insert(guid, (), GFP_KERNEL_ACCOUNT)?;
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.claims = entry.claims.saturating_add(1);
            }
            Ok(())
        });
        claimed.inspect_err(|_| self.release_guids(subnet, id))
    }

    fn release_guids(&mut self, subnet: &Subnet, id: NodeId) {
        let count = self
            .entries
            .get_mut(&id)
            .map_or(0, |entry| core::mem::take(&mut entry.claims));
        for guid in guids(subnet, id).take(count.into()) {
            let (claims, guid) = self.claims_like(guid);
            claims.remove(&guid);
        }
    }
}

/// Returns the GUIDs of a node and of its ports. They do not change while they are claimed.
fn guids(subnet: &Subnet, id: NodeId) -> impl Iterator<Item = Guid> + '_ {
    let of_port = move |index| subnet.view(id, |node| node.port_guids().nth(index)).ok()?;
    let own = subnet.view(id, Node::guid).map(Guid::Node);
    Iterator::chain(own.into_iter(), (0..).map_while(of_port).map(Guid::Port))
}

impl Subnet {
    /// Adds a channel adapter with one port, powered off.
    pub(crate) fn add(&self, name: Name) -> Result<NodeId> {
        self.catalog
            .lock()
            .add(self, name, Kind::Adapter, 1, Maker::Configfs)
    }

    /// Adds a channel adapter with one port, and cables it to the first free port of the default
    /// switch.
    pub(crate) fn add_to_default_switch(&self, name: Name) -> Result<NodeId> {
        let mut catalog = self.catalog.lock();
        let id = catalog.add(self, name, Kind::Adapter, 1, Maker::Link)?;
        let cabled = catalog.need_default_switch(self).and_then(|switch| {
            self.manage(|fabric, hosts| {
                let node = fabric
                    .nodes
                    .get(switch)
                    .filter(|node| node.kind() == Kind::Switch)
                    .ok_or(EINVAL)?;
                let is_free =
                    |&number: &u8| node.port(number).is_some_and(|port| !port.is_cabled());
                let free = node.cable_ports().find(is_free).ok_or(ENOSPC)?;
                Ok(fabric.connect(id.port(1), switch.port(free), hosts)?)
            })
        });
        drop(catalog);
        cabled.map(|()| id).inspect_err(|_| self.remove(id))
    }

    /// Removes a node with its cables, unless it has gone already.
    pub(crate) fn remove(&self, id: NodeId) {
        let mut catalog = self.catalog.lock();
        catalog.remove(self, id);
        catalog.drop_idle_default_switch(self);
    }

    /// Renames a node after its device has been renamed to `text`, which ends with NUL. The node
    /// keeps its name if it cannot take that one.
    pub(super) fn rename(&self, id: NodeId, text: &[u8]) {
        let text = string_until_nul(text);
        let _ = Name::new(text.to_bytes()).and_then(|name| self.catalog.lock().rename(id, name));
    }

    pub(crate) fn find(&self, name: &Name) -> Option<(NodeId, Maker)> {
        let catalog = self.catalog.lock();
        let id = *catalog.ids.get(name)?;
        Some((id, catalog.maker(id)?))
    }

    pub(crate) fn name(&self, id: NodeId) -> Result<Name> {
        self.catalog
            .lock()
            .entries
            .get(&id)
            .map(|entry| entry.name)
            .ok_or(ENODEV)
    }

    /// Returns the limits that a node has been given.
    pub(crate) fn limits(&self, id: NodeId) -> Result<Option<Limits>> {
        let catalog = self.catalog.lock();
        let entry = catalog.entries.get(&id).ok_or(ENODEV)?;
        Ok(entry.limits.as_deref().copied())
    }

    pub(crate) fn set_limits(&self, id: NodeId, limits: Limits) -> Result {
        let limits = KBox::new(limits, GFP_KERNEL_ACCOUNT)?;
        let mut catalog = self.catalog.lock();
        catalog.entries.get_mut(&id).ok_or(ENODEV)?.limits = Some(limits);
        Ok(())
    }

    /// Returns whether a node is powered on, or has a device that is being registered or
    /// unregistered.
    pub(crate) fn is_enabled(&self, id: NodeId) -> Result<bool> {
        let state = self.lock();
        Ok(state.fabric.nodes.get(id).ok_or(ENODEV)?.is_powered() || state.hosts.has(id))
    }

    /// Powers on a node that has no RDMA device: a switch, a router or a stub.
    pub(crate) fn enable(&self, id: NodeId) -> Result {
        self.catalog.lock().publish(self, id, None)?;
        self.manage(|fabric, hosts| fabric.power_on(id, hosts));
        Ok(())
    }

    pub(crate) fn disable(&self, id: NodeId) {
        self.manage(|fabric, hosts| fabric.power_off(id, hosts));
        let mut catalog = self.catalog.lock();
        catalog.release_guids(self, id);
        if let Some(entry) = catalog.entries.get_mut(&id) {
            entry.published = None;
        }
    }

    /// Assigns a channel adapter that is powered off to an HCA that is about to be registered.
    pub(crate) fn attach(&self, id: NodeId, host: Arc<dyn Host>) -> Result {
        let entry = RBTreeNode::new(id.0, host.clone(), GFP_KERNEL)?;
        self.catalog.lock().publish(self, id, Some(host))?;
        self.manage(|fabric, hosts| {
            hosts.0.insert(entry);
            fabric.assign(id, id.0);
        });
        Ok(())
    }

    /// Powers on the node of an HCA that has been registered, unless that has gone again.
    pub(crate) fn power_on_hca(&self, id: NodeId) {
        let _catalog = self.catalog.lock();
        // A first tunnel may have changed the GUID during the registration.
        if let (Some(hca), Ok(guid)) = (self.hca(id), self.view(id, Node::guid)) {
            hca.device().set_guid(guid);
        }
        self.manage(|fabric, hosts| {
            if hosts.has(id) {
                fabric.power_on(id, hosts);
            }
        });
    }

    pub(crate) fn hca(&self, id: NodeId) -> Option<Arc<dyn Host>> {
        self.lock().hosts.0.get(&id.0).cloned()
    }

    /// Powers off a channel adapter whose RDMA device has gone.
    pub(super) fn detach(&self, id: NodeId) {
        self.disable(id);
        // No packet may find the HCA any more, and its last reference must not be dropped in a softirq.
        self.forwarding.reclaimer.flush();
        let entry = self.lock().hosts.0.remove_node(&id.0);
        drop(entry);
        if self.catalog.lock().maker(id) == Some(Maker::Link) {
            self.remove(id);
        }
    }
}
