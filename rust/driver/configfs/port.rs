// SPDX-License-Identifier: GPL-2.0

//! The configfs folder of a port.

use core::{fmt::Write, net::SocketAddr};

use kernel::{
    configfs::{AttributeOperations, Group},
    prelude::*,
    str::{kstrtobool_bytes, CString},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use super::{parse_hex, show, show_with, text, Page};
use crate::{
    driver::fabric::{Name, Port, Subnet, TunnelSettings},
    proto::{
        fabric::{tunnel::Token, NodeId, PortId, Shape, ShapeError},
        wire::Rate,
    },
    sys::{compat::configfs_attrs, owner::Owner, random},
};

pub(crate) struct PortFolder {
    subnet: Arc<Owner<Subnet>>,
    id: PortId,
    /// The [`far_end`] that was written to this folder. Removing the folder removes that cable.
    laid_to: Atomic<u64>,
}

/// The [`far_end`] of a tunnel.
const TUNNEL: u64 = u64::MAX;

/// Returns a word for where a port's cable leads, which is never zero.
fn far_end(port: &Port) -> Option<u64> {
    port.peer()
        .map(PortId::to_bits)
        .or(port.is_tunnel().then_some(TUNNEL))
}

/// Parses the words of the file `tunnel`, and returns the salt too.
fn parse_tunnel(text: &str) -> Option<(TunnelSettings, u64)> {
    let mut values = [
        ("to", None),
        ("token", None),
        ("port", None),
        ("salt", None),
    ];
    for word in text.split_whitespace() {
        let (key, value) = word.split_once('=')?;
        let (_, place) = values
            .iter_mut()
            .find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        if place.replace(value).is_some() {
            return None;
        }
    }
    let [to, token, port, salt] = values.map(|(_, value)| value);
    let mut peer: SocketAddr = to?.parse().ok()?;
    if peer.ip().to_canonical().is_ipv4() {
        peer = (peer.ip().to_canonical(), peer.port()).into();
    }
    let local_port = port.map_or(Some(peer.port()), |port| port.parse().ok())?;
    let salt = salt.map_or_else(|| Some(random::within(1..=u32::MAX).into()), parse_hex)?;
    let settings = TunnelSettings {
        peer,
        local_port,
        token: Token::new(token?)?,
    };
    let is_valid = peer.port() != 0
        && local_port != 0
        && !peer.ip().is_unspecified()
        && !peer.ip().is_multicast();
    is_valid.then_some((settings, salt))
}

/// Parses a port number without leading zeros, so that no port can have two folders.
fn parse_number(text: &str) -> Result<u8> {
    if text.starts_with('0') || text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(EINVAL);
    }
    text.parse().map_err(|_| ERANGE)
}

impl PortFolder {
    pub(super) fn make(
        subnet: Arc<Owner<Subnet>>,
        node: NodeId,
        name: &CStr,
    ) -> Result<impl PinInit<Group<Self>, Error>> {
        let folder = Self {
            subnet,
            id: node.port(parse_number(name.to_str()?)?),
            laid_to: Atomic::new(0),
        };
        folder.view(|_| ())?;
        let item_type = configfs_attrs! {
            container: Group<PortFolder>,
            data: PortFolder,
            attributes: [peer: 0, plugged: 1, rate: 2, shape: 3, tunnel: 4, tunnel_status: 5],
        };
        Ok(Group::new(CString::try_from(name)?, item_type, Ok(folder)))
    }

    fn view<R>(&self, look: impl FnOnce(&Port) -> R) -> Result<R> {
        self.subnet.view_port(self.id, look)
    }
}

impl Drop for PortFolder {
    fn drop(&mut self) {
        let laid_to = self.laid_to.load(Relaxed);
        self.subnet
            .disconnect(self.id, |port| far_end(port) == Some(laid_to));
    }
}

/// The file `peer`: `NODE/PORT` at the cable's far end, or nothing.
#[vtable]
impl AttributeOperations<0> for PortFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        let peer = this.view(Port::peer)?;
        // The peer may be in the middle of its removal, and have no name any more.
        let peer = peer.and_then(|peer| Some((this.subnet.name(peer.node).ok()?, peer.number)));
        show_with(page, |line| match peer {
            Some((name, number)) => write!(
                line,
                "{}/{number}",
                name.as_cstr().to_str().unwrap_or_default()
            ),
            None => Ok(()),
        })
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let subnet = &this.subnet;
        let peer = match text(bytes)? {
            "" => None,
            peer => {
                let (name, number) = peer.split_once('/').ok_or(EINVAL)?;
                let (node, _) = subnet.find(&Name::new(name.as_bytes())?).ok_or(ENOENT)?;
                Some(node.port(parse_number(number)?))
            }
        };
        match peer {
            Some(peer) => subnet.connect(this.id, peer)?,
            None if this.view(Port::is_tunnel)? => return Err(EBUSY),
            None => subnet.disconnect(this.id, |port| !port.is_tunnel()),
        }
        this.laid_to.store(peer.map_or(0, PortId::to_bits), Relaxed);
        Ok(())
    }
}

/// The file `plugged`, which pulls the cable or puts it back.
#[vtable]
impl AttributeOperations<1> for PortFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show(
            page,
            u8::from(this.view(|port| port.is_cabled() && port.is_plugged())?),
        )
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let plugged = kstrtobool_bytes(bytes)?;
        Ok(this
            .subnet
            .manage(|fabric, hosts| fabric.plug(this.id, plugged, hosts))?)
    }
}

/// The file `rate`: the cable's width and speed, such as `4xQDR`.
#[vtable]
impl AttributeOperations<2> for PortFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show(page, this.view(Port::cable_rate)?)
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let rate = Rate::parse(text(bytes)?).ok_or(EINVAL)?;
        let subnet = &this.subnet;
        Ok(subnet.manage(|fabric, hosts| fabric.set_cable_rate(this.id, rate, hosts))?)
    }
}

/// The file `shape`: the rate and the delay of a timed cable, or nothing.
#[vtable]
impl AttributeOperations<3> for PortFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show(page, this.subnet.shape(this.id))
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        match Shape::parse(text(bytes)?) {
            Ok(shape) => this.subnet.set_shape(this.id, shape),
            Err(ShapeError::Malformed) => Err(EINVAL),
            Err(ShapeError::OutOfRange) => Err(ERANGE),
        }
    }
}

/// The file `tunnel`: where the port's tunnel leads, or nothing. The token cannot be read back.
#[vtable]
impl AttributeOperations<4> for PortFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show_with(page, |line| match this.subnet.tunnel(this.id) {
            Some(tunnel) => write!(line, "to={} port={}", tunnel.peer, tunnel.local_port),
            None => Ok(()),
        })
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        match text(bytes)? {
            "" => this.subnet.disconnect(this.id, Port::is_tunnel),
            words => {
                let (settings, salt) = parse_tunnel(words).ok_or(EINVAL)?;
                this.subnet.add_tunnel(this.id, settings, salt)?;
                this.laid_to.store(TUNNEL, Relaxed);
            }
        }
        Ok(())
    }
}

/// The file `tunnel_status`: the state and the counters of the port's tunnel, or nothing.
#[vtable]
impl AttributeOperations<5> for PortFolder {
    type Data = Self;

    fn show(this: &Self, page: &mut Page) -> Result<usize> {
        show_with(page, |lines| this.subnet.describe_tunnel(this.id, lines))
    }
}
