// SPDX-License-Identifier: GPL-2.0

//! The configfs folder of a node.

use core::fmt::Write;

use kernel::{
    configfs::{AttributeOperations, Group, GroupOperations},
    new_mutex,
    prelude::*,
    str::{kstrtobool_bytes, CString},
    sync::{Arc, Mutex},
};

use super::{parse_hex, port::PortFolder, show, show_with, text, Page};
use crate::{
    driver::{
        fabric::{Maker, Name, Node, Port, Subnet, MAX_HCA_PORTS},
        link_types::Native,
    },
    proto::{
        fabric::{Ids, Kind, NodeId, Nodes, Preset, MAX_PORTS},
        limits::LimitError,
        wire::{
            mad::{self, Attribute},
            Lid,
        },
    },
    sys::{
        compat::{configfs_attrs, EMSGSIZE},
        verbs::LinkTypeRegistration,
    },
};

#[pin_data]
pub(crate) struct NodeFolder {
    node: NodeRef,
    /// The node's type. The mutex is held while the node is changed, enabled or disabled.
    #[pin]
    role: Mutex<Role>,
}

/// A folder's reference to its node. Dropping it removes the node, if configfs has created that.
struct NodeRef {
    native: Arc<LinkTypeRegistration<Native>>,
    id: NodeId,
    maker: Maker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Hca,
    Switch,
    Stub,
    Router,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Hca => "hca",
            Self::Switch => "switch",
            Self::Stub => "stub",
            Self::Router => "router",
        }
    }

    fn kind(self) -> Kind {
        match self {
            Self::Hca | Self::Stub => Kind::Adapter,
            Self::Switch => Kind::Switch,
            Self::Router => Kind::Router,
        }
    }
}

impl NodeRef {
    fn subnet(&self) -> &Subnet {
        &self.native.link_type().registry.subnet
    }

    fn disable(&self) {
        match self.subnet().hca(self.id) {
            Some(hca) => hca.unregister(),
            None => self.subnet().disable(self.id),
        }
    }
}

impl Drop for NodeRef {
    fn drop(&mut self) {
        if self.maker == Maker::Configfs {
            self.disable();
            self.subnet().remove(self.id);
        }
    }
}

impl NodeFolder {
    /// Creates a node for a new folder, or shows the node of that name that `rdma link add` has
    /// created.
    pub(super) fn make(
        native: Arc<LinkTypeRegistration<Native>>,
        folder: &CStr,
    ) -> Result<impl PinInit<Group<Self>, Error>> {
        let (subnet, name) = (
            &native.link_type().registry.subnet,
            Name::new(folder.to_bytes())?,
        );
        let (id, maker) = match subnet.find(&name) {
            Some((id, maker)) if maker != Maker::Configfs => (id, maker),
            _ => (subnet.add(name)?, Maker::Configfs),
        };
        let node = NodeRef { native, id, maker };
        let role = if maker == Maker::FirstLink {
            Role::Switch
        } else {
            Role::Hca
        };
        let item_type = configfs_attrs! {
            container: Group<NodeFolder>,
            data: NodeFolder,
            child: PortFolder,
            attributes: [type: 0, ports: 1, guid: 2, description: 3, enable: 4, ids: 5, lids: 6, limits: 7],
        };
        let data = try_pin_init!(Self { node, role <- new_mutex!(role) });
        Ok(Group::new(CString::try_from(folder)?, item_type, data))
    }

    fn view<R>(&self, look: impl FnOnce(&Node) -> R) -> Result<R> {
        self.node.subnet().view(self.node.id, look)
    }

    fn of_end_ports<T>(&self, read: fn(&Port) -> T) -> Result<KVec<T>> {
        let mut values = KVec::with_capacity(MAX_PORTS.into(), GFP_KERNEL)?;
        self.view(|node| {
            node.end_ports()
                .try_for_each(|port| values.push_within_capacity(read(port)))
        })??;
        Ok(values)
    }

    /// Changes a disabled node through `apply`, which returns `None` if the node has too few ports.
    fn change(&self, apply: impl FnOnce(&mut Node) -> Option<()>) -> Result {
        let _role = self.role.lock();
        self.require_idle()?;
        let mut state = self.node.subnet().lock();
        apply(state.fabric.nodes.get_mut(self.node.id).ok_or(ENODEV)?).ok_or(ERANGE)
    }

