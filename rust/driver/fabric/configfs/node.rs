// SPDX-License-Identifier: GPL-2.0

//! The folder of a node.

use core::fmt::Write;

use kernel::{
    configfs::{AttributeOperations, Group, GroupOperations},
    new_mutex,
    prelude::*,
    str::{kstrtobool_bytes, CString},
    sync::{Arc, Mutex},
};

use super::{port::PortFolder, show, show_with, text, Page};
use crate::{
    driver::{
        fabric::{catalog::Maker, subnet::Node, Name, Native, Subnet},
        hca,
    },
    proto::{
        fabric::{Kind, NodeId, Nodes, MAX_PORTS},
        wire::mad::{self, Attribute},
    },
    sys::{
        compat::configfs_attrs,
        verbs::{Driver, LinkTypeRegistration},
    },
};

#[pin_data]
pub(crate) struct NodeFolder {
    node: Hold,
    /// Held while the node is changed, enabled or disabled.
    #[pin]
    role: Mutex<Role>,
}

/// A node, which goes when this is dropped if configfs has made it.
struct Hold {
    native: Arc<LinkTypeRegistration<Native>>,
    id: NodeId,
    maker: Maker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Hca,
    Switch,
    Stub,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Hca => "hca",
            Self::Switch => "switch",
            Self::Stub => "stub",
        }
    }

    fn kind(self) -> Kind {
        match self {
            Self::Hca | Self::Stub => Kind::Adapter,
            Self::Switch => Kind::Switch,
        }
    }
}

impl Hold {
    fn subnet(&self) -> &Subnet {
        &self.native.link_type().registry.subnet
    }

    fn disable(&self) {
        match self.subnet().hca(self.id) {
            Some(hca) => {
                hca.leaving();
                hca.device.unregister();
            }
            None => self.subnet().disable(self.id),
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.maker == Maker::Configfs {
            self.disable();
            self.subnet().remove(self.id);
        }
    }
}

impl NodeFolder {
    /// Makes a node, or shows one that `rdma link add` has made.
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
        let node = Hold { native, id, maker };
        let role = if maker == Maker::FirstLink {
            Role::Switch
        } else {
            Role::Hca
        };
        let item_type = configfs_attrs! {
            container: Group<NodeFolder>,
            data: NodeFolder,
            child: PortFolder,
            attributes: [type: 0, ports: 1, guid: 2, description: 3, enable: 4],
        };
        let data = try_pin_init!(Self { node, role <- new_mutex!(role) });
        Ok(Group::new(CString::try_from(folder)?, item_type, data))
    }

    fn view<R>(&self, look: impl FnOnce(&Node) -> R) -> Result<R> {
        self.node.subnet().view(self.node.id, look)
    }

    fn port_guids(&self) -> Result<KVec<u64>> {
        let mut guids = KVec::with_capacity(MAX_PORTS.into(), GFP_KERNEL)?;
        self.view(|node| {
            node.port_guids()
                .try_for_each(|guid| guids.push_within_capacity(guid))
        })??;
        Ok(guids)
    }

    /// Fails unless the node is ours, and off. The caller holds `role`.
    fn require_idle(&self) -> Result {
        match self.node.maker != Maker::Configfs || self.node.subnet().is_enabled(self.node.id)? {
            true => Err(EBUSY),
            false => Ok(()),
        }
    }

    /// Gives the node another role, or another number of ports.
    fn rebuild(&self, new_role: Option<Role>, ports: Option<u8>) -> Result {
        let mut role = self.role.lock();
        self.require_idle()?;
        let new_role = new_role.unwrap_or(*role);
        let (old_ports, guid, description) =
            self.view(|node| (node.port_count(), node.guid(), node.description))?;
        let mut node = Node::new(new_role.kind(), ports.unwrap_or(old_ports), guid)?;
        node.description = description;
        if new_role.kind() == role.kind() {
            node.set_guids(guid, &self.port_guids()?);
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
            self.node.native.link_type().registry.clone(),
            self.node.id,
            name,
        )
    }
}

/// `type`.
#[vtable]
impl AttributeOperations<0> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show(page, this.role.lock().name())
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let name = text(bytes)?;
        let role = [Role::Hca, Role::Switch, Role::Stub]
            .into_iter()
            .find(|role| role.name().eq_ignore_ascii_case(name));
        this.rebuild(Some(role.ok_or(EINVAL)?), None)
    }
}

/// `ports`.
#[vtable]
impl AttributeOperations<1> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show(page, this.view(Node::port_count)?)
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let count: u64 = text(bytes)?.parse().map_err(|_| EINVAL)?;
        let count = u8::try_from(count)
            .ok()
            .filter(|count| (1..=MAX_PORTS).contains(count));
        this.rebuild(None, Some(count.ok_or(ERANGE)?))
    }
}

/// `guid`: that of the node, and then those of an adapter's first ports unless they simply count on from it.
#[vtable]
impl AttributeOperations<2> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        let role = this.role.lock();
        let (guid, mut ports) = (this.view(Node::guid)?, this.port_guids()?);
        let counts_on = ports
            .iter()
            .zip(1..)
            .all(|(&port, number)| port == guid.wrapping_add(number));
        ports.truncate(if counts_on || *role == Role::Switch {
            0
        } else {
            hca::MAX_PORTS.into()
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
            guids.push(parse_guid(word).ok_or(EINVAL)?, GFP_KERNEL)?;
        }
        let (&guid, ports) = guids.split_first().ok_or(EINVAL)?;
        let role = this.role.lock();
        this.require_idle()?;
        let mut state = this.node.subnet().lock();
        let node = state.fabric.nodes.get_mut(this.node.id).ok_or(ENODEV)?;
        if !ports.is_empty()
            && (*role == Role::Switch || ports.len() > node.port_count().min(hca::MAX_PORTS).into())
        {
            return Err(ERANGE);
        }
        node.set_guids(guid, ports);
        Ok(())
    }
}

/// Hexadecimal, with or without `0x`, or with colons as in sysfs.
fn parse_guid(word: &str) -> Option<u64> {
    let digits = word
        .strip_prefix("0x")
        .or(word.strip_prefix("0X"))
        .unwrap_or(word);
    let mut digits = digits.chars().filter(|&digit| digit != ':');
    let guid = digits.try_fold(0u64, |guid, digit| {
        Some(guid.checked_mul(16)? | u64::from(digit.to_digit(16)?))
    });
    guid.filter(|&guid| guid != 0)
}

/// `description`.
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
            hca.device.set_description(&description);
        }
        subnet.manage(|fabric, _| fabric.describe(id, &description));
        Ok(())
    }
}

/// `enable`.
#[vtable]
impl AttributeOperations<4> for NodeFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show(page, u8::from(this.node.subnet().is_enabled(this.node.id)?))
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let enable = kstrtobool_bytes(bytes)?;
        let (role, Hold { native, id, maker }) = (this.role.lock(), &this.node);
        match (enable, *role) {
            _ if enable == this.node.subnet().is_enabled(*id)? => Ok(()),
            _ if *maker != Maker::Configfs => Err(EBUSY),
            (true, Role::Hca) => native.link_type().start_hca(native, *id),
            (true, Role::Switch | Role::Stub) => this.node.subnet().enable(*id),
            (false, _) => {
                this.node.disable();
                Ok(())
            }
        }
    }
}