    /// Fails with `EBUSY` unless configfs has created the node and it is disabled. The caller holds
    /// `role`.
    fn require_idle(&self) -> Result {
        match self.node.maker != Maker::Configfs || self.node.subnet().is_enabled(self.node.id)? {
            true => Err(EBUSY),
            false => Ok(()),
        }
    }

    /// Replaces the node with one of another type, or with another number of ports.
    fn rebuild(&self, new_role: Option<Role>, ports: Option<u8>) -> Result {
        let mut role = self.role.lock();
        self.require_idle()?;
        let new_role = new_role.unwrap_or(*role);
        let (old_ports, guid, description, ids) =
            self.view(|node| (node.port_count(), node.guid(), node.description, node.ids))?;
        let mut node = Node::new(new_role.kind(), ports.unwrap_or(old_ports), guid)?;
        (node.description, node.ids) = (description, ids);
        if new_role.kind() == role.kind() {
            node.set_guids(guid, &self.of_end_ports(Port::guid)?);
            node.set_presets(&self.of_end_ports(Port::preset)?);
        }
        self.node
            .subnet()
            .lock()
            .fabric
            .exchange(self.node.id, &mut node)?;
        *role = new_role;
        Ok(())
    }
}

#[vtable]
impl GroupOperations for NodeFolder {
    type Child = PortFolder;

    fn make_group(&self, name: &CStr) -> Result<impl PinInit<Group<PortFolder>, Error>> {
        PortFolder::make(
            self.node.native.link_type().registry.subnet.clone(),
            self.node.id,
            name,
        )
    }
}

/// The file `type`: `hca`, `switch`, `stub` or `router`.
#[vtable]
impl AttributeOperations<0> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show(page, this.role.lock().name())
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let name = text(bytes)?;
        let role = [Role::Hca, Role::Switch, Role::Stub, Role::Router]
            .into_iter()
            .find(|role| role.name().eq_ignore_ascii_case(name));
        this.rebuild(Some(role.ok_or(EINVAL)?), None)
    }
}

/// The file `ports`: the number of ports.
#[vtable]
impl AttributeOperations<1> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show(page, this.view(|node| node.port_count())?)
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let count: u64 = text(bytes)?.parse().map_err(|_| EINVAL)?;
        let count = u8::try_from(count)
            .ok()
            .filter(|count| (1..=MAX_PORTS).contains(count));
        this.rebuild(None, Some(count.ok_or(ERANGE)?))
    }
}

/// The file `guid`: the node GUID, and then an adapter's port GUIDs unless they count on from the
/// node's.
#[vtable]
impl AttributeOperations<2> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        let _role = this.role.lock();
        let (guid, mut ports) = (this.view(Node::guid)?, this.of_end_ports(Port::guid)?);
        ports.truncate(match this.view(Node::has_usual_port_guids)? {
            true => 0,
            false => MAX_HCA_PORTS.into(),
        });
        show_with(page, |line| {
            write!(line, "{guid:#018x}")?;
            ports
                .iter()
                .try_for_each(|port| write!(line, " {port:#018x}"))
        })
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let mut guids = KVec::new();
        for word in text(bytes)?.split_whitespace() {
            guids.push(
                parse_hex(word).filter(|&guid| guid != 0).ok_or(EINVAL)?,
                GFP_KERNEL,
            )?;
        }
        let (&guid, ports) = guids.split_first().ok_or(EINVAL)?;
        this.change(|node| {
            let most = match node.kind() {
                Kind::Switch => 0,
                _ => node.port_count().min(MAX_HCA_PORTS),
            };
            (ports.len() <= most.into()).then(|| node.set_guids(guid, ports))
        })
    }
}

/// The file `description`: the NodeDescription.
#[vtable]
impl AttributeOperations<3> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        let description = this.view(|node| node.description)?;
        let bytes = description
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default();
        let line = [bytes.trim_ascii_end(), b"\n"].into_iter().flatten();
        Ok(page
            .iter_mut()
            .zip(line)
            .map(|(to, from)| *to = *from)
            .count())
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let bytes = bytes.trim_ascii_end();
        if bytes.len() > size_of::<Attribute>() {
            return Err(EMSGSIZE);
        }
        let description = mad::padded(bytes.iter().copied());
        let (_role, subnet, id) = (this.role.lock(), this.node.subnet(), this.node.id);
        if let Some(hca) = subnet.hca(id) {
            hca.device().set_description(&description);
        }
        subnet.manage(|fabric, _| fabric.describe(id, &description));
        Ok(())
    }
}

/// The file `enable`, which powers the node on or off. For an HCA that also registers or
/// unregisters the device.
#[vtable]
impl AttributeOperations<4> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show(page, u8::from(this.node.subnet().is_enabled(this.node.id)?))
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let enable = kstrtobool_bytes(bytes)?;
        let (role, NodeRef { native, id, maker }) = (this.role.lock(), &this.node);
        match (enable, *role) {
            _ if enable == this.node.subnet().is_enabled(*id)? => Ok(()),
            _ if *maker != Maker::Configfs => Err(EBUSY),
            (true, Role::Hca) => native.link_type().start_hca(native, *id),
            (true, _) => this.node.subnet().enable(*id),
            (false, _) => {
                this.node.disable();
                Ok(())
            }
        }
    }
}

/// The file `ids`: the vendor id, the device id, and then the system image GUID if it is not the
/// node GUID.
#[vtable]
impl AttributeOperations<5> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        let ids = this.view(|node| node.ids)?;
        show_with(page, |line| {
            write!(line, "{:#x} {:#x}", ids.vendor, ids.device)?;
            match ids.system_guid {
                0 => Ok(()),
                guid => write!(line, " {guid:#018x}"),
            }
        })
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let mut words = text(bytes)?.split_whitespace().map(parse_hex);
        let (Some(Some(vendor @ ..=0xff_ffff)), Some(Some(device)), Some(system_guid), None) = (
            words.next(),
            words.next(),
            words.next().unwrap_or(Some(0)),
            words.next(),
        ) else {
            return Err(EINVAL);
        };
        let ids = Ids {
            vendor: vendor.try_into()?,
            device: device.try_into()?,
            system_guid,
        };
        this.change(|node| {
            node.ids = ids;
            Some(())
        })
    }
}

/// The file `lids`: `LID` or `LID/LMC` for a switch, or for each of another node's first ports.
#[vtable]
impl AttributeOperations<6> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        let mut presets = this.of_end_ports(Port::preset)?;
        while presets.last() == Some(&Preset::default()) {
            presets.pop();
        }
        show_with(page, |line| {
            let mut each = presets.iter().enumerate();
            each.try_for_each(|(index, Preset { lid, lmc })| {
                write!(line, "{}{}/{lmc}", if index == 0 { "" } else { " " }, lid.0)
            })
        })
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let mut presets = KVec::new();
        for word in text(bytes)?.split_whitespace() {
            let (lid, lmc) = word.split_once('/').unwrap_or((word, "0"));
            let (Ok(lid), Ok(lmc)) = (lid.parse().map(Lid), lmc.parse()) else {
                return Err(EINVAL);
            };
            presets.push(Preset::new(lid, lmc).ok_or(EINVAL)?, GFP_KERNEL)?;
        }
        this.change(|node| {
            let fits = presets.len() <= node.end_ports().len();
            fits.then(|| node.set_presets(&presets))
        })
    }
}

/// The file `limits`: words `NAME=NUMBER` that lower the limits of the node's device, or the name
/// of a device whose limits to copy.
#[vtable]
impl AttributeOperations<7> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        let registry = &this.node.native.link_type().registry;
        show(page, registry.limits_of_node(this.node.id)?)
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let (registry, text) = (&this.node.native.link_type().registry, text(bytes)?);
        let limits = match registry.own_limits().lowered(text) {
            Ok(limits) => limits,
            Err(LimitError::OutOfRange) => return Err(ERANGE),
            Err(LimitError::Malformed) if text.contains('=') => return Err(EINVAL),
            Err(LimitError::Malformed) => registry.limits_of_device(text.as_bytes())?,
        };
        let _role = this.role.lock();
        this.require_idle()?;
        registry.subnet.set_limits(this.node.id, limits)
    }
}
